"""The TensorFlow side of the encoding: leaves to blocks, blocks to inputs, codes to actions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.spaces.actions import ActionLeaf
from tfagents_lite.spaces.advice import CODES, IS_FREE
from tfagents_lite.spaces.declared import Position
from tfagents_lite.spaces.fields import Field
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.sets import Table

Observations = tuple[tf.Tensor, ...]
# Costs of whole amounts bend at whole numbers. A rounded amount keeps this share of its fraction,
# so that the gradient is the slope on its own side of the bend.
LEAN = 2.0**-10


def pack(
    codec: Codec,
    leaves: Sequence[tf.Tensor],
    mask: tf.Tensor | None,
    has_float64: bool = True,
    advice: tf.Tensor | None = None,
) -> Observations:
    """Blocks from one batch of values per field.

    A set takes, for each of its tables, one `[N, capacity, ...]` per field and then the counts.
    `has_float64` says whether the runtime can subtract in float64, which LiteRT cannot.
    """

    def stored(field: Field, leaf: tf.Tensor, dtype: str) -> tf.Tensor:
        leaf = tf.reshape(leaf, [-1, math.prod(field.shape)])
        if field.origin is not None:
            leaf = _less(leaf, field.origin, has_float64)
        return tf.cast(leaf, dtype)

    parts: list[list[tf.Tensor]] = [[] for _ in codec.blocks]
    given, tables = iter(leaves), []
    for field in codec.fields:
        if field.kind != "set":
            parts[field.block].append(stored(field, next(given), codec.blocks[field.block][1]))
        for table in getattr(field, "tables", ()):
            rows = tf.concat([stored(x, next(given), "float32") for x in table.fields], -1)
            tables.append(tf.cast(next(given), tf.float32)[:, None])
            tables.append(tf.reshape(rows, [-1, table.capacity * table.width]))
    parts[0] += [] if advice is None else [advice]
    parts[0] += tables if mask is None else [*tables, tf.cast(mask, tf.float32)]
    return tuple(tf.concat(part, -1) for part in parts)


def relay(codec: Codec, old: Codec, blocks: Sequence[Any], leading: Sequence[int]) -> list[Any]:
    """Variables that hold blocks in the layout of `old`, as variables in that of `codec`."""
    floats = blocks[0].numpy() if old.float_width else np.zeros((*leading, 0))
    moved = tf.Variable(codec.relay([floats], old)[0], trainable=False)
    return [moved, *blocks[bool(old.float_width) :]]


def mask(codec: Codec, floats: tf.Tensor) -> tf.Tensor | None:
    """As `Codec.legal`."""
    masks = floats[..., codec.mask_columns] if codec.mask_source else None
    if not any(codec.actions.picks):
        return masks
    exists = []
    for key, size in zip(codec.actions.picks, codec.actions.sizes, strict=True):
        count = _count(codec.tables[key], floats) if key else 0 * floats[..., :1] + size
        exists.append(_below(size, tf.maximum(count, 1.0)))
    return tf.concat(exists, -1) if masks is None else tf.concat(exists, -1) * masks


def advised(codec: Codec, floats: tf.Tensor) -> list[tf.Tensor]:
    """For each discrete choice, a flag for each option: 1 for the one that the baseline takes."""
    assert codec.advice
    codes = floats[..., codec.advice.columns][..., CODES]
    return [
        tf.cast(tf.equal(codes[..., i : i + 1], np.arange(size, dtype=np.float32)), tf.float32)
        for i, size in enumerate(codec.actions.sizes)
    ]


def permitted(codec: Codec, floats: tf.Tensor) -> tf.Tensor | None:
    """As `mask`, but at a step that must follow the baseline, only its options."""
    legal, choices = mask(codec, floats), len(codec.actions.mask_sizes)
    if not (codec.advice and choices):
        return legal
    is_free = floats[..., codec.advice.columns][..., IS_FREE]
    allowed = tf.maximum(tf.concat(advised(codec, floats)[:choices], -1), is_free)
    return allowed if legal is None else legal * allowed


def rows(codec: Codec, table: Table, floats: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A table's rows `[N * capacity, width]`, zero where absent, and flags `[N, capacity]`."""
    held = floats[:, table.columns.start + 1 : table.columns.stop]
    held = tf.reshape(held, [-1, table.capacity, table.width])
    present = _below(table.capacity, _count(table, floats))
    if table.is_padded and codec.mask_source and table.key in codec.actions.picks:
        start = sum(codec.actions.sizes[: codec.actions.picks.index(table.key)])
        is_legal = floats[:, codec.mask_columns][:, start : start + table.capacity] > 0
        present *= tf.cast(is_legal | (tf.reduce_max(tf.abs(held), -1) > 0), tf.float32)
    return tf.reshape(held * present[..., None], [-1, table.width]), present


def read(field: Field, stored: tf.Tensor) -> tf.Tensor:
    """A field's columns as the environment gave them, in float64 if they were centred."""
    if field.origin is not None:
        stored = tf.cast(stored, tf.float64 if field.is_centred else tf.float32) + field.origin
    return tf.reshape(stored, [-1, *field.shape])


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


def encode_leaf(leaf: ActionLeaf, actions: tf.Tensor) -> tf.Tensor:
    """The inverse of `decode_leaf`."""
    values = tf.cast(actions, tf.float32)
    if isinstance(leaf.space, Position):
        return values[:, :1] * float(leaf.space.nvec[1]) + values[:, 1:]
    if leaf.sizes:
        values -= _float32(leaf.low)
    else:
        values = (values - _float32(leaf.center)) / _float32(np.where(leaf.radius, leaf.radius, 1))
    return tf.reshape(values, [-1, leaf.low.size])


def decode_amount(leaf: ActionLeaf, amounts: tf.Tensor) -> tf.Tensor:
    """A bounded Box's actions as float32, from -1 to 1, with the gradient of the scaling alone."""
    values = tf.reshape(amounts[:, leaf.columns], [-1, *leaf.space.shape])
    values = values * _float32(leaf.radius) + _float32(leaf.center)
    taken = tf.minimum(tf.maximum(values, _float32(leaf.low)), _float32(leaf.high))
    if leaf.integral:
        taken = tf.round(taken) + LEAN * (taken - tf.round(taken))
    return tf.stop_gradient(taken) + (values - tf.stop_gradient(values))


def _count(table: Table, floats: tf.Tensor) -> tf.Tensor:
    return floats[..., table.columns.start : table.columns.start + 1]


def _below(size: int, count: tf.Tensor) -> tf.Tensor:
    return tf.cast(count > np.arange(size, dtype=np.float32), tf.float32)


def _less(values: tf.Tensor, origin: np.ndarray, has_float64: bool) -> tf.Tensor:
    """The difference from whole numbers, taken before anything is rounded."""
    if values.dtype.is_floating and values.dtype != tf.float64:
        return tf.cast(values, tf.float32) - _float32(origin)
    if values.dtype == tf.float64 and has_float64:
        return tf.cast(values - origin.astype(np.float64), tf.float32)
    whole = tf.cast(values, tf.int64)
    difference = tf.cast(whole - origin.astype(np.int64), tf.float32)
    if values.dtype != tf.float64:
        return difference
    # Between two whole numbers floats are evenly spaced, so their bits, read as integers, give
    # the fraction.
    rounded, below = tf.cast(values, tf.float32), tf.bitcast(tf.cast(whole, tf.float64), tf.int64)
    beyond = tf.cast(whole + tf.cast(tf.sign(rounded), tf.int64), tf.float64)
    part, step = (tf.cast(tf.bitcast(x, tf.int64) - below, tf.float32) for x in (values, beyond))
    exact = difference + tf.sign(rounded) * part / tf.maximum(step, 1.0)
    is_large = (tf.abs(rounded) >= 1) & (origin != 0) & (tf.abs(rounded) < 2.0**62)
    return tf.where(is_large, exact, rounded - _float32(origin))


def _float32(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)
