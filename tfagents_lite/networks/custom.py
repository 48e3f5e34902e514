"""A user's Keras model, or the function that builds it, as the trunk of an agent."""

from __future__ import annotations

import inspect
import warnings
import weakref
from typing import Any

import keras

from tfagents_lite.errors import SettingError, TrainingWarning, first_line
from tfagents_lite.settings.checks import Wanted

_HEAD_ACTIVATIONS = ("linear", "sigmoid", "tanh")
_given_to_agents: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def check(value: Any) -> Any:
    """The check of the `network` setting."""
    if value is not None and (not callable(value) or type(value).__module__.startswith("tf_keras")):
        raise Wanted("a Keras 3 model, a function that builds one, or None for a default")
    return value


class CustomNetwork:
    """Gives the model itself for the first trunk, and copies of it for any further ones."""

    def __init__(self, source: Any, head_widths: set[int]) -> None:
        self._source, self._head_widths = source, head_widths
        self._models: list[keras.Layer] = []

    @property
    def model(self) -> keras.Layer:
        return self._models[0]

    def apply(self, inputs: Any) -> Any:
        shapes = (
            {key: tuple(x.shape[1:]) for key, x in inputs.items()}
            if isinstance(inputs, dict)
            else tuple(inputs.shape[1:])
        )
        model = self._source if isinstance(self._source, keras.Layer) else self._build(shapes)
        is_repeat = any(model is earlier for earlier in self._models)
        model = _clone(model) if is_repeat else model
        if self._models:
            # SAC's critics are one Keras model, whose parts must differ in name.
            model.name = f"{model.name}_copy_{len(self._models)}"
        try:
            features = model(inputs)
        except Exception as error:
            raise SettingError(
                f"network cannot take this environment's encoded observations, of shape {shapes} "
                f"after the batch axis: {first_line(error)}"
            ) from error
        if not isinstance(features, keras.KerasTensor):
            raise SettingError("network must return one tensor of features; the agent adds heads.")
        if is_repeat:
            model.set_weights(self.model.get_weights())
        if not self._models:
            self._warn_of_head(model, features.shape[-1])
            _warn_of_sharing(model)
        self._models.append(model)
        return features

    def _build(self, shapes: Any) -> keras.Layer:
        arguments = [shapes] if _needs_argument(self._source) else []
        try:
            model = self._source(*arguments)
        except Exception as error:
            raise SettingError(
                f"network({', '.join(map(str, arguments))}) must return a Keras model, and raised "
                f"{type(error).__name__}: {first_line(error)}"
            ) from error
        if not isinstance(model, keras.Layer):
            raise SettingError(f"network returned a {type(model).__name__}, not a Keras model.")
        return model

    def _warn_of_head(self, model: keras.Layer, width: int) -> None:
        last = model
        while getattr(last, "layers", None):
            last = last.layers[-1]
        activation = getattr(getattr(last, "activation", None), "__name__", "")
        activation = "softmax" if isinstance(last, keras.layers.Softmax) else activation
        fits_a_head = activation in _HEAD_ACTIVATIONS and width in self._head_widths
        if fits_a_head or activation.endswith("softmax"):
            warnings.warn(
                f"network ends in {width} {activation} outputs, which "
                "looks like an output head. The agent adds its own: end on the last hidden layer.",
                TrainingWarning,
                stacklevel=2,
            )


def _warn_of_sharing(model: keras.Layer) -> None:
    if model in _given_to_agents and model.trainable_weights:
        warnings.warn(
            "network is already part of another agent: training or loading either changes both. "
            "For independent agents, pass a function that builds the model.",
            TrainingWarning,
            stacklevel=2,
        )
    _given_to_agents.add(model)


def _needs_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def _clone(model: keras.Layer) -> keras.Layer:
    try:
        if isinstance(model, keras.Sequential | keras.Function):
            return keras.models.clone_model(model, recursive=True)
        return type(model).from_config(model.get_config())
    except Exception as error:
        raise SettingError(
            f"This agent needs several copies of network, and Keras cannot copy it "
            f"({first_line(error)}). Pass a function that builds the model."
        ) from error
