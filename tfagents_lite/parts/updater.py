"""From a loss to new weights: accumulation, clipping, the rate's schedule and the optimizer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.ops import natural
from tfagents_lite.optimizers import NaturalGradient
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
        optimizer.build(self._trained)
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
        norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(gradient)) for gradient in gradients]))
        if only_if is None:
            self._apply(gradients, norm, distance)
        else:
            tf.cond(only_if, lambda: self._apply(gradients, norm, distance), lambda: None)
        return norm

    def just_applied(self) -> Any:
        """False while gradients are only being accumulated."""
        return tf.equal(self.pending, 0) if self._accumulate > 1 else True

    def _values(self) -> list[tf.Variable]:
        return [weight.value for weight in self._trained]

    def _apply(self, gradients: list[tf.Tensor], norm: tf.Tensor, distance: Scalar | None) -> None:
        if limit := self._max_norm:
            norms = [tf.norm(g) if self._per_variable else norm for g in gradients]
            gradients = [
                g * (limit / tf.maximum(n, limit)) for g, n in zip(gradients, norms, strict=True)
            ]
        optimizer = self.optimizer
        if distance and isinstance(optimizer, NaturalGradient):
            product = natural.curvature_product(distance, self._values())
            gradients = natural.natural_direction(
                gradients,
                product,
                optimizer.damping,
                optimizer.solver_steps,
                optimizer.target_distance,
            )
        if self._rate:
            optimizer.learning_rate = self._rate()
        optimizer.apply(gradients, self._trained)
