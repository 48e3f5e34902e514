"""Prioritised sampling (Schaul et al., 2016) from a sum tree."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.ops.choices import take
from tfagents_lite.parts.state import Kind, Stateful, variable

# Wide nodes suit vector hardware: a million rows are four levels deep.
FAN_OUT = 32
_RUNNING_SUM = np.triu(np.ones((FAN_OUT, FAN_OUT), np.float32))


class Priorities(Stateful):
    """Each level is `[nodes, FAN_OUT]`. Level 0 holds the priorities, the others sums of rows."""

    kind = Kind.REPLAY

    def __init__(self, rows: int) -> None:
        self._last_row = rows - 1
        self.levels: list[tf.Variable] = []
        while rows > 1 or not self.levels:
            rows = math.ceil(rows / FAN_OUT)
            self.levels.append(variable([rows, FAN_OUT]))
        self.highest = variable(value=1)

    def named_state(self) -> Mapping[str, Any]:
        return {"levels": self.levels, "highest": self.highest}

    def set(self, rows: tf.Tensor, priorities: tf.Tensor) -> None:
        index, values = tf.reshape(rows, [-1]), tf.reshape(priorities, [-1])
        values = tf.where(tf.math.is_finite(values), values, self.highest)
        self.highest.assign(tf.maximum(self.highest, tf.reduce_max(values)))
        for level in self.levels:
            node = index // FAN_OUT
            level.scatter_nd_update(tf.stack([node, index % FAN_OUT], -1), values)
            # Summing the children afresh lets no rounding error build up.
            index, values = node, tf.reduce_sum(tf.gather(level, node), -1)

    def sample(self, random: ops.Random, size: int, beta: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows drawn in proportion to priority, with weights (N·P)^-β over the batch's largest."""
        index = tf.zeros([size], tf.int32)
        for level in reversed(self.levels):
            children = tf.gather(level, tf.minimum(index, level.shape[0] - 1))
            running = tf.matmul(children, _RUNNING_SUM)
            passed = running < random.uniform([size, 1]) * running[:, -1:]
            child = tf.reduce_sum(tf.cast(passed, tf.int32), -1)
            index = index * FAN_OUT + child
        priority = tf.maximum(take(children, child), 1e-30)
        return tf.minimum(index, self._last_row), (tf.reduce_min(priority) / priority) ** beta
