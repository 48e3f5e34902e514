"""What an algorithm learns from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.spaces.tensors import Observations

MAX_SEQUENCE = 128  # a longer one leaves a minibatch too narrow, and makes each step slower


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
    costs: Any = ()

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
        If the policy has a state, those are whole sequences of up to 128 steps.
        """
        has_state, steps = (
            self.state.shape[-1] > 0,
            (self._replace(state=(), states=(), costs=()), beside),
        )
        starts = self.state
        if not has_state:  # every step may be a column of its own
            steps = tf.nest.map_structure(lambda x: tf.reshape(x, [1, -1, *x.shape[2:]]), steps)
        elif self.valid.shape[0] > MAX_SEQUENCE:
            steps, starts = self._in_pieces(steps)
        length, columns = steps[0].valid.shape
        width = min(max(size // length, 1), columns)
        if width == columns:
            return lambda _: (steps[0]._replace(state=starts), steps[1]), epochs
        shuffled = tf.argsort(random.uniform([epochs, columns]))[:, : columns // width * width]
        choices = tf.reshape(shuffled, [-1, width])

        def minibatch(index: tf.Tensor) -> tuple[Rollout, Any]:
            part, rest = tf.nest.map_structure(
                lambda x: tf.gather(x, choices[index], axis=1), steps
            )
            state = tf.gather(starts, choices[index]) if has_state else starts
            return part._replace(state=state), rest

        return minibatch, choices.shape[0]

    def _in_pieces(self, steps: tuple[Rollout, Any]) -> tuple[tuple[Rollout, Any], tf.Tensor]:
        """Each column as several shorter ones, and the states with which those were acted."""
        length = self.valid.shape[0]
        count = -(-length // MAX_SEQUENCE)
        times = np.arange(count * -(-length // count)).reshape(count, -1).T

        def cut(x: tf.Tensor) -> tf.Tensor:
            pieces = tf.gather(x, np.minimum(times, length - 1))
            return tf.reshape(pieces, [len(times), -1, *x.shape[2:]])

        part, rest = tf.nest.map_structure(cut, steps)
        is_real = np.repeat(times < length, self.valid.shape[1], 1)
        return (part._replace(valid=part.valid * is_real), rest), cut(self.states)[0]
