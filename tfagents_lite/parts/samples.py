"""Recent values of tensors inside the train step, for histograms."""

from __future__ import annotations

import math

import tensorflow as tf

SIZE = 1024


class Samples:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self.latest: dict[str, tf.Variable] = {}

    def record(self, name: str, values: tf.Tensor) -> None:
        if not self._enabled:
            return
        spread = tf.reshape(values, [-1])[:: math.ceil(math.prod(values.shape) / SIZE)]
        if name not in self.latest:
            with tf.init_scope():
                self.latest[name] = tf.Variable(tf.zeros(spread.shape), trainable=False)
        self.latest[name].assign(spread)
