"""A policy over any action space and a value, from one network."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.networks.towers import ActorCriticNetwork
from tfagents_lite.ops import Noise, huber, standardize
from tfagents_lite.ops.distributions import ILLEGAL_LOGIT, ActionDistribution
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.memory import Memory
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.parts.policy_gradient.siblings import SiblingBaseline
from tfagents_lite.parts.values import ValueScale
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.tensors import Observations

# What a clone keeps to explore with: a share of random choices, and a spread of continuous values.
CLONE_FLOOR, CLONE_STD = 0.01, 0.2
MOST_SETS_OF_MEANS = 32  # with more options, each would be tried too seldom to learn its own


class Prediction(NamedTuple):
    policy: ActionDistribution
    values: tf.Tensor  # normalised; see `ActorCritic.scale`
    memory: tf.Tensor | None  # after each step, before any reset


class ActorCritic(Part):
    """Makes `network`, and `scale` for its values. It sets the agent's `state_size`."""

    entropy_weight: float | Schedule = setting(
        default=0.0,
        help="bonus for a less certain policy",
        check=checks.rate(),
        search=[0.0, 0.001, 0.003, 0.01, 0.03],
    )
    value_weight: float = setting(default=0.5, help="of the value loss", check=checks.number())
    normalize_advantages: bool = setting(
        default=False, help="standardise advantages within each rollout", check=checks.flag
    )
    shared_luck: bool = setting(
        default=False,
        help="common random numbers: groups of four environments meet the same draws in steps",
        check=checks.flag,
        live=False,
    )
    epsilon: float | Schedule = setting(
        default=0.0,
        help="floor on the policy: this share of each discrete choice is uniform",
        check=checks.rate(1),
    )
    initial_std: float = setting(
        default=1.0,
        help="of continuous actions, in units of half their range",
        check=checks.number(1e-4, 7),
    )
    shared_trunk: bool | None = setting(
        default=None,
        help="one trunk for policy and value; None shares all but the plain default MLP",
        check=checks.optional(checks.flag),
    )
    last_action_input: bool = setting(
        default=False,
        help="show the network its last action (of a CompositeAction, the function)",
        check=checks.flag,
    )
    action_mask_input: bool = setting(
        default=False, help="show the network which actions are available", check=checks.flag
    )

    def __init__(self, agent: Owner, **settings: Any) -> None:
        super().__init__(agent, **settings)
        context = self.part_context
        self._extra: dict[str, int] = {}
        if any(self._actions.picks) and (self.last_action_input or self.action_mask_input):
            raise SettingError(
                "last_action_input and action_mask_input have one input for each option, and a "
                "Pick has no fixed number. Give the rows such features."
            )
        if self.last_action_input:
            self._extra["last_action"] = sum(self._actions.mask_sizes) + self._actions.continuous
        if self.action_mask_input:
            if not context.codec.mask_source:
                raise SettingError("action_mask_input needs an environment with action masks.")
            self._extra["available_actions"] = sum(self._actions.mask_sizes)
        trunks, shared = context.trunks(self._extra), self.shared_trunk
        if shared is None:
            shared = context.settings.meanings.setdefault("shared_trunk", not trunks.is_plain_mlp)
        start, means = math.log(self.initial_std), self._sets_of_means()
        self.network = ActorCriticNetwork(
            trunks, self._actions, shared, Memory(agent).cells, start, means
        )
        self.scale = ValueScale(agent, [self.network.value_head])
        context.blueprint.shares_luck = self.shared_luck and context.settings["n_envs"] > 1
        self.siblings = SiblingBaseline() if context.blueprint.shares_luck else None
        # The policy's state is the network's memory followed by the encoded last action.
        context.blueprint.state_size = self.network.state_size + self._extra.get("last_action", 0)

    @property
    def _actions(self) -> ActionCodec:
        return self.part_context.codec.actions

    def named_state(self) -> Mapping[str, Any]:
        return {"network": self.network, "scale": self.scale, "siblings": self.siblings}

    def check_settings(self, given: Collection[str]) -> None:
        if self.epsilon and not self._actions.sizes:
            raise SettingError("epsilon needs discrete actions; use entropy_weight or initial_std.")
        context = self.part_context
        is_one_step = context.settings["n_envs"] * context.blueprint.rollout_length == 1
        if self.normalize_advantages and is_one_step and "normalize_advantages" in given:
            raise SettingError("normalize_advantages needs more than one step per rollout.")

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What an agent's `choose` returns."""
        prediction = self._predict_step(observations, state)
        actions = prediction.policy.sample(noise)
        return actions, self._state_after(prediction, actions) if state.shape[1] else state

    def views(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """What an agent's `inspect` returns."""
        policy, values, _ = self._predict_step(observations, state)
        views = {"value": self.scale.in_reward_units(values)}
        return views | (
            {"action_probabilities": policy.probabilities()} if self._actions.sizes else {}
        )

    def predict(self, rollout: Rollout, training: bool = False) -> Prediction:
        """The `policy` and the normalised `values` at each step."""
        size, last_actions = self.network.state_size, None
        if self.last_action_input:
            taken = self._encode_action(rollout.actions) * (1.0 - rollout.ends)[..., None]
            last_actions = tf.concat([rollout.state[None, :, size:], taken[:-1]], 0)
        memory = {"state": rollout.state[:, :size], "ends": rollout.ends} if size else {}
        return self._predict(rollout.observations, last_actions, training=training, **memory)

    def acted_log_probs(self, rollout: Rollout, prediction: Prediction) -> tf.Tensor:
        """Under the policy that chose the actions, which `overlap` leaves an update behind."""
        if self.part_context.as_acted:
            with self.part_context.as_acted():
                prediction = self.predict(rollout)
        return prediction.policy.log_prob(rollout.actions)

    def next_values(self, rollout: Rollout, prediction: Prediction) -> tf.Tensor:
        """The values to bootstrap from, in the units of the rewards. Call this outside the tape."""
        states = self._state_after(prediction, rollout.actions)

        def values_after(steps: slice) -> tf.Tensor:
            observations = tuple(to_rows(block[steps]) for block in rollout.next_observations)
            values = self._predict_step(observations, to_rows(states[steps])).values
            return tf.reshape(values, rollout.rewards[steps].shape)

        # Unless an episode was cut short, each next observation but the last has its value already.
        values = tf.cond(
            tf.reduce_any(rollout.truncated > 0),
            lambda: values_after(slice(None)),
            lambda: tf.concat([prediction.values[1:], values_after(slice(-1, None))], 0),
        )
        return self.scale.denormalize(values)

    def advantages(self, rollout: Rollout, errors: tf.Tensor) -> tf.Tensor:
        """Targets less values, standardised if `normalize_advantages` is on, less shared luck."""
        is_wanted = self.normalize_advantages and errors.shape.num_elements() > 1
        errors = standardize(errors, rollout.valid) if is_wanted else errors
        # Afterwards: scaled up again, they would drown the entropy bonus and end exploration early.
        errors = self.siblings(errors, rollout.valid) if self.siblings else errors
        return tf.stop_gradient(self._once_rewarded(errors))

    def entropy_bonus(self, entropy: tf.Tensor) -> tf.Tensor:
        """What `entropy_weight` takes off the loss."""
        return self._once_rewarded(self.part_context.current(self.entropy_weight) * entropy)

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """What an agent's `imitation_loss` returns: the log-likelihood of actions, blurred."""
        policy, values, _ = self.predict(rollout, training=True)
        sizes, width = self._actions.sizes, self._actions.continuous
        *choices, means = tf.split(rollout.actions, [1] * len(sizes) + [width], -1)
        logits = [
            tf.one_hot(tf.cast(choice[..., 0], tf.int32), size, 0.0, ILLEGAL_LOGIT)
            for choice, size in zip(choices, sizes, strict=True)
        ]
        log_stds = tf.fill(means.shape, tf.math.log(tf.minimum(CLONE_STD, self.initial_std)))
        parameters = tf.concat([*logits, means, log_stds], -1)
        losses = self.part_context.distribution(parameters, rollout.observations, CLONE_FLOOR).kl(
            policy
        )
        if returns is not None:
            losses += self.value_weight * huber(values, self.scale.normalize(returns))
        return rollout.mean(losses)

    def entropy_metrics(self, entropy: tf.Tensor) -> Metrics:
        """The entropy, and its share of what the first policy had."""
        if self._actions.continuous or not (most := sum(map(math.log, self._actions.sizes))):
            # The geometric mean of the standard deviations, as a share of the first.
            first = tf.math.log(self.initial_std * math.sqrt(2 * math.pi * math.e))
            relative = tf.exp(entropy / max(self._actions.continuous, 1) - first)
        else:
            relative = entropy / most
        return {"entropy": entropy, "relative_entropy": relative}

    def luck_metrics(self) -> Metrics:
        """How much of its siblings' advantage a step loses."""
        return {"luck_coefficient": self.siblings.coefficient()} if self.siblings else {}

    def _sets_of_means(self) -> int:
        """How much to order depends on from whom: amounts follow a small first choice."""
        actions, facts = self._actions, self.part_context.blueprint.facts
        if not (actions.continuous and actions.sizes) or actions.picks[0]:
            return 1
        count = actions.sizes[0]
        return facts.setdefault("sets_of_means", count if count <= MOST_SETS_OF_MEANS else 1)

    def _once_rewarded(self, term: tf.Tensor) -> tf.Tensor:
        """Before any reward, standardising would make a goal of a new critic's noise."""
        rewards = self.part_context.reward_scaler
        if not (rewards and self.normalize_advantages):
            return term
        return tf.where(rewards.has_seen_reward(), term, 0.0)

    def _predict_step(self, observations: Observations, state: tf.Tensor) -> Prediction:
        size = self.network.state_size
        return self._predict(observations, state[:, size:], state=state[:, :size] if size else None)

    def _predict(self, observations: Observations, last_actions: Any, **options: Any) -> Prediction:
        context = self.part_context
        offered = {
            "last_action": last_actions,
            "available_actions": context.encoder.mask(observations),
        }
        extra = {name: offered[name] for name in self._extra}
        outputs = context.forward(self.network, observations, extra_inputs=extra, **options)
        floor = [] if self._equals("epsilon", 0) else [context.current(self.epsilon)]
        policy = context.distribution(outputs["policy"], observations, *floor)
        return Prediction(policy, outputs["value"], outputs.get("state"))

    def _state_after(self, prediction: Prediction, actions: tf.Tensor) -> tf.Tensor:
        parts = [] if prediction.memory is None else [prediction.memory]
        parts += [self._encode_action(actions)] if self.last_action_input else []
        return tf.concat(parts, -1) if parts else actions[..., :0]

    def _encode_action(self, actions: tf.Tensor) -> tf.Tensor:
        codec = self._actions
        choices = tf.unstack(tf.cast(actions[..., : len(codec.mask_sizes)], tf.int32), axis=-1)
        parts = [tf.one_hot(*pair) for pair in zip(choices, codec.mask_sizes, strict=True)]
        if codec.continuous:
            parts.append(tf.clip_by_value(actions[..., -codec.continuous :], -1.0, 1.0))
        return tf.concat(parts, -1)
