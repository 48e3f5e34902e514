"""Several small networks that learn the same regression, each from its own samples."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.parts.state import Stateful

LEAST_NOISE = 0.01  # in standard deviations of the target
OUTLIER = 3.0  # an error of more times the usual one pulls no harder
DECAY, SPARSITY = 0.05, 0.5  # the penalties on weights, against the summed loss of all steps


class Forecast(NamedTuple):
    """Each member's, as `[members, N, ...]`."""

    means: tf.Tensor
    noise: tf.Tensor  # the mean absolute error to be expected
    end_logits: tf.Tensor


class Ensemble(Stateful):
    """Each member is an MLP beside a linear map. They are computed together, as batched products.

    The weights are no Keras model, so that they stay out of the average that makes the policy.
    """

    def __init__(
        self, members: int, inputs: int, hidden: Sequence[int], outputs: int, seed: int
    ) -> None:
        self.members, self._outputs = members, outputs
        random, widths = np.random.default_rng(seed), [inputs, *hidden, 2 * outputs + 1]

        def weight(rows: int, columns: int, gain: float) -> keras.Variable:
            values = random.normal(0, gain / rows**0.5, (members, rows, columns))
            return keras.Variable(values, dtype="float32")

        gains = [1.0] * len(hidden) + [0.1]
        shapes = zip(itertools.pairwise(widths), gains, strict=True)
        self._kernels = [weight(*shape, gain) for shape, gain in shapes]
        self._biases = [weight(1, width, 0.0) for width in widths[1:]]
        self._linear = weight(inputs, outputs, 0.0)
        self.weights = [*self._kernels, *self._biases, self._linear]

    def named_state(self) -> Mapping[str, Any]:
        return {"weights": self.weights}

    def __call__(self, inputs: tf.Tensor, training: bool = False) -> Forecast:
        """Of `[N, inputs]`, or of rows for each member. Only `training` reaches the weights."""

        def read(weight: keras.Variable) -> tf.Tensor:
            return weight.value if training else tf.stop_gradient(weight.value)

        x = inputs = tf.broadcast_to(inputs, [self.members, *inputs.shape[-2:]])
        for kernel, bias in zip(self._kernels[:-1], self._biases, strict=False):
            x = x @ read(kernel) + read(bias)
            x *= tf.sigmoid(x)
        x = x @ read(self._kernels[-1]) + read(self._biases[-1])
        means, noise, logits = tf.split(x, [self._outputs, self._outputs, 1], -1)
        means += inputs @ read(self._linear)
        return Forecast(means, tf.nn.softplus(noise) + LEAST_NOISE, logits[..., 0] - 3.0)

    def losses(
        self, inputs: tf.Tensor, targets: tf.Tensor, ended: tf.Tensor, weights: np.ndarray
    ) -> tf.Tensor:
        """For each member and row, given the `weights` of the targets' columns.

        An error is squared and divided by the noise there, so the means are unbiased, and what can
        be known exactly is not drowned by what cannot.
        """
        means, noise, logits = self(inputs, training=True)
        errors, usual = means - targets, tf.stop_gradient(noise)
        limit = OUTLIER * usual
        fit = OUTLIER * (tf.sqrt(tf.square(errors) + tf.square(limit)) - limit)
        size = usual * (tf.abs(tf.stop_gradient(errors)) / noise + tf.math.log(noise))
        ending = tf.nn.sigmoid_cross_entropy_with_logits(ended, logits)
        return tf.reduce_sum(weights * (fit + 0.3 * size), -1) + ending

    def penalty(self) -> tf.Tensor:
        """Small weights, and few paths: most fields depend on few others, and many on no action."""
        first, linear = self._kernels[0].value, self._linear.value
        squares = tf.add_n([tf.reduce_sum(tf.square(kernel.value)) for kernel in self._kernels])
        paths = tf.add_n([tf.reduce_sum(tf.sqrt(tf.square(w) + 1e-6)) for w in (first, linear)])
        return (DECAY * squares + SPARSITY * paths) / self.members
