"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

from __future__ import annotations

import math

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.agents.off_policy import ReplayAgent
from tfagents_lite.algorithm import Metrics
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.networks.trunks import dense
from tfagents_lite.ops import Noise, losses, weighted_mean
from tfagents_lite.ops.distributions import squashed_gaussian
from tfagents_lite.parts.replay import Batch
from tfagents_lite.parts.target import TargetNetwork
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.tensors import Observations

_METRICS = ("critic_loss", "policy_loss", "entropy", "alpha", "mean_q", "max_q", "gradient_norm")


class SAC(ReplayAgent):
    """Twin critics and a squashed Gaussian policy, for bounded continuous actions.

    `network` is the policy and `critics` the pair of Q functions.
    """

    learning_rate: float | Schedule = 1e-3
    max_grad_norm: float | None = None
    activation: str = "relu"
    batch_size: int = 256
    train_every: int = 1
    learning_starts: int = 500
    tau: float = setting(
        default=0.005,
        help="how far the target critics move each time",
        check=checks.number(0, 1, above=True),
    )
    target_update_every: int = setting(
        default=1, help="updates between moves of the target critics", check=checks.integer()
    )
    initial_alpha: float = setting(
        default=1.0, help="the entropy temperature's first value", check=checks.number(above=True)
    )
    target_entropy: float | None = setting(
        default=None,
        help="the temperature steers entropy to this; None is minus the action's dimensions",
        check=checks.optional(checks.number(-math.inf)),
    )

    def build(self) -> None:
        actions = self._codec.actions
        if actions.sizes or not actions.bounded:
            raise SettingError(
                f"SAC needs continuous actions with finite bounds, not {actions.space}. "
                "Use PPO or A2C, or DQN for discrete actions."
            )
        self.network = self.make_network(policy=self.policy_size)
        inputs = [
            self._trunks.symbolic_inputs(),
            keras.Input((actions.width,), name="critic_action"),
        ]
        twins = [dense(1)(self._trunks.features(*inputs)[0]) for _ in range(2)]
        self.critics = keras.Model(inputs, keras.layers.Concatenate()(twins))
        self._target = TargetNetwork(self.critics, self.tau, self.target_update_every)
        self._log_alpha = keras.Variable(np.float32(math.log(self.initial_alpha)))
        self._updater = self._make_updater([*self.network.trainable_variables, self._log_alpha])
        self._critic_updater = self._make_updater(self.critics.trainable_variables)
        self._build_replay()

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        parameters, size = (
            self.forward(self.network, observations)["policy"],
            self._codec.actions.width,
        )
        if noise is None:
            return tf.tanh(parameters[:, :size]), state
        actions, _ = squashed_gaussian(parameters, noise.normal(size))
        warming_up = tf.cast(self._steps.value, tf.float32) < self.learning_starts
        return tf.where(warming_up, 2.0 * noise.uniform(size) - 1.0, actions), state

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        actions, _ = self.choose(observations, state, None)
        q_values = self.critics([self._encoder(observations, {}), actions])
        return {"value": tf.reduce_min(q_values, -1) * self._reward_scale()}

    def learn(self, rollout: Rollout) -> Metrics:
        return self._store_and_update(rollout, self._update, _METRICS)

    def _update(self) -> Metrics:
        batch, random = self._sample(), self.random()
        inputs, alpha = self._encoder(batch.observations, {}), tf.exp(self._log_alpha.value)
        targets = self._targets(batch, alpha, random.normal(batch.actions.shape))
        with tf.GradientTape() as tape:
            q_values = self.critics([inputs, batch.actions], training=True)
            errors = [losses.squared(twin, targets) for twin in tf.unstack(q_values, axis=-1)]
            critic_loss = weighted_mean(0.5 * tf.add_n(errors), batch.weights)
        critic_norm = self._critic_updater.minimize(tape, critic_loss)

        wanted = -self._codec.actions.width if self.target_entropy is None else self.target_entropy
        with tf.GradientTape() as tape:
            parameters = self.network(inputs, training=True)["policy"]
            actions, log_probs = squashed_gaussian(parameters, random.normal(batch.actions.shape))
            values = tf.reduce_min(self.critics([inputs, actions]), -1)
            policy_loss = weighted_mean(alpha * log_probs - values, batch.weights)
            entropy = tf.stop_gradient(-weighted_mean(log_probs, batch.weights))
            loss = policy_loss + self._log_alpha.value * (entropy - wanted)
        norm = tf.norm([critic_norm, self.minimize(tape, loss)])
        self._target.follow(self.optimizer.iterations)

        self._samples.record("targets", targets)
        self._samples.record("q_values", q_values)
        q_values *= self._reward_scale()
        sizes = tf.reduce_mean(q_values), tf.reduce_max(q_values)
        return dict(
            zip(_METRICS, (critic_loss, policy_loss, entropy, alpha, *sizes, norm), strict=True)
        )

    def _targets(self, batch: Batch, alpha: tf.Tensor, normal: tf.Tensor) -> tf.Tensor:
        inputs = self._encoder(batch.next_observations, {})
        actions, log_probs = squashed_gaussian(self.network(inputs)["policy"], normal)
        values = tf.reduce_min(self._target([inputs, actions]), -1) - alpha * log_probs
        return batch.returns(values, self.gamma)
