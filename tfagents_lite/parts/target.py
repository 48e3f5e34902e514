"""A slowly moving copy of a model's weights."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.parts.state import Part


class TargetNetwork(Part):
    """Runs the model itself on its own copy of the weights, so any model works, clonable or not.

    Every `every` updates the copy moves a fraction `tau` of the way to the model. That includes
    non-trainable weights, such as BatchNormalization's statistics.
    """

    def __init__(self, model: keras.Model, tau: float, every: int) -> None:
        self._call = model.__call__
        self._sources = [weight for weight in model.weights if "float" in weight.dtype]
        self.weights = [tf.Variable(weight.value, trainable=False) for weight in self._sources]
        self._tau, self._every = tau, every

    def __call__(self, inputs: Any, training: bool = False) -> Any:
        copies = [copy.read_value() for copy in self.weights]
        with keras.StatelessScope(list(zip(self._sources, copies, strict=True))):
            return self._call(inputs, training=False)

    def copy_of(self, weight: keras.Variable) -> tf.Variable:
        return next(c for s, c in zip(self._sources, self.weights, strict=True) if s is weight)

    def follow(self, updates: tf.Tensor, just_updated: Any = True) -> None:
        """Call after each gradient step, with the number of updates applied so far."""
        due = tf.equal(updates % self._every, 0) & just_updated
        tau = (
            self._tau
            if self._every == 1 and just_updated is True
            else tf.where(due, self._tau, 0.0)
        )
        for source, copy in zip(self._sources, self.weights, strict=True):
            copy.assign(tau * source.value + (1.0 - tau) * copy)
