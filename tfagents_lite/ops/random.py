"""Random tensors that are the same eagerly, under XLA and in LiteRT."""

from __future__ import annotations

import math
from collections.abc import Sequence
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

    def _bits(self, shape: Sequence[int], dropped: np.uint64) -> tf.Tensor:
        start, self._used = self._used, self._used + math.prod(shape)
        positions = np.arange(start, self._used, dtype=np.uint64) * seeding.POSITION_STRIDE
        x = self._origin + positions.reshape(tuple(shape))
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
