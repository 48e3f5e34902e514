"""What A2C and PPO share: the network, acting, and targets."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.agents.on_policy import RolloutAgent
from tfagents_lite.algorithm import Metrics
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.networks.actor_critic import ActorCriticNetwork
from tfagents_lite.networks.memory import Memory
from tfagents_lite.ops import Noise, losses
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.optimizers import NaturalGradient
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.tensors import Observations


class Prediction(NamedTuple):
    policy: ActionDistribution
    values: tf.Tensor
    memory: tf.Tensor | None  # after each step, before any reset


class ActorCritic(RolloutAgent):
    normalize_observations: bool = True
    normalize_rewards: bool = True
    entropy_weight: float | Schedule = setting(
        default=0.0, help="bonus for a less certain policy", check=checks.rate()
    )
    value_weight: float = setting(default=0.5, help="of the value loss", check=checks.number())
    normalize_advantages: bool = setting(
        default=False, help="standardise advantages within each rollout", check=checks.flag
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
    recurrent: str | None = setting(
        default=None,
        help="'gru' or 'lstm' adds memory after the trunk",
        check=checks.optional(checks.one_of("gru", "lstm")),
    )
    recurrent_units: tuple[int, ...] = setting(
        default=(64,), help="the width of each stacked recurrent cell", check=checks.widths
    )
    last_action_input: bool = setting(
        default=False,
        help="show the network its last action (of a CompositeAction, the function)",
        check=checks.flag,
    )
    action_mask_input: bool = setting(
        default=False, help="show the network which actions are available", check=checks.flag
    )

    def build(self) -> None:
        actions = self._codec.actions
        if self.epsilon and not actions.sizes:
            raise SettingError("epsilon needs discrete actions; use entropy_weight or initial_std.")
        if not self.recurrent_units or (not self.recurrent and self.recurrent_units != (64,)):
            raise SettingError(
                "recurrent_units needs at least one width, and recurrent='gru' or 'lstm'."
            )
        if self.normalize_advantages and self.n_envs * self.rollout_length == 1:
            raise SettingError("normalize_advantages needs more than one step per rollout.")

        def make_memory() -> Memory | None:
            # XLA cannot take the second derivative of a loop.
            unrolled = isinstance(self.optimizer, NaturalGradient)
            return (
                Memory(self.recurrent, self.recurrent_units, unrolled) if self.recurrent else None
            )

        shared = self.shared_trunk
        shared = not self._trunks.is_plain_mlp if shared is None else shared
        self.network = ActorCriticNetwork(
            self._trunks, actions, shared, make_memory, math.log(self.initial_std)
        )
        # The policy's state is the network's memory followed by the encoded last action.
        self.state_size = self.network.state_size + self._extra_inputs().get("last_action", 0)
        self._updater = self._make_updater(self.network.trainable_variables, self.accumulate)

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        prediction = self._predict_step(observations, state)
        actions = prediction.policy.sample(noise)
        return actions, self._state_after(prediction, actions) if self.state_size else state

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        prediction = self._predict_step(observations, state)
        views = {"value": prediction.values * self._reward_scale()}
        if self._codec.actions.sizes:
            views["action_probabilities"] = prediction.policy.probabilities()
        return views

    def _predict_step(self, observations: Observations, state: tf.Tensor) -> Prediction:
        size = self.network.state_size
        return self._predict(observations, state[:, size:], state=state[:, :size] if size else None)

    def _predict_rollout(self, rollout: Rollout, training: bool = False) -> Prediction:
        size, last_actions = self.network.state_size, None
        if self.last_action_input:
            taken = self._encode_action(rollout.actions) * (1.0 - rollout.ends)[..., None]
            last_actions = tf.concat([rollout.state[None, :, size:], taken[:-1]], 0)
        memory = {"state": rollout.state[:, :size], "ends": rollout.ends} if size else {}
        return self._predict(rollout.observations, last_actions, training=training, **memory)

    def _predict(self, observations: Observations, last_actions: Any, **options: Any) -> Prediction:
        offered = {"last_action": last_actions, "available_actions": self.action_mask(observations)}
        inputs = self._encoder(observations, {name: offered[name] for name in self._extra_inputs()})
        outputs = self._unmerge(self.network(inputs, **options), observations)
        policy = self.distribution(outputs["policy"], observations)
        return Prediction(policy, outputs["value"], outputs.get("state"))

    def _returns(self, rollout: Rollout, prediction: Prediction) -> tf.Tensor:
        """Value targets. Call this outside the tape."""
        states = self._state_after(prediction, rollout.actions)

        def values_after(steps: slice) -> tf.Tensor:
            observations = tuple(to_rows(block[steps]) for block in rollout.next_observations)
            values = self._predict_step(observations, to_rows(states[steps])).values
            return tf.reshape(values, rollout.rewards[steps].shape)

        # Unless an episode was cut short, each next observation but the last has its value already.
        next_values = tf.cond(
            tf.reduce_any(rollout.truncated > 0),
            lambda: values_after(slice(None)),
            lambda: tf.concat([prediction.values[1:], values_after(slice(-1, None))], 0),
        )
        returns = rollout.returns(next_values, self.gamma, self.n_step, self.gae_lambda)
        self._samples.record("targets", returns)
        self._samples.record("values", prediction.values)
        return returns

    def _advantages(self, rollout: Rollout, returns: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        advantages = returns - tf.stop_gradient(values)
        return (
            losses.standardize(advantages, rollout.valid)
            if self.normalize_advantages
            else advantages
        )

    def _entropy_metrics(self, entropy: tf.Tensor) -> Metrics:
        actions = self._codec.actions
        if actions.continuous or not (most := sum(map(math.log, actions.sizes))):
            # The geometric mean of the standard deviations, as a share of the first.
            first = math.log(self.initial_std * math.sqrt(2 * math.pi * math.e))
            relative = tf.exp(entropy / max(actions.continuous, 1) - first)
        else:
            relative = entropy / most
        return {"entropy": entropy, "relative_entropy": relative}

    def _state_after(self, prediction: Prediction, actions: tf.Tensor) -> tf.Tensor:
        parts = [] if prediction.memory is None else [prediction.memory]
        parts += [self._encode_action(actions)] if self.last_action_input else []
        return tf.concat(parts, -1) if parts else actions[..., :0]

    def _encode_action(self, actions: tf.Tensor) -> tf.Tensor:
        codec = self._codec.actions
        choices = tf.unstack(tf.cast(actions[..., : len(codec.mask_sizes)], tf.int32), axis=-1)
        parts = [tf.one_hot(*pair) for pair in zip(choices, codec.mask_sizes, strict=True)]
        if codec.continuous:
            parts.append(tf.clip_by_value(actions[..., -codec.continuous :], -1.0, 1.0))
        return tf.concat(parts, -1)

    def _extra_inputs(self) -> dict[str, int]:
        actions, extra = self._codec.actions, {}
        if self.last_action_input:
            extra["last_action"] = sum(actions.mask_sizes) + actions.continuous
        if self.action_mask_input:
            if not self._codec.mask_source:
                raise SettingError("action_mask_input needs an environment with action masks.")
            extra["available_actions"] = sum(actions.mask_sizes)
        return extra

    def _policy_floor(self) -> tf.Tensor | None:
        return self.current(self.epsilon) if self.epsilon else None
