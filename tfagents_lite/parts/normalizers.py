"""Running statistics for observations, rewards and Q targets."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.parts.state import Kind, Part, variable


class Moments(Part):
    """Mean and variance per column, merged batch by batch (Chan et al., 1979).

    With a `horizon`, older samples fade once that many have been seen.
    """

    def __init__(self, width: int, horizon: float | None = None) -> None:
        # Keras variables, because acting reads them.
        self.mean = keras.Variable(np.zeros(width, np.float32), trainable=False)
        self.variance = keras.Variable(np.ones(width, np.float32), trainable=False)
        self.count = variable()
        self._horizon = horizon

    def update(self, rows: tf.Tensor, weights: tf.Tensor) -> None:
        weights = tf.reshape(weights, [-1, 1])
        rows = tf.reshape(rows, [weights.shape[0], -1])
        rows = tf.clip_by_value(rows, -1e18, 1e18)  # so that squares stay finite
        added = tf.reduce_sum(weights)
        shares = weights / tf.maximum(added, 1e-12)
        mean = tf.reduce_sum(rows * shares, 0)
        variance = tf.reduce_sum(tf.square(rows - mean) * shares, 0)
        count = self.count + added
        new = added / tf.maximum(count, 1e-12)
        shift = mean - self.mean
        between = new * (1 - new) * tf.square(shift)
        self.variance.assign((1 - new) * self.variance + new * variance + between)
        self.mean.assign(self.mean + new * shift)
        self.count.assign(tf.minimum(count, self._horizon) if self._horizon else count)

    def scale(self) -> tf.Tensor:
        """The standard deviation, kept away from 0 in proportion to the mean."""
        return tf.sqrt(tf.maximum(self.variance, 1e-2 * tf.square(self.mean)) + 1e-20)


class RunningReturns(Part):
    kind = Kind.PER_ENV

    def __init__(self, n_envs: int) -> None:
        self.values = variable([n_envs])


class RewardScaler(Part):
    """The spread of discounted reward sums, by which rewards are divided."""

    def __init__(self, n_envs: int, gamma: float) -> None:
        self.moments, self.running = Moments(1), RunningReturns(n_envs)
        self._gamma = gamma

    def update(self, rollout: Rollout) -> None:
        # The sum so far is a return read backwards, which stops at the episode's first step.
        rewards, first = rollout.raw_rewards[::-1], rollout.first[::-1]
        carried = tf.broadcast_to(self.running.values, rewards.shape)
        sums = ops.discounted_returns(rewards, first, tf.zeros_like(first), carried, self._gamma)
        self.running.values.assign(sums[0])
        self.moments.update(sums, rollout.valid[::-1])

    def scale(self) -> tf.Tensor:
        return self.moments.scale()[0]


class PopArt(Part):
    """Standardises targets, and rescales output layers to keep their predictions.

    See van Hasselt et al., "Learning values across many orders of magnitude", 2016.
    """

    def __init__(self, horizon: float) -> None:
        self.moments = Moments(1, horizon)

    def normalize(self, values: tf.Tensor) -> tf.Tensor:
        return (values - self.moments.mean[0]) / self.moments.scale()[0]

    def denormalize(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs * self.moments.scale()[0] + self.moments.mean[0]

    def update(
        self,
        targets: tf.Tensor,
        weights: tf.Tensor,
        scaled: Sequence[tf.Variable],
        biases: Sequence[tf.Variable],
    ) -> None:
        """`scaled` are all weights of the output layers; `biases` those that carry the mean."""
        mean, scale = self.moments.mean[0], self.moments.scale()[0]
        self.moments.update(targets, weights)
        new_mean, new_scale = self.moments.mean[0], self.moments.scale()[0]
        for weight in scaled:
            weight.assign(weight * (scale / new_scale))
        for bias in biases:
            bias.assign(bias + (mean - new_mean) / new_scale)
