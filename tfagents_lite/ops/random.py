"""Random tensors that are the same eagerly, under XLA and in LiteRT."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.system import seeding


def _box_muller(radius: tf.Tensor, angle: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(-2.0 * tf.math.log(radius)) * tf.cos(2.0 * math.pi * angle)


class Random:
    """A source of independent draws of fixed shape. Every call gives new numbers."""

    def __init__(self, key: Any, counter: Any) -> None:
        key = tf.cast(key, tf.uint64) if tf.is_tensor(key) else np.uint64(key)
        self._origin = tf.cast(counter, tf.uint64) * seeding.COUNTER_STRIDE + key
        self._used = 0
        self._rows: np.ndarray | None = None

    def uniform(self, shape: Sequence[int], low: Any = 0.0, high: Any = 1.0) -> tf.Tensor:
        """Float32 values between `low` and `high`."""
        bits = tf.cast(self._bits(shape, seeding.UNIFORM_SHIFT), tf.float32)
        return low + (bits + 0.5) * seeding.UNIFORM_STEP * (high - low)

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        """Standard normal float32 values."""
        return _box_muller(self.uniform(shape), self.uniform(shape))

    def integers(self, shape: Sequence[int], high: Any) -> tf.Tensor:
        """Int32 values from 0 up to, but not including, `high`."""
        scaled = self._bits(shape, np.uint64(32)) * tf.cast(high, tf.uint64)
        return tf.cast(tf.bitwise.right_shift(scaled, np.uint64(32)), tf.int32)

    @contextlib.contextmanager
    def _in_groups(self, count: int, size: int) -> Iterator[None]:
        """For a while, a draw for `count` environments is the same in each `size` neighbours."""
        self._rows = np.arange(count) // size * size
        try:
            yield
        finally:
            self._rows = None

    def _bits(self, shape: Sequence[int], dropped: np.uint64) -> tf.Tensor:
        start, self._used = self._used, self._used + math.prod(shape)
        positions = np.arange(start, self._used, dtype=np.uint64) * seeding.POSITION_STRIDE
        grid, rows = positions.reshape(tuple(shape)), self._rows
        # With two axes of that length, either could be the environments'.
        if rows is not None and grid.shape[:1] == rows.shape and len(rows) not in grid.shape[1:]:
            grid = grid[rows]
        x = self._origin + grid
        x = seeding.scramble(x, tf.bitwise.bitwise_xor, tf.bitwise.right_shift)
        return tf.bitwise.right_shift(x, dropped)


class Noise:
    """Exploration noise for a batch: each call gives `[batch, size]` new numbers.

    Acting takes its randomness as an input, so that it can run outside TensorFlow.
    """

    def __init__(self, uniforms: tf.Tensor) -> None:
        self._uniforms = uniforms
        self.used = 0

    def uniform(self, size: int) -> tf.Tensor:
        """Values strictly between 0 and 1."""
        self.used += size
        return self._uniforms[:, self.used - size : self.used]

    def normal(self, size: int) -> tf.Tensor:
        """Standard normal values."""
        return _box_muller(self.uniform(size), self.uniform(size))

    def gumbel(self, size: int) -> tf.Tensor:
        """`argmax(logits + gumbel)` is a sample from `softmax(logits)`."""
        return -tf.math.log(-tf.math.log(self.uniform(size)))
