"""Runs of steps for a recurrent model (Kapturowski et al., 2019)."""

from __future__ import annotations

import tensorflow as tf

from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.memory import Step, remembered
from tfagents_lite.parts.part import Part
from tfagents_lite.parts.replay.batch import Batch
from tfagents_lite.parts.replay.ring import TERMINATED, VALID, Places, Ring
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class Sequences(Part):
    """The runs of steps that `Replay` samples for an agent with `Memory`."""

    sequence_length: int = setting(
        default=16,
        help="with memory, a batch is made of runs of this many steps",
        check=checks.integer(),
        needs="recurrent",
    )
    burn_in: int = setting(
        default=8,
        help="with memory, steps before each run that only freshen the stored state",
        check=checks.integer(0),
        needs="recurrent",
    )

    def __call__(self) -> tuple[int, int]:
        """The length and the burn-in."""
        return self.sequence_length, self.burn_in


def runs(starts: Places, length: int) -> Places:
    """The `length` places from each start on, time-major and flat."""
    positions = starts.later(tf.range(length)[:, None]).positions
    return Places(tf.tile(starts.envs, [length]), tf.reshape(positions, [-1]))


def unrolled(batch: Batch, ring: Ring, places: Places, length: int, burn_in: int) -> Batch:
    """The batch of `runs`, with observations that `forward` reaches from the stored state."""
    size, n_step = batch.weights.shape[0] // length, batch.rewards.shape[0]
    starts = Places(places.envs[:size], places.positions[:size])
    history = starts.later(tf.range(-burn_in, length + n_step)[:, None])
    steps, blocks = ring.steps(history), ring.observations(history)
    ends = tf.maximum(steps[..., TERMINATED], 1.0 - steps[..., VALID])

    def unroll(step: Step, stop: int) -> dict[str, tf.Tensor]:
        def through(times: slice, state: tf.Tensor, **options: bool) -> dict[str, tf.Tensor]:
            return step(tuple(b[times] for b in blocks), state=state, ends=ends[times], **options)

        state = steps[0, :, ring.action.stop :]
        if burn_in:
            state = through(slice(burn_in), state, training=False)["state"][-1]
            state = tf.stop_gradient(state * (1.0 - ends[burn_in - 1])[:, None])
        return tf.nest.map_structure(to_rows, through(slice(burn_in, burn_in + stop), state))

    def following(step: Step) -> dict[str, tf.Tensor]:
        rows = tf.range(length * size) + size * batch.lengths
        return tf.nest.map_structure(lambda x: tf.gather(x, rows), unroll(step, length + n_step))

    return batch._replace(
        observations=remembered(batch.observations, lambda step: unroll(step, length)),
        next_observations=remembered(batch.next_observations, following),
    )
