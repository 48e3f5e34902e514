"""Reshaping between batches, lists of tensors and flat vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def leading(tensor: tf.Tensor) -> list[int]:
    """All but the last dimension, with -1 for a batch size that is not known."""
    return [-1 if size is None else size for size in tensor.shape[:-1]]


def unflatten_last(tensor: tf.Tensor, *shape: int) -> tf.Tensor:
    return tf.reshape(tensor, [*leading(tensor), *shape])


def to_rows(tensor: tf.Tensor) -> tf.Tensor:
    """`[..., width]` as `[rows, width]`."""
    return tf.reshape(tensor, [math.prod(leading(tensor)), tensor.shape[-1]])


def flatten(tensors: Sequence[Any]) -> tf.Tensor:
    """Tensors or variables as one float32 vector."""
    return tf.concat([tf.reshape(tf.cast(t, tf.float32), [-1]) for t in tensors] or [[]], 0)


def unflatten(vector: tf.Tensor, like: Sequence[Any]) -> list[tf.Tensor]:
    """The inverse of `flatten`."""
    parts = tf.split(vector, [math.prod(t.shape) for t in like]) if like else []
    return [tf.cast(tf.reshape(p, t.shape), t.dtype) for p, t in zip(parts, like, strict=True)]
