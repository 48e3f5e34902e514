"""The TensorFlow side of the encoding: leaves to blocks, blocks to inputs, codes to actions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.spaces.actions import ActionLeaf
from tfagents_lite.spaces.declared import Position
from tfagents_lite.spaces.observations import Codec, Field

Observations = tuple[tf.Tensor, ...]


def pack(codec: Codec, leaves: Sequence[tf.Tensor], mask: tf.Tensor | None) -> Observations:
    """Blocks from one batch of values per field."""
    parts: list[list[tf.Tensor]] = [[] for _ in codec.blocks]
    for field, leaf in zip(codec.fields, leaves, strict=True):
        leaf = tf.reshape(leaf, [-1, math.prod(field.shape)])
        if field.kind == "discrete" and field.low.any():
            leaf = leaf if leaf.dtype.is_floating else tf.cast(leaf, tf.int64)
            leaf -= tf.constant(field.low.ravel(), leaf.dtype)
        parts[field.block].append(tf.cast(leaf, codec.blocks[field.block][1]))
    if mask is not None:
        parts[0].append(tf.cast(mask, tf.float32))
    return tuple(tf.concat(part, -1) for part in parts)


def one_hot(values: tf.Tensor, counts: np.ndarray) -> tf.Tensor:
    """Columns of indices, with these numbers of options, as flags side by side."""
    column = np.repeat(np.arange(len(counts)), counts)
    option = np.concatenate([np.arange(count, dtype=np.float32) for count in counts])
    spread = values if len(counts) == 1 else tf.gather(values, column, axis=1)
    return tf.cast(tf.equal(spread, option), tf.float32)


def encode_field(field: Field, values: tf.Tensor) -> tf.Tensor:
    """The columns `[N, size]` of a field that is not discrete, as a network sees them."""
    values = tf.cast(values, tf.float32)
    if field.kind in ("scaled", "image"):
        values /= max(float(field.high.max()), 1.0)
    values = tf.reshape(values, [-1, *(field.shape or (1,))])
    if field.channel_axes is None:
        return values
    sides = [axis for axis in range(len(field.shape)) if axis not in field.channel_axes]
    values = tf.transpose(values, [0, *(axis + 1 for axis in (*sides, *field.channel_axes))])
    channels = math.prod(field.shape[axis] for axis in field.channel_axes)
    return tf.reshape(values, [-1, *(field.shape[axis] for axis in sides), channels])


def decode_leaf(leaf: ActionLeaf, codes: tf.Tensor) -> tf.Tensor:
    """A leaf's actions in the environment's units, as int32 or float32."""
    values = codes[:, leaf.columns]
    if isinstance(leaf.space, Position):
        cells, width = tf.cast(values, tf.int32), int(leaf.space.nvec[1])
        return tf.concat([cells // width, cells % width], -1)
    values = tf.reshape(values, [-1, *leaf.space.shape])
    if leaf.sizes:
        return tf.cast(values, tf.int32) + leaf.low.astype(np.int32)
    limit = 2.0**31 - 128 if leaf.integral else float(np.finfo(np.float32).max)
    low, high = (_float32(np.clip(b.astype(float), -limit, limit)) for b in (leaf.low, leaf.high))
    values = values * _float32(leaf.radius) + _float32(leaf.center)
    values = tf.minimum(tf.maximum(values, low), high)
    return tf.cast(tf.round(values), tf.int32) if leaf.integral else values


def _float32(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)
