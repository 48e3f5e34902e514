"""What an algorithm learns from."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.spaces.tensors import Observations


class Rollout(NamedTuple):
    """T steps of B environments. Everything is `[T, B, ...]`, and flags are float 0 or 1."""

    observations: Observations
    """Opaque: pass them to `Agent.forward`."""
    actions: tf.Tensor
    """The codes that `choose` returned."""
    rewards: tf.Tensor
    """Scaled if `normalize_rewards` is on."""
    next_observations: Observations
    """What each step led to, before any reset."""
    terminated: tf.Tensor
    truncated: tf.Tensor
    valid: tf.Tensor
    """0 where a vector environment spent the step on a reset. `mean` leaves those out."""
    first: tf.Tensor
    """1 where the step does not continue the one before it."""
    raw_rewards: tf.Tensor
    state: tf.Tensor
    """The policy's recurrent state before step 0, `[B, state_size]`."""

    @property
    def ends(self) -> tf.Tensor:
        return tf.maximum(self.terminated, self.truncated)

    def mean(self, values: tf.Tensor) -> tf.Tensor:
        """The mean of `[T, B]` values over real transitions."""
        return ops.weighted_mean(values, self.valid)

    def returns(
        self,
        next_values: tf.Tensor,
        gamma: float,
        n_step: int | None = None,
        gae_lambda: float = 1.0,
    ) -> tf.Tensor:
        """`ops.discounted_returns` of these steps, given the values of `next_observations`."""
        flags = self.terminated, self.truncated
        return ops.discounted_returns(
            self.rewards, *flags, next_values, gamma, n_step=n_step, gae_lambda=gae_lambda
        )
