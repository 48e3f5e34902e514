"""A `TensorFlowEnv` as its own model."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.envs.tensor_batch import Departure, Stepped, TensorBatch
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.ops import Random
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.parts.models.model import Actor, Model, Update, guarded, scan
from tfagents_lite.parts.part import Owner
from tfagents_lite.programs.sharing import shared
from tfagents_lite.spaces.tensors import decode_amount

_NO_TENSORS = (
    "Only fit on a TensorFlowEnv has the environment's own gradient. For Gymnasium environments, "
    "interact and data sets, make the agent with model='learnt'."
)
_WAY_ON = "or pass model='learnt', which smooths such steps, or use PPO or SAC"


class EnvironmentModel(Model):
    """Computes each rollout again, on the same random numbers, so it takes no further steps."""

    def __init__(self, agent: Owner) -> None:
        super().__init__(agent)
        # An agent that was loaded without its environment can still act.
        if envs := self.part_context.tensor_batch:
            key = envs.key and ("gradient", envs.key, self.part_context.cost_keys)
            if problem := shared(key, lambda: self._find_break(envs)):
                raise SettingError(problem)

    def check_settings(self, given: Collection[str]) -> None:
        if "model" in given and not self.part_context.tensor_batch:
            raise SettingError(_NO_TENSORS)

    def repeat(self, rollout: Rollout, update: Update) -> Metrics:
        """`update` once, from where the rollout began."""
        if self.part_context.departure is None:
            raise SettingError(_NO_TENSORS)
        return update(self.part_context.departure)

    def unroll(self, actor: Actor, start: Departure) -> Rollout:
        """Episodes start anew within the window, and no gradient crosses from one to the next."""
        context, envs = self.part_context, self.part_context.tensor_batch
        assert envs

        def step(t: tf.Tensor, now: Any) -> tuple[Any, Any]:
            state, elapsed = now
            seen = envs.observe(state)
            amounts = actor(seen, start.noise(t))
            after = envs.take(state, elapsed, self._leaves(guarded(amounts)), start.random(t))
            flags = after.terminated, after.truncated, tf.equal(elapsed, 0) | tf.equal(t, 0)
            outputs = seen, amounts, after.rewards, after.observations, flags, self._costs(after)
            return (after.state, after.elapsed), outputs

        steps = scan(step, (start.state, start.elapsed), self.horizon)
        seen, amounts, rewards, following, (terminated, truncated, first), costs = steps
        costs, valid = tf.stack(costs, -1) if costs else (), tf.ones_like(rewards)
        return Rollout(
            observations=seen,
            actions=amounts,
            rewards=context.shaped(rewards, costs, seen, valid),
            next_observations=following,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            first=first,
            raw_rewards=rewards,
            state=tf.zeros([envs.size, 0]),
            costs=costs,
        )

    def _leaves(self, amounts: tf.Tensor) -> list[tf.Tensor]:
        return [decode_amount(leaf, amounts) for leaf in self.part_context.codec.actions.leaves]

    def _costs(self, after: Stepped) -> list[tf.Tensor]:
        envs = self.part_context.tensor_batch
        assert envs
        found = dict(zip(envs.info_keys, after.info, strict=True))
        costs = (found[key] for key in self.part_context.cost_keys)
        return [tf.where(tf.math.is_nan(cost), 0.0, cost) for cost in costs]

    def _find_break(self, envs: TensorBatch) -> str | None:
        """Follows one step's gradients back from the reward, through the parts of the state."""
        actions, random = self.part_context.codec.actions, Random(0, 0)
        state, leaves = envs.reset(random), self._leaves(tf.zeros([envs.size, actions.width]))
        # Reset may give one tensor for several parts.
        parts = [tf.identity(part) for part in tf.nest.flatten(state)]
        inputs = dict(enumerate([*leaves, *parts]))
        inputs = {place: x for place, x in inputs.items() if x.dtype.is_floating}
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(inputs)
            try:
                state = tf.nest.pack_sequence_as(state, parts)
                after = envs.take(state, tf.zeros([envs.size]), leaves, random)
            except EnvError as error:
                return (
                    f"A gradient needs whole-number actions as float32, which fails in {error} "
                    f"Compute with tf.cast(action, tf.float32), {_WAY_ON}."
                )
            costs = dict(zip(self.part_context.cost_keys, self._costs(after), strict=True))
        outputs = dict(enumerate(tf.nest.flatten(after.state), len(leaves)))

        def reached(target: tf.Tensor) -> set[int]:
            found, waiting = set[int](), [target]
            while waiting:
                slopes = tape.gradient(waiting.pop(), inputs)
                new = {place for place, slope in slopes.items() if slope is not None} - found
                found |= new
                waiting += [outputs[place] for place in new if place in outputs]
            return found

        advice = (
            "A comparison, tf.round, tf.floor or a cast to integers stops it. Write that as a "
            f"continuous function, such as tf.nn.relu of an excess, {_WAY_ON}."
        )
        useful = reached(after.rewards)
        for key in (key for key in costs if key not in envs.missing):
            if not (causes := reached(costs[key])) & {*range(len(leaves))}:
                return f"No gradient reaches {envs.name}'s info[{key!r}] from the actions. {advice}"
            useful |= causes
        if lost := [leaf.key for i, leaf in enumerate(actions.leaves) if i not in useful]:
            what = "the actions" if len(lost) == len(leaves) else f"the action {lost[0]!r}"
            return f"No gradient reaches {envs.name}'s reward from {what}. {advice}"
        return None
