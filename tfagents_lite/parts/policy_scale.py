"""A2C's adaptive step size."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.parts.state import Part, variable


class PolicyScale(Part):
    """A factor κ on the policy's step that keeps the KL between updates near a target.

    κ scales the step itself. On the loss it would do almost nothing, because Adam and RMSProp
    divide the gradient by its own size.
    """

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        self.scale = variable(value=1)
        self._scaled = list(variables)

    def named_state(self) -> Mapping[str, Any]:
        return {"scale": self.scale}

    @contextlib.contextmanager
    def scaling(self) -> Iterator[None]:
        """Multiplies by κ whatever change the block makes to the policy's variables."""
        starts = [(w, w.value.read_value()) for w in self._scaled if w.trainable]
        yield
        for weight, start in starts:
            weight.assign(start + self.scale * (weight.value - start))

    def adapt(self, kl: tf.Tensor, target: Any, just_updated: Any = True) -> None:
        """Shrink κ by a third above twice the target, and grow it by half below half of it."""
        factor = tf.where(kl > 2 * target, 1 / 1.5, tf.where(kl < target / 2, 1.5, 1.0))
        self.scale.assign(
            tf.clip_by_value(self.scale * tf.where(just_updated, factor, 1.0), 1e-8, 100)
        )
