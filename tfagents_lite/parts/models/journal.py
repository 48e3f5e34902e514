"""The steps that a model learns from, in the order in which they were taken."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.ops import Random
from tfagents_lite.parts.state import Kind, Stateful, variable
from tfagents_lite.system.limits import require_memory


class StepRuns(NamedTuple):
    """Runs of consecutive steps, each `[T, N, ...]`."""

    states: tf.Tensor
    actions: tf.Tensor
    """The step's own amounts, then those of the steps before it; 0 before the episode."""
    outcomes: tf.Tensor
    """The change of the state, the reward, and the costs."""
    terminated: tf.Tensor
    valid: tf.Tensor


class Journal(Stateful):
    """A ring for each environment. It gives each step with the `lags` actions before it."""

    kind = Kind.REPLAY

    def __init__(self, n_envs: int, capacity: int, widths: tuple[int, int, int], lags: int) -> None:
        self.n_envs, self.length, self._lags = n_envs, max(capacity // n_envs, 1), lags
        self._widths = [*widths, 1, 1, 1]
        size, width = n_envs * self.length, sum(self._widths)
        what = f"A buffer of {size:,} rows of {4 * width:,} bytes"
        require_memory(4 * size * width, what, "Lower buffer_size.")
        self._rows = variable([size, width])
        self._written = variable(dtype=tf.int64)  # for each environment

    def named_state(self) -> Mapping[str, Any]:
        return {"rows": self._rows, "written": self._written}

    def count(self) -> tf.Tensor:
        """The steps that it holds."""
        return self._held() * self.n_envs

    def add(self, steps: StepRuns, first: tf.Tensor) -> None:
        """`steps.actions` are the steps' own alone."""
        flags = tf.stack([steps.terminated, steps.valid, first], -1)
        rows = tf.concat([steps.states, steps.actions, steps.outcomes, flags], -1)
        positions = self._written + tf.range(rows.shape[0], dtype=tf.int64)[:, None]
        places = self._places(tf.range(self.n_envs, dtype=tf.int64), positions)
        self._rows.scatter_nd_update(places[..., None], rows)
        self._written.assign_add(rows.shape[0])

    def latest(self, length: int) -> StepRuns:
        """The last steps of each environment."""
        envs = tf.range(self.n_envs, dtype=tf.int64)
        return self._read(envs, tf.fill([self.n_envs], self._held() - length), length)

    def sample(self, random: Random, count: int, length: int) -> StepRuns:
        """Runs from anywhere. They go on into the next episode, and after the newest step too."""
        envs, starts = (random.integers([count], n) for n in (self.n_envs, self._held()))
        return self._read(tf.cast(envs, tf.int64), tf.cast(starts, tf.int64), length)

    def _held(self) -> tf.Tensor:
        return tf.minimum(self._written, self.length)

    def _places(self, envs: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.cast(envs * self.length + positions % self.length, tf.int32)

    def _read(self, envs: tf.Tensor, starts: tf.Tensor, length: int) -> StepRuns:
        """`starts` count from the oldest step."""
        lags, held = self._lags, self._held()
        ages = (starts + tf.range(-lags, length, dtype=tf.int64)[:, None]) % tf.maximum(held, 1)
        rows = tf.gather(self._rows, self._places(envs, self._written - held + ages))
        states, actions, outcomes, terminated, valid, first = tf.split(rows, self._widths, -1)
        continues = (1.0 - first) * tf.cast(ages > 0, tf.float32)[..., None]
        taken, is_same_episode = [actions[lags:]], 1.0
        for start in reversed(range(lags)):
            is_same_episode *= continues[start + 1 : start + 1 + length]
            taken.append(is_same_episode * actions[start : start + length])
        flags = terminated[lags:, :, 0], valid[lags:, :, 0]
        return StepRuns(states[lags:], tf.concat(taken, -1), outcomes[lags:], *flags)
