"""Soft actor-critic (Haarnoja et al., 2018), and with quantiles TQC (Kuznetsov et al., 2020)."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Batch, Metrics, Observations
from tfagents_lite.schedules import InverseTime, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class SAC(Agent, include=(parts.Replay, parts.ActionNoise, parts.Quantiles)):
    """Twin critics and a squashed Gaussian policy, for bounded continuous actions.

    `network` is the policy and `critics` the pair of Q functions.
    """

    learning_rate: float | Schedule = InverseTime(1.5e-3, 50_000)
    max_grad_norm: float | None = None
    activation: str = "relu"
    layer_norm: bool = True
    normalize_observations: bool = True
    normalize_rewards: bool = True
    batch_size: int = 128
    train_every: int = 1
    learning_starts: int = 500
    n_step: int = 3
    n_envs: int = 1
    noise_correlation: float = setting(default=0.0, search=[0.0, 0.5, 0.9])
    tau: float = setting(
        default=0.02,
        help="how far the targets move each time",
        check=checks.number(0, 1, above=True),
        search=[0.005, 0.01, 0.02],
    )
    target_update_every: int = setting(
        default=1,
        help="updates between moves of the target critics",
        check=checks.integer(),
        count=True,
    )
    initial_alpha: float = setting(
        default=0.2,
        help="the entropy temperature's first value; with normalize_rewards, in rewards' spreads",
        check=checks.number(above=True),
        search=[0.03, 0.2, 1.0],
    )
    target_entropy: float | None = setting(
        default=None,
        help="the temperature steers entropy to this; None is minus the action's dimensions",
        check=checks.optional(checks.number(-math.inf)),
    )
    drop_quantiles: int | None = setting(
        default=None,
        help="each critic's highest quantiles that targets leave out; None is one in 12",
        check=checks.optional(checks.integer(0)),
        needs="quantiles",
    )

    def build(self) -> None:
        self._noise, self._values = parts.ActionNoise(self), parts.Quantiles(self)
        self.network = self.make_network(policy=self.policy_size)
        self.critics = self.make_critics(2, self._values.count)
        self._target = parts.Target(self, self.critics)
        heads = [self.critics.get_layer(f"{index}_head") for index in range(2)]
        self._scale = parts.ValueScale(self, heads, self._target)
        self._log_alpha = keras.Variable(math.log(self.initial_alpha), dtype="float32")
        parts.Updater(self, [self.network, self._log_alpha], optimizer=self.optimizer)
        self._critic_updater = parts.Updater(self, self.critics)
        self._replay = parts.Replay(self)

    def named_state(self) -> Mapping[str, Any]:
        own = {"critics": self.critics, "target": self._target, "log_alpha": self._log_alpha}
        return {
            **own,
            "popart": self._scale,
            "critic_updater": self._critic_updater,
            "replay": self._replay,
        }

    def check_settings(self, given: Collection[str]) -> None:
        self._target_entropy()
        self._kept = self._values.count - self.resolved("drop_quantiles", self._values.count // 12)
        if self._kept < 1:
            raise SettingError("drop_quantiles must be less than quantiles.")

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """tanh(μ + σ·n), or tanh(μ) without noise."""
        parameters = self.forward(self.network, observations)["policy"]
        if noise is None:
            return tf.tanh(parameters[:, : self.policy_size // 2]), state
        normal, state = self._noise.draw(state, noise)
        actions, _ = ops.squashed_gaussian(parameters, normal)
        return self._noise.warm_up(actions, normal, self.learning_starts), state

    def learn(self, rollout: Rollout) -> Metrics:
        """Store the steps, then update from replay."""
        self._replay.add(rollout)
        return self._replay.repeat(self._update)

    def _update(self, batch: Batch) -> Metrics:
        """A step each for the critics (eq. 5), the policy (eq. 9) and the temperature (eq. 18)."""
        scale, random, shape = self._scale, self.random(), batch.actions.shape
        alpha = tf.exp(self._log_alpha.value) * scale.reward_unit()
        # y = r + γ·(Q⁻(s′, a′) − α·log π(a′|s′))
        parameters = self.forward(self.network, batch.next_observations)["policy"]
        actions, log_probs = ops.squashed_gaussian(parameters, random.normal(shape))
        next_q = self._cautious(self.forward(self._target, batch.next_observations, actions))
        returns = batch.returns(scale.denormalize(next_q) - alpha * log_probs[:, None], self.gamma)
        targets = scale.adapt(returns, batch.weights)
        with tf.GradientTape() as tape:
            q = self.forward(self.critics, batch.observations, batch.actions, training=True)
            errors = [self._values.loss(twin, targets) for twin in tf.split(q, 2, -1)]
            critic_loss = batch.mean(0.5 * tf.add_n(errors))
        critic_norm = self._critic_updater.minimize(tape, critic_loss)

        weight = alpha / scale.return_unit()  # α in the units of the critics' outputs
        with tf.GradientTape() as tape:
            parameters = self.forward(self.network, batch.observations, training=True)["policy"]
            actions, log_probs = ops.squashed_gaussian(parameters, random.normal(shape))
            values = self._value(self.forward(self.critics, batch.observations, actions))
            policy_loss = ops.weighted_mean(weight * log_probs - values, batch.weights)
            entropy = tf.stop_gradient(-ops.weighted_mean(log_probs, batch.weights))
            loss = policy_loss + self._log_alpha.value * (entropy - self._target_entropy())
        norm = tf.norm([critic_norm, self.minimize(tape, loss)])
        self._target.follow()

        self._replay.prioritize(batch, tf.reduce_mean(q, -1) - tf.reduce_mean(targets, -1))
        alpha = weight * scale.unit()  # and in the environment's
        return {
            "critic_loss": critic_loss,
            "policy_loss": policy_loss,
            "entropy": entropy,
            "alpha": alpha,
            "reward_bonus": alpha * entropy,
            "gradient_norm": norm,
            **scale.metrics(q, targets),
        }

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """Move tanh(μ) to the logged action, σ to a spread to explore with, and Q to the return."""
        parameters = self.forward(self.network, rollout.observations, training=True)["policy"]
        means, log_stds = tf.split(parameters, 2, -1)
        losses = ops.squashed_error(means, rollout.actions)
        losses += 0.01 * tf.reduce_sum(tf.square(log_stds - math.log(0.2)), -1)
        loss = rollout.mean(losses)
        if returns is None:
            return loss
        q = self.forward(self.critics, rollout.observations, rollout.actions, training=True)
        twins = tf.unstack(tf.reshape(q, [-1, 2, self._values.count]), axis=1)
        targets = tf.reshape(self._scale.normalize(returns), [-1, 1])
        errors = tf.add_n([self._values.loss(twin, targets, ops.huber) for twin in twins])
        return loss + rollout.mean(tf.reshape(errors, losses.shape)) / self._values.count

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        actions, _ = self.choose(observations, state, None)
        q = self._scale.in_reward_units(self.forward(self.critics, observations, actions))
        quantiles = tf.reduce_mean(tf.sort(tf.split(q, 2, -1)), 0)
        return {"value": self._value(q)} | (
            {"quantiles": quantiles} if self._values.quantiles else {}
        )

    def quantiles(self, observation: Any) -> np.ndarray:
        """With the `quantiles` setting: the greedy action's return's quantiles, in reward units."""
        return self.inspected("quantiles", observation)

    def _target_entropy(self) -> Any:
        return self.resolved("target_entropy", -self.policy_size / 2)

    def _cautious(self, q: tf.Tensor) -> tf.Tensor:
        """The lower twin, or all quantiles of both but the highest."""
        if self._values.quantiles:
            return tf.sort(q)[:, : 2 * self._kept]
        return tf.reduce_min(q, -1, keepdims=True)

    def _value(self, q: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(q, -1) if self._values.quantiles else tf.reduce_min(q, -1)
