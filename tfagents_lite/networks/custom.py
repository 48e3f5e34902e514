"""A user's Keras model, or the function that builds it, as the trunk of an agent."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import keras

from tfagents_lite.checks import Wanted
from tfagents_lite.errors import SettingError, TrainingWarning, first_line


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
        model = self._source
        if not isinstance(model, keras.Layer):
            model = model(shapes) if _needs_argument(model) else model()
            if not isinstance(model, keras.Layer):
                raise SettingError(f"network returned a {type(model).__name__}, not a Keras model.")
        is_repeat = any(model is earlier for earlier in self._models)
        try:
            model = _clone(model) if is_repeat else model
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
        self._models.append(model)
        return features

    def _warn_of_head(self, model: keras.Layer, width: int) -> None:
        last = model
        while getattr(last, "layers", None):
            last = last.layers[-1]
        activation = getattr(getattr(last, "activation", None), "__name__", "")
        is_softmax = activation == "softmax" or isinstance(last, keras.layers.Softmax)
        if is_softmax or (activation == "linear" and width in self._head_widths):
            warnings.warn(
                f"network ends in {width} {'softmax' if is_softmax else 'linear'} outputs, which "
                "looks like an output head. The agent adds its own: end on the last hidden layer.",
                TrainingWarning,
                stacklevel=2,
            )


def _needs_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def _clone(model: keras.Layer) -> keras.Layer:
    if isinstance(model, keras.Model):
        return keras.models.clone_model(model, recursive=True)
    return type(model).from_config(model.get_config())
