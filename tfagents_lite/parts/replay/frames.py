"""Stacked observations, stored one frame at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.parts.state import Kind, Stateful, variable
from tfagents_lite.spaces.observations import Codec

MIN_SIDE = 36


def stack_size(codec: Codec, sure: bool = False) -> int:
    """The frames in the one field of bytes, going by its shape: 0 if it looks like no stack."""
    fields = [field for field in codec.fields if field.is_bytes]
    if len(fields) != 1 or len(fields[0].shape) < 2:
        return 0
    count, *rest = fields[0].shape
    if sure or 0 not in (fields[0].channel_axes or ()):
        return count * sure
    is_colour = count == 3 and len(rest) == 2
    return count if 1 < count <= 16 and sorted(rest)[-2] >= MIN_SIDE and not is_colour else 0


class Frames(Stateful):
    """A second ring per environment, in which each row of replay names its newest frame.

    Every observation is compared with the one before it, and takes one new frame only if it really
    is that one moved along. Anything else is stored whole, which costs room and never data.
    """

    kind = Kind.REPLAY

    def __init__(self, n_envs: int, length: int, stack: int, width: int, rollout: int) -> None:
        # The spare room is for the starts of episodes, and for a rollout that is stored whole.
        self._stack, self._length = stack, length + length // 16 + 4 * stack * (rollout + 8)
        self._envs = tf.range(n_envs, dtype=tf.int64)
        self._frames = variable([n_envs * self._length, width // stack], dtype=tf.uint8)
        # For each frame, the position after the last row that needs it.
        self._needed_until = variable([n_envs * self._length], dtype=tf.int64)
        self._newest = variable([n_envs * length], dtype=tf.int64)
        self._written = variable([n_envs], dtype=tf.int64)

    def named_state(self) -> Mapping[str, Any]:
        own = {"frames": self._frames, "needed_until": self._needed_until}
        return {**own, "newest": self._newest, "written": self._written}

    def add(self, now: Any, then: Any, rows: Any, next_rows: Any, positions: tf.Tensor) -> None:
        length, size = positions.shape
        series = tf.reshape(tf.stack([now, then], 1), [2 * length, size, self._stack, -1])
        last = tf.gather(self._frames, self._slots(self._envs, self._written))
        before = tf.concat([last[None], series[:-1]], 0)
        is_same = tf.reduce_all(tf.equal(series, before), [2, 3])
        has_moved = tf.reduce_all(tf.equal(series[:, :, :-1], before[:, :, 1:]), [2, 3])
        # A still picture takes a frame too, so that few rows wait on any one frame.
        is_repeat = is_same & tf.tile([[True], [False]], [length, 1])
        costs = tf.where(is_repeat, 0, tf.where(has_moved, 1, self._stack))
        ends = self._written + tf.cumsum(tf.cast(costs, tf.int64))
        self._written.assign(ends[-1])
        slots = self._slots(self._envs, ends)[..., None]
        self._frames.scatter_nd_update(slots, series)
        # All that one rollout touches gets one value, since the order of writes is not defined.
        until = tf.broadcast_to(positions[-1][:, None] + 1, slots.shape[:-1])
        self._needed_until.scatter_nd_update(slots, until)
        self._newest.scatter_nd_update(next_rows[..., None], ends[1::2])
        self._newest.scatter_nd_update(rows[..., None], ends[::2])

    def oldest(self) -> tf.Tensor:
        """For each environment, the first position from which on no frame has been overwritten."""
        return tf.gather(self._needed_until, self._slots(self._envs, self._written + 1)[:, -1])

    def read(self, envs: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        frames = tf.gather(self._frames, self._slots(envs, tf.gather(self._newest, rows)))
        return tf.reshape(frames, [*rows.shape, -1])

    def _slots(self, envs: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
        numbers = ends[..., None] + tf.range(-self._stack, 0, dtype=tf.int64)
        return tf.cast(envs[..., None] * self._length + numbers % self._length, tf.int32)
