"""Reading and choosing among the Q values `[..., K]` of legal actions."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfagents_lite.ops.random import Noise


def take(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Each index's entry, along the first axis of `values` that `index` lacks."""
    # A product, because XLA differentiates that faster than a gather.
    axis = tf.convert_to_tensor(index).shape.rank
    chosen = tf.one_hot(index, values.shape[axis])
    return tf.reduce_sum(values * chosen[(..., *[None] * (values.shape.rank - axis - 1))], axis)


def only_legal(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    return values if mask is None else tf.where(mask > 0, values, -1e30)


def best(values: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """The index of the largest value that `mask` allows."""
    return tf.argmax(only_legal(values, mask), -1, tf.int32)


def softmax_gap(values: tf.Tensor, index: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
    """log Σ exp of the legal values, less the one at `index`: minus its log softmax."""
    return tf.reduce_logsumexp(only_legal(values, mask), -1) - take(values, index)


def epsilon_greedy(
    values: tf.Tensor, mask: tf.Tensor | None, epsilon: Any, noise: Noise
) -> tf.Tensor:
    """The best legal action or, with probability `epsilon`, any legal one."""
    explore = noise.uniform(1) < epsilon
    return best(tf.where(explore, noise.uniform(values.shape[-1]), values), mask)


def exploration_probabilities(
    values: tf.Tensor, mask: tf.Tensor | None, epsilon: Any, temperature: Any
) -> tf.Tensor:
    """(1 - ε)·softmax(Q / temperature) + ε / K over legal actions; greedy at temperature 0."""
    legal = tf.ones_like(values) if mask is None else mask
    soft = tf.nn.softmax(only_legal(values / tf.maximum(temperature, 1e-12), mask))
    chosen = tf.where(temperature > 0, soft, tf.one_hot(best(values, mask), values.shape[-1]))
    return (1.0 - epsilon) * chosen + epsilon * legal / tf.reduce_sum(legal, -1, keepdims=True)
