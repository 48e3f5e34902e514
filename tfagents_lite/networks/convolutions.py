"""Small convolutions as patches times a matrix, which XLA keeps fast inside a loop."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator

import keras
import tensorflow as tf

MAX_PIXELS = 32 * 32  # beyond this, copying the patches costs more than it saves


@contextlib.contextmanager
def as_products(layers: Iterable[keras.Layer]) -> Iterator[None]:
    """Within the block, plain `Conv2D` layers compute the same from the same weights, that way."""
    plain = {
        id(layer): layer
        for layer in layers
        if type(layer) is keras.layers.Conv2D
        and (layer.groups, layer.data_format) == (1, "channels_last")
        and "convolution_op" not in vars(layer)
    }
    try:
        for layer in plain.values():
            vars(layer)["convolution_op"] = functools.partial(_convolve, layer)
        yield
    finally:
        for layer in plain.values():
            del vars(layer)["convolution_op"]


def _convolve(layer: keras.layers.Conv2D, images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    windows, padding = [], [[0, 0]]
    axes = zip(
        images.shape[1:3], layer.kernel_size, layer.strides, layer.dilation_rate, strict=True
    )
    for side, size, stride, dilation in axes:
        reach = (size - 1) * dilation + 1
        count = -(-side // stride) if layer.padding == "same" else (side - reach) // stride + 1
        missing = max((count - 1) * stride + reach - side, 0)
        padding.append([missing // 2, missing - missing // 2])
        starts = range(0, reach, dilation)
        windows.append([slice(i, i + (count - 1) * stride + 1, stride) for i in starts])
    images = tf.pad(images, [*padding, [0, 0]])
    patches = tf.concat(
        [images[:, rows, columns] for rows, columns in itertools.product(*windows)], -1
    )
    matrix = tf.reshape(kernel, [patches.shape[-1], layer.filters])
    outputs = tf.matmul(tf.reshape(patches, [-1, patches.shape[-1]]), matrix)
    return tf.reshape(outputs, [-1, *patches.shape[1:3], layer.filters])
