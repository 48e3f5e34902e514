"""What an algorithm learns from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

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
    states: Any = ()
    """If it has one, that state before each step."""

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

    def minibatches(
        self, beside: Any, size: int, epochs: int, random: ops.Random
    ) -> tuple[Callable[[tf.Tensor], tuple[Rollout, Any]], int]:
        """A function from i to shuffled minibatch i, and their number over all `epochs`.

        A minibatch is about `size` steps of this rollout and of the `[T, B]` tensors `beside` it.
        If the policy has a state, those are whole sequences.
        """
        has_state, steps = self.state.shape[-1] > 0, (self._replace(state=(), states=()), beside)
        if not has_state:  # every step may be a column of its own
            steps = tf.nest.map_structure(lambda x: tf.reshape(x, [1, -1, *x.shape[2:]]), steps)
        length, columns = steps[0].valid.shape
        width = min(max(size // length, 1), columns)
        if width == columns:
            return lambda _: (steps[0]._replace(state=self.state), steps[1]), epochs
        shuffled = tf.argsort(random.uniform([epochs, columns]))[:, : columns // width * width]
        choices = tf.reshape(shuffled, [-1, width])

        def minibatch(index: tf.Tensor) -> tuple[Rollout, Any]:
            part, rest = tf.nest.map_structure(
                lambda x: tf.gather(x, choices[index], axis=1), steps
            )
            state = tf.gather(self.state, choices[index]) if has_state else self.state
            return part._replace(state=state), rest

        return minibatch, choices.shape[0]
