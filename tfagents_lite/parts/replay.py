"""A ring of transitions per environment that stores each observation once."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.parts.priorities import Priorities
from tfagents_lite.parts.state import Kind, Part, variable
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.tensors import Observations
from tfagents_lite.system.limits import require_memory

_REWARD, _TERMINATED, _VALID, _ACTION = range(4)


class Batch(NamedTuple):
    """N windows of up to `n_step` steps. Rewards and flags are `[n_step, N]`."""

    observations: Observations
    actions: tf.Tensor
    rewards: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    next_observations: Observations  # where each window stops
    weights: tf.Tensor  # 0 for a row that is no transition
    rows: tf.Tensor

    def returns(self, next_values: tf.Tensor, gamma: float) -> tf.Tensor:
        # Only the step at which a window stops bootstraps, so one value serves the whole column.
        values = tf.broadcast_to(next_values, self.rewards.shape)
        return ops.discounted_returns(self.rewards, self.terminated, self.truncated, values, gamma)[
            0
        ]


class ReplayBuffer(Part):
    """A step's next observation is the row after it.

    Where an episode is cut short, and at the write position, that row holds only an observation
    and is marked invalid. Windows stop at invalid rows, so they cross neither.
    """

    kind = Kind.REPLAY

    def __init__(
        self,
        codec: Codec,
        n_envs: int,
        capacity: int,
        rollout_length: int,
        n_step: int = 1,
        prioritized: bool = False,
    ) -> None:
        self._n_envs, self._length, self._n_step = n_envs, capacity // n_envs, n_step
        least = (2 * rollout_length + n_step + 1) * n_envs
        if capacity < least:
            raise SettingError(
                f"buffer_size={capacity:,} is too small for these n_envs, train_every and n_step; "
                f"it needs at least {least:,}."
            )
        rows, step_width = n_envs * self._length, _ACTION + codec.actions.width
        row_bytes = 4 * (codec.float_width + step_width + prioritized) + codec.byte_width
        what = f"A replay buffer of {rows:,} rows of {row_bytes:,} bytes"
        require_memory(rows * row_bytes, what, "Lower buffer_size.")
        self.observations = tuple(variable([rows, w], dtype=dtype) for w, dtype in codec.blocks)
        self.steps = variable([rows, step_width])
        # Per environment: rows written so far, and whether the last one needs its next observation.
        self.cursors = variable([2, n_envs], dtype=tf.int64)
        self.added = variable(dtype=tf.int64)
        self.priorities = Priorities(rows) if prioritized else None

    def add(self, rollout: Rollout) -> None:
        self.added.assign_add(rollout.valid.shape.num_elements())
        written, was_open = tf.unstack(self.cursors)
        is_open = tf.cast(rollout.valid * (1.0 - rollout.terminated), tf.int64)
        gaps = tf.cast(rollout.first, tf.int64) * tf.concat([was_open[None], is_open[:-1]], 0)
        positions = written + tf.cumsum(1 + gaps) - 1
        self.cursors.assign(tf.stack([positions[-1] + 1, is_open[-1]]))
        envs = tf.range(self._n_envs, dtype=tf.int64)
        rows, next_rows = self._rows(envs, positions), self._rows(envs, positions + 1)
        flags = tf.stack([rollout.raw_rewards, rollout.terminated, rollout.valid], -1)
        steps = tf.concat([flags, rollout.actions], -1)
        stores = (*self.observations, self.steps)
        current = (*rollout.observations, steps)
        following = (*rollout.next_observations, tf.zeros_like(steps))
        for store, now, then in zip(stores, current, following, strict=True):
            store.scatter_nd_update(next_rows[..., None], then)
            store.scatter_nd_update(rows[..., None], now)
        if self.priorities:
            # One call, or XLA copies the tree between the two. A row named twice gets one value.
            fresh = rollout.valid * self.priorities.highest
            ahead = tf.pad(tf.where(gaps[1:] == 0, fresh[1:], 0.0), [[0, 1], [0, 0]])
            self.priorities.set(tf.stack([rows, next_rows]), tf.stack([fresh, ahead]))

    def sample(self, random: ops.Random, size: int, beta: Any = 1.0) -> Batch:
        if self.priorities:
            rows, weights = self.priorities.sample(random, size, beta)
            return self.read(rows, weights)
        envs = random.integers([size], self._n_envs)
        filled = tf.gather(tf.minimum(self.cursors[0], self._length), envs)
        return self.read(self._rows(envs, random.integers([size], filled)), tf.ones([size]))

    def read(self, rows: tf.Tensor, weights: tf.Tensor) -> Batch:
        envs, starts = rows // self._length, rows % self._length
        offsets = tf.range(self._n_step + 1)[:, None]
        steps = tf.gather(self.steps, self._rows(envs, starts + offsets))
        terminated, truncated = steps[:-1, :, _TERMINATED], 1.0 - steps[1:, :, _VALID]
        stops = tf.maximum(terminated, truncated) > 0
        lengths = tf.reduce_min(tf.where(stops, offsets[1:], self._n_step), 0)
        next_rows = self._rows(envs, starts + lengths)
        return Batch(
            observations=tuple(tf.gather(block, rows) for block in self.observations),
            actions=steps[0, :, _ACTION:],
            rewards=steps[:-1, :, _REWARD],
            terminated=terminated,
            truncated=truncated,
            next_observations=tuple(tf.gather(block, next_rows) for block in self.observations),
            weights=weights * steps[0, :, _VALID],
            rows=rows,
        )

    def _rows(self, envs: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.cast(envs * self._length + positions % self._length, tf.int32)
