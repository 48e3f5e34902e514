"""An agent's weights as values: one flat vector, and calls that compute with given ones."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.parts.state import find_state
from tfagents_lite.parts.values import ValueScale
from tfagents_lite.programs.compiling import Call, Compiler
from tfagents_lite.training.acting.choosing import Values, size_of
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.holdings import models_of


class ModelWeights:
    """All models' weights, with the statistics that they were trained under, as one vector.

    Its order is part of the saved file's format.
    """

    def __init__(self, agent: Algorithm, compiler: Compiler) -> None:
        self._context, self._compiler = agent.part_context, compiler
        scales = [part for part in self._context.parts if isinstance(part, ValueScale)]
        held = {**models_of(agent), "encoder": self._context.encoder, "scales": scales}
        states = (state for state in find_state(held) if state.variable.dtype.is_floating)
        self.variables = [x.keras_variable for x in states if x.keras_variable is not None]
        is_double = any(variable.dtype == "float64" for variable in self.variables)
        self.dtype = np.dtype(np.float64 if is_double else np.float32)
        self.size = sum(map(size_of, self.variables))
        ends = zip(self.variables, np.cumsum([*map(size_of, self.variables)]), strict=True)
        # Where a baseline's trust region lies, if there is one.
        self.radius = [int(end) - 1 for w, end in ends if w is self._context.encoder.radius]

    def read(self, with_ema: bool = False) -> np.ndarray:
        """`with_ema` puts the averages of an optimizer with `use_ema` in their weights' place."""
        has_ema = with_ema and any(updater.averages() for updater in self._context.updaters)
        return (self._read_ema if has_ema else self._read)()[0].numpy()

    def values(self, vector: np.ndarray) -> Values:
        parts = np.split(vector, np.cumsum([*map(size_of, self.variables)], dtype=int))
        pairs = zip(self.variables, parts, strict=False)
        return [(w, part.reshape(w.shape).astype(w.dtype, copy=False)) for w, part in pairs]

    def assign(self, vector: np.ndarray) -> None:
        for variable, value in self.values(vector):
            variable.assign(value)

    @functools.cached_property
    def _read(self) -> Call:
        return self._reader("weights", self.variables)

    @functools.cached_property
    def _read_ema(self) -> Call:
        ema = {id(w): average for u in self._context.updaters for w, average in u.averages()}
        return self._reader("ema", [ema.get(id(weight), weight) for weight in self.variables])

    def _reader(self, name: str, variables: Sequence[keras.Variable]) -> Call:
        def read() -> list[tf.Tensor]:
            rows = [tf.cast(tf.reshape(v.value, [-1]), self.dtype) for v in variables]
            return [tf.concat([tf.zeros([0], self.dtype), *rows], 0)]

        return self._compiler.compile(name, read, [], xla=False)


class HeldCall:
    """A compiled function that takes the values of these `variables` as arguments."""

    def __init__(
        self,
        compiler: Compiler,
        name: Hashable,
        function: Call,
        specs: Sequence[tf.TensorSpec],
        variables: Sequence[keras.Variable],
        xla: bool,
        notes: list[Any] | None = None,
    ) -> None:
        def held(*inputs: tf.Tensor) -> Sequence[tf.Tensor]:
            with keras.StatelessScope([*zip(variables, inputs[len(specs) :], strict=True)]):
                return function(*inputs[: len(specs)])

        weights = [tf.TensorSpec(variable.shape, variable.dtype) for variable in variables]
        self._call = compiler.compile(name, held, [*specs, *weights], xla, notes)
        self._device = compiler.device

    def holding(self, values: Values) -> Call:
        """The function under these values, which come in the order of the variables."""
        with tf.device(self._device):
            tensors = [tf.constant(value) for _, value in values]
        return lambda *arrays: self._call(*arrays, *tensors)
