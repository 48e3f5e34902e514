"""Convolutions as matrix products, which XLA keeps fast inside a loop."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

MAX_COPIED = 2**26  # values; a call that needs more is left to the native convolution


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
    """Strides become channels first, which leaves few and long pieces to copy."""
    windows, padding, cells, taps = [], [], [], []
    axes = zip(
        images.shape[1:3], layer.kernel_size, layer.strides, layer.dilation_rate, strict=True
    )
    for side, size, stride, dilation in axes:
        reach = (size - 1) * dilation + 1
        count = -(-side // stride) if layer.padding == "same" else (side - reach) // stride + 1
        before = max((count - 1) * stride + reach - side, 0) // 2
        taps.append(-(-size // stride))
        cells.append(count + (taps[-1] - 1) * dilation)
        padding.append([before, max(cells[-1] * stride - before - side, 0)])
        windows.append([slice(i * dilation, i * dilation + count) for i in range(taps[-1])])
    # Shifted copies are needed either of the inputs or of the products: take the fewer.
    channels = math.prod([*layer.strides, images.shape[-1]])
    patched = math.prod(window[0].stop for window in windows) * channels
    multiplied = math.prod(cells) * layer.filters
    if (images.shape[0] or 1) * math.prod(taps) * min(patched, multiplied) > MAX_COPIED:
        return keras.layers.Conv2D.convolution_op(layer, images, kernel)
    images = _in_cells(images, padding, cells, layer.strides)
    spare = [[0, -size % step] for size, step in zip(layer.kernel_size, layer.strides, strict=True)]
    kernel = _in_cells(tf.reshape(kernel, [1, *layer.kernel_size, -1]), spare, taps, layer.strides)
    kernel = tf.reshape(kernel, [-1, channels, layer.filters])
    shifts = [(slice(None), *window) for window in itertools.product(*windows)]
    if patched <= multiplied:
        return _times(_patches(images, shifts), tf.reshape(kernel, [-1, layer.filters]))
    products = _times(images, tf.reshape(tf.transpose(kernel, [1, 0, 2]), [channels, -1]))
    pairs = zip(tf.split(products, len(shifts), -1), shifts, strict=True)
    return functools.reduce(tf.add, (product[shift] for product, shift in pairs))


def _patches(images: tf.Tensor, shifts: Sequence[tuple[slice, ...]]) -> tf.Tensor:
    """The `images[shift]`, side by side. One lookup is three times as fast as joining them."""
    height, width, channels = images.shape[1:]
    numbers = np.arange(height * width).reshape(1, height, width)
    cells = np.stack([numbers[shift][0] for shift in shifts], -1)
    margins = [
        [[0, 0], [rows.start, height - rows.stop], [columns.start, width - columns.stop], [0, 0]]
        for _, rows, columns in shifts
    ]

    def gradient(upstream: tf.Tensor) -> tf.Tensor:  # a lookup's own would scatter, which is slow
        return tf.add_n([*map(tf.pad, tf.split(upstream, len(shifts), -1), margins)])

    @tf.custom_gradient
    def look_up(x: tf.Tensor) -> tuple[tf.Tensor, Any]:
        found = tf.gather(tf.reshape(x, [-1, height * width, channels]), cells.ravel(), axis=1)
        return tf.reshape(found, [-1, *cells.shape[:2], len(shifts) * channels]), gradient

    return look_up(images)


def _times(grid: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    rows = tf.matmul(tf.reshape(grid, [-1, grid.shape[-1]]), matrix)
    return tf.reshape(rows, [-1, *grid.shape[1:3], matrix.shape[-1]])


def _in_cells(x: tf.Tensor, padding: Any, cells: Sequence[int], size: Sequence[int]) -> tf.Tensor:
    """A padded `[N, height, width, C]` as `[N, *cells, rest]`, where each cell is of this size."""
    x = tf.pad(x, [[0, 0], *padding, [0, 0]])[:, : cells[0] * size[0], : cells[1] * size[1]]
    run = size[1] * x.shape[-1]
    x = tf.transpose(tf.reshape(x, [-1, cells[0], size[0], cells[1], run]), [0, 1, 3, 2, 4])
    return tf.reshape(x, [-1, *cells, size[0] * run])
