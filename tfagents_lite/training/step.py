"""One update from packed rows, undone if anything in it was not finite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.layout import INFO, METRICS, REPORT_SIZE, Layout
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import DivergenceError, SettingError
from tfagents_lite.parts.state import Kind, State


class TrainStep:
    def __init__(
        self, learn: Callable[[Rollout], dict[str, Any]], layout: Layout, state: Sequence[State]
    ) -> None:
        self._learn, self._layout = learn, layout
        self._guarded = [s.variable for s in state if s.kind is not Kind.REPLAY]
        self.metric_names: list[str] = []

    def __call__(self, rows: Sequence[tf.Tensor], allowed: Any = True) -> tf.Tensor:
        starts = [variable.read_value() for variable in self._guarded]
        rollout = self._unpack(rows)
        metrics = self._learn(rollout)
        self.metric_names = list(metrics)
        values = [tf.cast(value, tf.float32) for value in metrics.values()]
        if len(values) > REPORT_SIZE - METRICS or any(v.shape.rank != 0 for v in values):
            raise SettingError(
                f"learn must return a dict of at most {REPORT_SIZE - METRICS} scalars."
            )
        watched = list(values)
        if "gradient_norm" not in metrics:
            watched += [tf.reduce_sum(v) for v in self._guarded if v.dtype == tf.float32]
        kept = tf.reduce_all(tf.math.is_finite(tf.stack(watched))) & allowed
        # XLA fuses these selects into the updates themselves; a tf.cond would copy everything.
        for variable, start in zip(self._guarded, starts, strict=True):
            variable.assign(tf.where(kept, variable, start))
        report = tf.stack([tf.cast(kept, tf.float32), _checksum(rollout), *values])
        return tf.pad(report, [[0, REPORT_SIZE - report.shape[0]]])

    def divergence(self, report: np.ndarray, steps: int) -> DivergenceError:
        values = zip(self.metric_names, report[METRICS:], strict=False)
        culprits = ", ".join(name for name, value in values if not np.isfinite(value))
        return DivergenceError(
            f"Not finite after step {steps:,}: {culprits or 'the weights'}. That update was not "
            "applied. Likely causes: a learning_rate that is too high; very large rewards or "
            "observations (see normalize_rewards and normalize_observations); a network that "
            "takes the log of, or divides by, zero."
        )

    def _unpack(self, rows: Sequence[tf.Tensor]) -> Rollout:
        layout = self._layout
        outcome = tf.unstack(rows[0][..., layout.outcome][..., :INFO], axis=-1)
        rewards, terminated, truncated, valid, first = outcome
        return Rollout(
            observations=layout.observations(rows),
            actions=rows[0][..., layout.action],
            rewards=rewards,
            next_observations=layout.observations(rows, following=True),
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            first=first,
            raw_rewards=rewards,
            state=rows[0][0, :, layout.state],
        )


def _checksum(rollout: Rollout) -> tf.Tensor:
    """Lets the host notice observations that never change, without fetching them."""
    blocks = [tf.cast(block[:, 0], tf.float32) for block in rollout.observations]
    sums = tf.add_n(
        [tf.reduce_sum(b * np.linspace(1, 2, b.shape[-1], dtype="f4"), -1) for b in blocks]
    )
    # Infinity says that they change within this rollout, as a cycle's sum need not.
    return tf.where(tf.reduce_any(tf.not_equal(sums, sums[0])), np.inf, sums[0])
