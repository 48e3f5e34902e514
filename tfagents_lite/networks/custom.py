"""A user's Keras model, or the function that builds it, as the trunk of an agent."""

from __future__ import annotations

import contextlib
import inspect
import warnings
import weakref
from typing import Any

import keras

from tfagents_lite.errors import SettingError, TrainingWarning, first_line
from tfagents_lite.networks import layers
from tfagents_lite.networks.inputs import adapt, wanted_shapes, wanted_values
from tfagents_lite.programs import internals
from tfagents_lite.settings.checks import Wanted
from tfagents_lite.spaces.observations import Codec

_HEAD_ACTIVATIONS = ("linear", "sigmoid", "tanh")
_given_to_agents: weakref.WeakSet[keras.Layer] = weakref.WeakSet()


def check(value: Any) -> Any:
    """The check of the `network` setting."""
    _refuse_keras_2(value)
    if value is not None and not callable(value):
        raise Wanted("a Keras 3 model, a function that builds one, or None for a default")
    return value


class CustomNetwork:
    """Gives the model itself for the first trunk, and copies of it for any further ones."""

    def __init__(self, source: Any, codec: Codec, resolved: dict[str, Any]) -> None:
        self._source, self._codec, self._resolved = source, codec, resolved
        self._head_widths = {1, sum(codec.actions.sizes), codec.actions.continuous}
        if any(codec.actions.picks):  # one output a row may well be meant as its score
            self._head_widths = set()
        self._models: list[keras.Layer] = []

    @property
    def model(self) -> keras.Layer | None:
        return self._models[0] if self._models else None

    def apply(self, inputs: Any, fields: Any) -> Any:
        model = None if "network_inputs" in self._resolved else self._discover(inputs, fields)
        ways = self._resolved["network_inputs"]
        raw = [key or self._codec.fields[0].key for key in ways.get("unnormalized", ())]
        self._codec.centre_on(None, raw)  # the network expects the environment's own numbers
        inputs = adapt(inputs, fields, ways)
        model = self._build(inputs) if model is None else model
        is_repeat = any(model is earlier for earlier in self._models)
        model = _clone(model) if is_repeat else model
        if self._models:
            # SAC's critics are one Keras model, whose parts must differ in name.
            model.name = f"{model.name}_copy_{len(self._models)}"
        features = _call(model, inputs)
        if is_repeat:
            layers.copy_state(self._models[0], model)
        if not self._models:
            self._warn_of_head(model, features.shape[-1])
            _warn_of_sharing(model)
        self._models.append(model)
        return features

    def _discover(self, inputs: Any, fields: Any) -> keras.Layer:
        """The first model, and with it the form in which it takes observations."""
        refusals = []
        for joined in (False, True) if isinstance(inputs, dict) else (False,):
            ways: dict[str, Any] = {"joined": joined}
            try:
                model = self._build(adapt(inputs, fields, ways))
                if any((shapes := wanted_shapes(model)).values()):
                    model = self._build(adapt(inputs, fields, ways := ways | shapes))
                _call(model, adapted := adapt(inputs, fields, ways))
            except SettingError as error:
                refusals.append(error)
                continue
            with contextlib.suppress(Exception):  # a model that cannot be traced may run eagerly
                ways |= wanted_values(model, adapted, fields)
            self._resolved["network_inputs"] = ways
            return model
        raise refusals[0]

    def _build(self, inputs: Any) -> keras.Layer:
        if isinstance(self._source, keras.Layer):
            return self._source
        arguments = [_shapes(inputs)] if _needs_argument(self._source) else []
        try:
            model = self._source(*arguments)
        except Exception as error:
            raise SettingError(
                f"network({', '.join(map(str, arguments))}) must return a Keras model, and raised "
                f"{type(error).__name__}: {first_line(error)}"
            ) from error
        _refuse_keras_2(model)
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


def _shapes(inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return {key: _shapes(x) for key, x in inputs.items()}
    return tuple(inputs.shape[1:])


def _call(model: keras.Layer, inputs: Any) -> Any:
    for layer in internals.layers_of(model):
        if isinstance(layer, keras.layers.LSTM | keras.layers.GRU):
            layer.use_cudnn = False  # neither XLA nor LiteRT takes that operation
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*unbuilt state")  # the error says it better
            features = model(inputs)
    except Exception as error:
        is_turned = wanted_shapes(model)["channels_first"]
        raise SettingError(
            f"network cannot take this environment's encoded observations, of shape "
            f"{_shapes(inputs)} after the batch axis: {first_line(error)}"
            + " Its convolutions have data_format='channels_first'."
            * is_turned
        ) from error
    if not isinstance(features, keras.KerasTensor):
        raise SettingError("network must return one tensor of features; the agent adds heads.")
    return features


def _refuse_keras_2(value: Any) -> None:
    bases = (value if isinstance(value, type) else type(value)).__mro__
    if any(base.__module__.startswith(("tf_keras", "tensorflow.python.keras")) for base in bases):
        raise SettingError(
            "network is a Keras 2 (tf_keras) model, and agents need Keras 3. Build the same layers "
            "after `import keras`, and bring the weights with new.set_weights(old.get_weights())."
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
        return layers.clone(model)
    except Exception as error:
        raise SettingError(
            f"This agent needs several copies of network, and Keras cannot copy it "
            f"({first_line(error)}). Pass a function that builds the model."
        ) from error
