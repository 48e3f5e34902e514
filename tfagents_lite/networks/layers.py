"""What Keras layers hold beside their weights: what is frozen, and what they derive from them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import keras

from tfagents_lite.programs.internals import layers_of


def trainable_flags(model: keras.Layer) -> list[list[bool]]:
    """Of each layer, and of each weight."""
    return [[bool(x.trainable) for x in group] for group in (layers_of(model), model.weights)]


def set_trainable_flags(model: keras.Layer, flags: Any) -> None:
    for group, values in zip((layers_of(model), model.weights), flags, strict=True):
        # Another version of Keras may nest its layers otherwise.
        for member, value in zip(group, values, strict=True) if len(group) == len(values) else ():
            member.trainable = bool(value)


def finalize(layers: Iterable[keras.Layer]) -> None:
    """After new weights: `Normalization` computes with constants that it derives from them."""
    for layer in layers:
        if layer.weights and hasattr(layer, "finalize_state"):
            layer.finalize_state()


def copy_state(source: keras.Layer, copy: keras.Layer, weights: Any = None) -> None:
    """`weights` take the place of the source's own."""
    copy.set_weights(source.get_weights() if weights is None else weights)
    set_trainable_flags(copy, trainable_flags(source))
    finalize(layers_of(copy))


def clone(model: keras.Layer) -> keras.Layer:
    """The same layers with new weights."""
    if isinstance(model, keras.Sequential | keras.Function):
        return keras.models.clone_model(model, recursive=True)
    return type(model).from_config(model.get_config())
