"""What one update learns from."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.ops.losses import require_same_shape
from tfagents_lite.spaces.tensors import Observations


class Batch(NamedTuple):
    """N windows of up to `n_step` steps from replay."""

    observations: Observations
    actions: tf.Tensor
    rewards: tf.Tensor
    """`[n_step, N]`, and 0 once a window has stopped. Scaled if `normalize_rewards` is on."""
    lengths: tf.Tensor
    terminated: tf.Tensor
    """1 where a window ends its episode, so that nothing is left to bootstrap from."""
    next_observations: Observations
    """Where each window stops."""
    weights: tf.Tensor
    """0 for a row that is no transition; with priorities, what undoes their bias."""
    rows: tf.Tensor | None
    """Where the agent's replay holds them; None for those of a data set."""
    support: Any = None
    """In `fit_offline`, a `Support`; None with no conservatism, and online."""

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """The mean of `[N]` values, each multiplied by its weight."""
        require_same_shape(values=values, weights=self.weights)
        real = tf.reduce_sum(tf.sign(self.weights))
        return tf.reduce_sum(values * self.weights) / tf.maximum(real, 1.0)

    def returns(self, next_values: tf.Tensor, gamma: float) -> tf.Tensor:
        """Σ γⁱ rᵢ + γᵏ·V, given the values `[N]` or `[N, M]` of `next_observations`."""
        powers = tf.cast(gamma, tf.float32) ** tf.range(self.rewards.shape[0] + 1.0)
        earned = tf.reduce_sum(self.rewards * powers[:-1, None], 0)
        reach = powers[1] if self.rewards.shape[0] == 1 else tf.gather(powers, self.lengths)
        discounts = reach * (1.0 - self.terminated)
        column = (..., *[None] * (next_values.shape.rank - 1))
        return tf.stop_gradient(earned[column] + discounts[column] * next_values)
