"""TensorBoard events, written with TensorBoard's own classes: `tf.summary` costs 1 ms a scalar."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import import_extra

EPISODE_PERIOD = 1000
Columns = Mapping[str, np.ndarray]


class EventLog:
    def __init__(self, directory: Path) -> None:
        self._event = import_extra("tensorboard.compat.proto.event_pb2", "tensorboard").Event
        writers = import_extra("tensorboard.summary.writer.event_file_writer", "tensorboard")
        self._writer = writers.EventFileWriter(str(directory), max_queue_size=10_000)
        self.flush, self.close = self._writer.flush, self._writer.close

    def add_scalars(self, tables: Mapping[str, Columns]) -> None:
        groups = {
            "episode": _thin(tables["episodes"]),
            "train": tables["metrics"],
            "evaluation": tables["evaluations"],
            "logged": tables["logged"],
        }
        for group, columns in groups.items():
            for row, steps in enumerate(columns.get("steps", ())):
                event = self._event(wall_time=time.time(), step=int(steps))
                for name, values in columns.items():
                    if name != "steps" and not math.isnan(values[row]):
                        event.summary.value.add(tag=f"{group}/{name}", simple_value=values[row])
                self._writer.add_event(event)

    def add_histograms(self, samples: Columns, steps: int) -> None:
        event = self._event(wall_time=time.time(), step=steps)
        for name, sample in samples.items():
            summary = tf.raw_ops.HistogramSummary(tag=name, values=sample[np.isfinite(sample)])
            event.summary.MergeFromString(summary.numpy())
        self._writer.add_event(event)


def _thin(episodes: Columns) -> dict[str, Any]:
    """Means per period, placed at the period's last episode. The CSV has every episode."""
    steps = episodes.get("steps", np.empty(0))
    if not len(steps):
        return {}
    starts = np.flatnonzero(np.diff(steps // EPISODE_PERIOD, prepend=-1))
    means = {}
    for name, values in episodes.items():
        counts = np.add.reduceat(~np.isnan(values), starts)
        sums = np.add.reduceat(np.nan_to_num(values), starts)
        means[name] = sums / np.where(counts, counts, math.nan)
    return {**means, "steps": np.maximum.reduceat(steps, starts)}
