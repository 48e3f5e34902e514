"""Networks for sets and graphs, whose weights suit any number of rows (Zaheer et al., 2017)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfagents_lite.networks.inputs import Input


class PerItem(NamedTuple):
    """A head's size, for an agent that picks from a set: so many outputs for each row."""

    units: int = 1


@keras.saving.register_keras_serializable("tfagents_lite")
class RowDense(keras.layers.Dense):
    """One dense layer for every row. As a single product, its gradient is many times cheaper."""

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        outputs = super().call(tf.reshape(inputs, [-1, inputs.shape[-1]]))
        return tf.reshape(outputs, [-1, inputs.shape[1], self.units])


@keras.saving.register_keras_serializable("tfagents_lite")
class OptionDense(keras.layers.Layer):
    """A head for a `Discrete` action whose options may name the rows of sets.

    Pooled features cannot tell one row from another. So to a dense layer's outputs for option j
    this adds a linear function of row j, and another of row j - 1, for an action whose option 0
    names no row. Both start at zero, and learning finds which of them, if any, the action means.
    """

    def __init__(self, options: int, units: int, gain: float, **settings: Any) -> None:
        super().__init__(**settings)
        self.options, self.units, self.gain = options, units, gain

    def build(self, features_shape: Any, rows_shape: Any) -> None:
        initializer = keras.initializers.Orthogonal(self.gain)
        self.kernel = self.add_weight((features_shape[-1], self.units), initializer, name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")
        shape = 2 * sum(x[-1] for x in rows_shape), self.units // self.options
        self.row_kernel = self.add_weight(shape, "zeros", name="row_kernel")

    def call(self, features: tf.Tensor, rows: list[tf.Tensor]) -> tf.Tensor:
        """Each of `rows` is `[N, capacity, width]`, and zero where there is no row."""
        named = []
        for x in rows:
            x = tf.pad(x, [[0, 0], [1, max(self.options - x.shape[1], 0)], [0, 0]])
            named += [x[:, 1 : self.options + 1], x[:, : self.options]]
        joined = tf.reshape(tf.concat(named, -1), [-1, self.row_kernel.shape[0]])
        scores = tf.reshape(tf.matmul(joined, self.row_kernel), [-1, self.units])
        return tf.matmul(features, self.kernel) + self.bias + scores

    def compute_output_shape(self, features_shape: Any, rows_shape: Any) -> tuple[int, ...]:
        return features_shape[0], self.units


@keras.saving.register_keras_serializable("tfagents_lite")
class Pool(keras.layers.Layer):
    """The mean and the maximum of the rows that are present, and the logarithm of their number."""

    def call(self, rows: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        count, present = tf.reduce_sum(present, 1, keepdims=True), present[..., None]
        mean = tf.reduce_sum(rows * present, 1) / tf.maximum(count, 1.0)
        most = tf.reduce_max(rows * present - 1e9 * (1.0 - present), 1) * tf.minimum(count, 1.0)
        return tf.concat([mean, most, tf.math.log(1.0 + count)], -1)

    def compute_output_shape(self, rows_shape: Any, present_shape: Any) -> tuple[int, ...]:
        return rows_shape[0], 2 * rows_shape[-1] + 1


@keras.saving.register_keras_serializable("tfagents_lite")
class Messages(keras.layers.Layer):
    """For each node, the sum and the mean of relu(sender + edge), along and against the edges.

    The two halves of the features of `nodes` and `edges` serve the two directions.
    """

    def call(self, nodes: tf.Tensor, edges: Any, links: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        size, half, batch = nodes.shape[1], nodes.shape[2] // 2, tf.shape(nodes)[0]
        # Row 2n of `halves` is what node n sends along its edges, and row 2n + 1 against them.
        halves = tf.reshape(nodes, [-1, half])
        ends = 2 * (tf.cast(links, tf.int32) + size * tf.range(batch)[:, None, None])
        senders = tf.reshape(ends + tf.range(2), [-1])
        receivers = tf.reshape(tf.concat([ends[..., 1:], ends[..., :1] + 1], -1), [-1])
        sent = tf.gather(halves, senders)
        sent = tf.nn.relu(sent if edges is None else sent + tf.reshape(edges, [-1, half]))
        weights = tf.reshape(tf.stack([present, present], -1), [-1, 1])
        counted = tf.concat([sent * weights, weights], -1)
        sums = tf.math.unsorted_segment_sum(counted, receivers, 2 * size * batch)
        sums, degrees = sums[:, :half], sums[:, half:]
        received = tf.concat([SUM_SCALE * sums, sums / tf.maximum(degrees, 1.0)], -1)
        return tf.reshape(received, [-1, size, 4 * half])

    def compute_output_shape(self, nodes_shape: Any, **others: Any) -> tuple[int, ...]:
        return *nodes_shape[:2], 2 * nodes_shape[2]


SUM_SCALE = 0.25  # brings the sum over a few neighbours to the size of their mean


def encode_sets(
    fields: Mapping[str, Input], inputs: Mapping[str, Any], others: list[Any], widths: Sequence[int]
) -> tuple[Any, dict[str, Any]]:
    """The context, and features for the rows of each set, after one round for each width.

    A round updates each row from itself, its neighbours and the context, which is every set pooled
    and the `others`.
    """
    rows = {key: inputs[key] for key, field in fields.items() if field.is_set}

    def context() -> Any:
        pooled = [Pool(dtype="float32")(x, inputs[f"{key}_present"]) for key, x in rows.items()]
        return keras.ops.concatenate([*pooled, *others], -1)

    for index, width in enumerate(widths):
        shared = context()
        for key, x in rows.items():
            seen = x
            if graph := fields[key].graph:
                seen = keras.ops.concatenate(
                    [x, _messages(x, graph, inputs, max(width // 4, 1))], -1
                )
            update = condition(seen, shared, width)
            rows[key] = x + update if index and x.shape[-1] == width else update
    return context(), rows


def condition(rows: Any, context: Any, width: int) -> Any:
    """A hidden layer on each row joined with the context, whose share is computed only once."""
    shared = _dense(keras.layers.Dense, width, 0.5, use_bias=False)(context)
    return keras.ops.relu(_dense(RowDense, width)(rows) + keras.ops.expand_dims(shared, 1))


def _messages(nodes: Any, graph: str, inputs: Mapping[str, Any], width: int) -> Any:
    edges = inputs.get(f"{graph}_edges")
    edges = None if edges is None else _dense(RowDense, 2 * width, use_bias=False)(edges)
    links, present = inputs[f"{graph}_links"], inputs[f"{graph}_edges_present"]
    return Messages(dtype="float32")(_dense(RowDense, 2 * width)(nodes), edges, links, present)


def _dense(kind: type, width: int, gain: float = math.sqrt(2), **options: Any) -> keras.Layer:
    initializer = keras.initializers.Orthogonal(gain)
    return kind(width, kernel_initializer=initializer, dtype="float32", **options)
