"""A ring of transitions per environment that stores each observation once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.parts.replay.frames import Frames
from tfagents_lite.parts.state import Kind, Stateful, variable
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.tensors import Observations, relay
from tfagents_lite.system.limits import require_memory

REWARD, TERMINATED, VALID, COSTS = range(4)


class Places(NamedTuple):
    """Environments, and positions among all the rows that each has ever written."""

    envs: tf.Tensor
    positions: tf.Tensor

    def later(self, steps: Any) -> Places:
        return Places(self.envs, self.positions + tf.cast(steps, tf.int64))


class Ring(Stateful):
    """A step's next observation is the row after it.

    Where an episode is cut short, and at the write position, that row holds only an observation
    and is marked invalid. Windows stop at invalid rows, so they cross neither. A row's other
    columns are its reward, flags, costs, action and `state_size` values of the policy's state.
    """

    kind = Kind.REPLAY

    def __init__(
        self,
        codec: Codec,
        n_envs: int,
        capacity: int,
        state_size: int,
        stack: int,
        rollout: int,
        costs: int = 0,
    ) -> None:
        self.n_envs, self.length = n_envs, max(capacity // n_envs, 1)
        self.size, self.costs = n_envs * self.length, slice(COSTS, COSTS + costs)
        self.action = slice(self.costs.stop, self.costs.stop + codec.actions.width)
        width = self.action.stop + state_size
        row_bytes = 4 * (codec.float_width + width) + codec.byte_width // (stack or 1)
        what = f"A replay buffer of {self.size:,} rows of {row_bytes:,} bytes"
        require_memory(self.size * row_bytes, what, "Lower buffer_size.")
        plain = codec.blocks[:-1] if stack else codec.blocks
        self._blocks = [variable([self.size, w], dtype=dtype) for w, dtype in plain]
        self.frames = (
            Frames(n_envs, self.length, stack, codec.byte_width, rollout) if stack else None
        )
        self._steps = variable([self.size, width])
        # Per environment: rows written so far, and whether the last one needs its next observation.
        self._cursors = variable([2, n_envs], dtype=tf.int64)

    def named_state(self) -> Mapping[str, Any]:
        own = {"observations": self._blocks, "steps": self._steps, "cursors": self._cursors}
        return {**own, "frames": self.frames}

    def relay(self, codec: Codec, old: Codec) -> None:
        """Move the stored observations to another layout. They are held twice meanwhile."""
        row_bytes = 4 * codec.float_width
        what = f"A replay buffer of {self.size:,} observations that grow to {row_bytes:,} bytes"
        require_memory(2 * self.size * row_bytes, what, "Lower buffer_size.")
        self._blocks = relay(codec, old, self._blocks, [self.size])

    def add(self, rollout: Rollout, keep_final: bool = False) -> Places:
        """Returns where the steps went. `keep_final` keeps terminal observations too."""
        written, was_open = tf.unstack(self._cursors)
        is_open = rollout.valid if keep_final else rollout.valid * (1.0 - rollout.terminated)
        is_open = tf.cast(is_open, tf.int64)
        gaps = tf.cast(rollout.first, tf.int64) * tf.concat([was_open[None], is_open[:-1]], 0)
        places = Places(tf.range(self.n_envs, dtype=tf.int64), written + tf.cumsum(1 + gaps) - 1)
        self._cursors.assign(tf.stack([places.positions[-1] + 1, is_open[-1]]))
        rows, next_rows = self.rows(places), self.rows(places.later(1))
        flags = tf.stack([rollout.raw_rewards, rollout.terminated, rollout.valid], -1)
        states = [rollout.states] if self._steps.shape[1] > self.action.stop else []
        costs = [rollout.costs] if self.costs.stop > COSTS else []
        steps = tf.concat([flags, *costs, rollout.actions, *states], -1)
        current = (steps, *rollout.observations)
        following = (tf.zeros_like(steps), *rollout.next_observations)
        for store, now, then in zip((self._steps, *self._blocks), current, following, strict=False):
            store.scatter_nd_update(next_rows[..., None], then)
            store.scatter_nd_update(rows[..., None], now)
        if self.frames:
            self.frames.add(current[-1], following[-1], rows, next_rows, places.positions)
        return places

    def span(self, envs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The position of these environments' oldest step, and the one after their newest."""
        written = self._cursors[0]
        oldest = tf.maximum(written + 1 - self.length, 0)
        oldest = tf.maximum(oldest, self.frames.oldest()) if self.frames else oldest
        return tf.gather(oldest, envs), tf.gather(written, envs)

    def rows(self, places: Places) -> tf.Tensor:
        return tf.cast(places.envs * self.length + places.positions % self.length, tf.int32)

    def places(self, rows: tf.Tensor) -> Places:
        """The inverse of `rows`."""
        envs, slots = tf.cast(rows // self.length, tf.int64), tf.cast(rows, tf.int64)
        written = tf.gather(self._cursors[0], envs)
        return Places(envs, written - (written - slots) % self.length)

    def steps(self, places: Places) -> tf.Tensor:
        return tf.gather(self._steps, self.rows(places))

    def observations(self, places: Places) -> Observations:
        rows = self.rows(places)
        stacked = [self.frames.read(places.envs, rows)] if self.frames else []
        return (*(tf.gather(block, rows) for block in self._blocks), *stacked)
