"""Stacked recurrent cells with a learned initial state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

CELLS = {"gru": keras.layers.GRUCell, "lstm": keras.layers.LSTMCell}
LONGEST_FIRST_MEMORY = 50  # steps


class Cells(keras.layers.Layer):
    """Its state is one row per environment: a flag that the episode has begun, then the cells'.

    An all-zero row therefore means "start from the learned state". Callers reset by zeroing,
    and never hold a copy of the learned state that could go stale or overwrite it.
    """

    def __init__(self, kind: str, widths: Sequence[int], unrolled: bool, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.cells = [CELLS[kind](width, dtype="float32") for width in widths]
        self._per_cell = 2 if kind == "lstm" else 1
        self._sizes = tuple(width for width in widths for _ in range(self._per_cell))
        self._unrolled = unrolled
        self.state_size = 1 + sum(self._sizes)

    def build(self, features_shape: Sequence[int | None]) -> None:
        self.initial = self.add_weight((self.state_size - 1,), "zeros", name="initial")
        for cell in self.cells:
            cell.build(features_shape)
            _spread_time_scales(cell)
            features_shape = (None, cell.units)

    def call(
        self, features: tf.Tensor, state: tf.Tensor, ends: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Outputs, and each step's state before any reset.

        With `ends` `[T, B]`, `features` holds T·B rows in time-major order; without, one step.
        """
        if ends is None:
            return self._step(features, state)
        length, batch = ends.shape
        features = tf.reshape(features, [length, batch, -1])
        # Row t says whether the state that enters step t is kept.
        kept = tf.concat([tf.ones([1, batch]), 1.0 - ends[:-1]], 0)[..., None]

        def advance(last: tuple[tf.Tensor, ...], now: tuple[tf.Tensor, ...]) -> Any:
            return self._step(now[0], last[1] * now[1])

        last = (tf.zeros([batch, self.cells[-1].units]), state)
        if self._unrolled:
            steps = [last := advance(last, (features[t], kept[t])) for t in range(length)]
            outputs, states = map(tf.stack, zip(*steps, strict=True))
        else:
            outputs, states = tf.scan(advance, (features, kept), last)
        return tf.reshape(outputs, [length * batch, -1]), tf.reshape(states, [length * batch, -1])

    def _step(self, x: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        begun = state[:, :1]
        parts = tf.split(begun * state[:, 1:] + (1.0 - begun) * self.initial, self._sizes, -1)
        updated = [tf.ones_like(begun)]
        for index, cell in enumerate(self.cells):
            x, own = cell(x, parts[index * self._per_cell : (index + 1) * self._per_cell])
            updated += own
        return x, tf.concat(updated, -1)


def _spread_time_scales(cell: keras.layers.Layer) -> None:
    """Start the units' gates at memories of 2 to 50 steps (Tallec and Ollivier, 2018).

    With Keras's biases a GRU halves its state at every step, and a cue is gone before any
    gradient can ask for it.
    """
    keep = np.linspace(0.0, np.log(LONGEST_FIRST_MEMORY - 1), cell.units)
    bias = cell.bias.numpy()
    gates = bias.reshape(-1, cell.units)
    if isinstance(cell, keras.layers.LSTMCell):
        gates[0], gates[1] = -keep, keep  # input and forget
    else:
        gates[0] = keep  # update
    cell.bias.assign(bias)
