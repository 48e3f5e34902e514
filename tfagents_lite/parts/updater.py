"""From a loss to new weights: accumulation, clipping, the rate's schedule and the optimizer."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.ops import natural
from tfagents_lite.ops.shapes import flatten, unflatten
from tfagents_lite.optimizers import NaturalGradient, is_elementwise
from tfagents_lite.parts.state import Part, variable

Scalar = Callable[[], tf.Tensor]


class Updater(Part):
    """Trains one group of variables with one optimizer."""

    def __init__(
        self,
        variables: Sequence[keras.Variable],
        optimizer: keras.optimizers.Optimizer,
        rate: Scalar | None,
        max_norm: float | None,
        per_variable: bool = False,
        accumulate: int = 1,
        watch: Callable[[list[tf.Tensor]], None] | None = None,
    ) -> None:
        self.optimizer = optimizer
        self._trained = list(variables)
        self._rate, self._max_norm, self._per_variable = rate, max_norm, per_variable
        self._accumulate, self._watch = accumulate, watch
        # A call into XLA pays for each variable, so where it makes no difference the optimizer
        # sees a single one: the change to all weights, as a vector.
        self._change = None
        if is_elementwise(optimizer) and all(_is_plain(weight) for weight in self._trained):
            zeros = np.zeros(sum(math.prod(weight.shape) for weight in self._trained), np.float32)
            self._change = _Scratch(keras.Variable(zeros, name="change"))
        optimizer.build([self._change.vector] if self._change else self._trained)
        if accumulate > 1:
            self.sums = [variable(v.shape) for v in variables]
            self.pending = variable(dtype=tf.int64)

    def minimize(
        self,
        tape: tf.GradientTape,
        loss: tf.Tensor,
        *,
        distance: Scalar | None = None,
        only_if: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Take one step, and return the gradient's norm before clipping."""
        if loss.shape.rank != 0:
            raise ValueError(f"The loss must be a scalar, not of shape {loss.shape}.")
        with tape:
            for weight in self._trained:
                loss += weight.regularizer(weight.value) if weight.regularizer else 0.0
        found = tape.gradient(
            loss, self._values(), unconnected_gradients=tf.UnconnectedGradients.ZERO
        )
        gradients = [tf.convert_to_tensor(gradient) for gradient in found]
        if self._accumulate > 1:
            gradients = [total + new for total, new in zip(self.sums, gradients, strict=True)]
            self.pending.assign((self.pending + 1) % self._accumulate)
            only_if = self.just_applied()
            for total, gradient in zip(self.sums, gradients, strict=True):
                total.assign(tf.where(only_if, 0.0, gradient))
        if self._watch:
            self._watch(gradients)
        gradient = flatten(gradients)
        norm = tf.sqrt(tf.reduce_sum(tf.square(gradient)))
        if only_if is None:
            self._apply(gradient, norm, distance)
        else:
            tf.cond(only_if, lambda: self._apply(gradient, norm, distance), lambda: None)
        return norm

    def just_applied(self) -> Any:
        """False while gradients are only being accumulated."""
        return tf.equal(self.pending, 0) if self._accumulate > 1 else True

    def _values(self) -> list[tf.Variable]:
        return [weight.value for weight in self._trained]

    def _apply(self, gradient: tf.Tensor, norm: tf.Tensor, distance: Scalar | None) -> None:
        optimizer, limit = self.optimizer, self._max_norm
        if limit and self._per_variable:
            parts = unflatten(gradient, self._trained)
            gradient = flatten([g * (limit / tf.maximum(tf.norm(g), limit)) for g in parts])
        elif limit:
            gradient *= limit / tf.maximum(norm, limit)
        if distance and isinstance(optimizer, NaturalGradient):
            (gradient,) = natural.natural_direction(
                [gradient],
                natural.curvature_product(distance, self._values()),
                optimizer.damping,
                optimizer.solver_steps,
                optimizer.target_distance,
            )
        if self._rate:
            optimizer.learning_rate = self._rate()
        if not self._change:
            optimizer.apply(unflatten(gradient, self._trained), self._trained)
            return
        vector = self._change.vector
        vector.assign(tf.zeros_like(gradient))
        optimizer.apply([gradient], [vector])
        for weight, change in zip(
            self._trained, unflatten(vector.value, self._trained), strict=True
        ):
            weight.assign_add(change)


@dataclasses.dataclass
class _Scratch:
    """Holds a variable that is no state, out of sight of saving."""

    vector: keras.Variable


def _is_plain(weight: keras.Variable) -> bool:
    return weight.dtype == "float32" and not weight.constraint
