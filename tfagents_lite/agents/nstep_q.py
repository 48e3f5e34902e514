"""Q-learning and SARSA without replay, over many environments (Mnih et al., 2016)."""

from __future__ import annotations

from typing import ClassVar

import tensorflow as tf

from tfagents_lite.agents.on_policy import RolloutAgent
from tfagents_lite.agents.q_agent import QAgent
from tfagents_lite.algorithm import Metrics
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import Noise, choices, losses
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.delay import OneStepDelay
from tfagents_lite.schedules import Exponential, Linear, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class NStepQ(QAgent, RolloutAgent):
    """One Q-learning or SARSA step per rollout, for discrete actions or a grid."""

    n_envs: int = 16
    rollout_length: int = 8
    learning_rate: float | Schedule = Exponential(3e-3, 1e-4, 500_000)
    epsilon: float | Schedule = Linear(1.0, 0.05, 100_000)
    bootstrap: str = setting(
        default="max",
        help="'max' values the best next action; 'sarsa' the one that was taken",
        check=checks.one_of("max", "sarsa"),
    )

    _has_output_distance = True
    _soft_tau = 0.3
    _heads: ClassVar[tuple[str, ...]] = ("q",)

    def build(self) -> None:
        self._build_q(0.1, self._heads)
        self._updater = self._make_updater(self.network.trainable_variables, self.accumulate)
        self._delay = OneStepDelay(self._codec, self.n_envs) if self.bootstrap == "sarsa" else None

    def learn(self, rollout: Rollout) -> Metrics:
        rollout, targets = self._targets(rollout)
        actions = self._table.index(rollout.actions)
        with tf.GradientTape() as tape:
            outputs = self.forward(self.network, rollout.observations, training=True)
            taken = {name: choices.take(values, actions) for name, values in outputs.items()}
            loss = rollout.mean(self._losses(taken, targets))
        norm = self._updater.minimize(tape, loss, distance=lambda: self._distance(rollout))
        self._follow()
        metrics = {**self._q_metrics(taken["q"], targets), **self._schedule_metrics()}
        return {"loss": loss, "gradient_norm": norm, **metrics}

    def _losses(self, taken: dict[str, tf.Tensor], targets: tf.Tensor) -> tf.Tensor:
        return losses.squared(taken["q"], targets)

    def _targets(self, rollout: Rollout) -> tuple[Rollout, tf.Tensor]:
        """The steps to learn from, which for SARSA lag one behind, and their targets."""
        if self._delay:
            rollout, next_actions = self._delay.shift(rollout)
        next_q = self._target_q(rollout.next_observations)
        if self._delay:
            # After a truncation the next action belongs to another episode: draw one instead.
            index = tf.where(
                rollout.truncated > 0, self._draw(rollout), self._table.index(next_actions)
            )
        else:
            index = choices.best(next_q, self._legal(rollout.next_observations))
        values = choices.take(next_q, index)
        return rollout, rollout.returns(values, self.gamma, self.n_step, self.gae_lambda)

    def _draw(self, rollout: Rollout) -> tf.Tensor:
        observations = tuple(map(to_rows, rollout.next_observations))
        noise = Noise(self.random().uniform([observations[0].shape[0], 3 * self._table.size + 1]))
        index = self._pick(self.forward(self.network, observations), observations, noise)
        return tf.reshape(index, rollout.rewards.shape)

    def _distance(self, rollout: Rollout) -> tf.Tensor:
        """K·mean(ΔQ²), measured from where Q stands now."""
        q_values = self._q(self.forward(self.network, rollout.observations))
        return rollout.mean(tf.reduce_sum(losses.squared(q_values, q_values), -1))
