"""Keras objects as JSON that is safe to rebuild from a stranger's file."""

from __future__ import annotations

import contextlib
import inspect
import json
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.errors import first_line
from tfagents_lite.system.limits import require_memory

_MODELLING_CLASSES = (
    keras.DTypePolicy,
    keras.Operation,  # layers and models too
    keras.constraints.Constraint,
    keras.initializers.Initializer,
    keras.optimizers.Optimizer,
    keras.optimizers.schedules.LearningRateSchedule,
    keras.random.SeedGenerator,
    keras.regularizers.Regularizer,
)
_PLAIN_MARKERS = {"__ellipsis__", "__keras_tensor__", "__numpy__", "__slice__", "__tensor__"}
_PLAIN_MARKERS |= {"__tuple__"}
# These run code or read files that their configuration names.
_REFUSED = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_REFUSED |= {"FeatureSpace", "IndexLookup", "IntegerLookup", "StringLookup", "TextVectorization"}
_SMALLER = "Use narrower layers, or observations and actions with fewer options."


class TooManyWeights(ValueError):
    pass


def to_config(keras_object: Any) -> dict[str, Any]:
    """Raises ValueError, with the reason, if `from_config` would refuse the result."""
    try:
        text = json.dumps(keras.saving.serialize_keras_object(keras_object))
    except Exception as error:  # from the user's get_config
        raise ValueError(first_line(error)) from error
    config = json.loads(text, object_hook=_without_training_details)
    if isinstance(keras_object, keras.Layer) and not isinstance(keras_object, keras.Model):
        # "dense" would clash with the first layer that another process names.
        config["config"]["name"] = "network"
    _inspect(config)
    return config


def from_config(config: dict[str, Any]) -> Any:
    """Rebuild from Keras's own and registered classes only. Raises ValueError."""
    _inspect(config)
    try:
        return keras.saving.deserialize_keras_object(_without_unknown(config), safe_mode=True)
    except TooManyWeights:
        raise
    except Exception as error:
        # Keras puts the whole configuration first and the reason last.
        reason = str(error).rpartition("Exception encountered: ")[2]
        raise ValueError(first_line(ValueError(reason))) from error


@contextlib.contextmanager
def weight_limit(limit: float = math.inf) -> Iterator[None]:
    """Keras weights beyond this many values, or beyond memory, are refused before allocation."""
    total = 0

    def create(next_creator: Callable[..., Any], **options: Any) -> Any:
        nonlocal total
        if callable(initial := options["initial_value"]):
            shape = tf.TensorShape(options.get("shape"))
            if not shape.is_fully_defined():  # older Keras does not pass it
                shape = tf.function(initial, autograph=False).get_concrete_function().output_shapes
            total += (size := shape.num_elements() or 0)
            if total > limit:
                raise TooManyWeights("it describes more weights than it holds")
            if size > 2**20:  # training needs its gradient, optimizer slots and a spare copy too
                what = f"Training a weight of shape {tuple(shape)}"
                require_memory(4 * max(5 * size, total), what, _SMALLER)
        return next_creator(**options)

    with tf.variable_creator_scope(create):
        yield


def _without_training_details(node: dict[str, Any]) -> dict[str, Any]:
    """A model's own loss and optimizer play no part in an agent."""
    return {key: value for key, value in node.items() if key != "compile_config"}


def _without_unknown(node: Any) -> Any:
    """A newer Keras writes options that this one lacks. Switched off, they can be left out."""
    if isinstance(node, list):
        return [_without_unknown(child) for child in node]
    if not isinstance(node, dict):
        return node
    node = {key: _without_unknown(child) for key, child in node.items()}
    home = {"keras.layers": keras.layers, "keras.initializers": keras.initializers}
    cls = getattr(home.get(str(node.get("module"))), str(node.get("class_name")), None)
    if isinstance(cls, type):
        makers = (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base))
        known = {name for maker in makers for name in inspect.signature(maker).parameters}
        options = node["config"].items()
        node["config"] = {k: v for k, v in options if k in known or not (v is None or v is False)}
    return node


def _inspect(node: Any) -> None:
    if isinstance(node, dict):
        if "compile_config" in node:
            raise ValueError("it contains a compiled model")
        if "class_name" in node:
            _require_known(node)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _inspect(child)


def _require_known(node: dict[str, Any]) -> None:
    name, module, registered = node["class_name"], node.get("module"), node.get("registered_name")
    custom = keras.saving.get_custom_objects()
    if name in _REFUSED:
        raise ValueError(f"it contains a {name.strip('_')} layer, which could run code")
    if name in ("__numpy__", "__tensor__") and np.dtype(node["config"]["dtype"]).kind not in "fiub":
        raise ValueError("it contains an array that is not numeric")
    if name == "function":
        name = str(node.get("config"))
        is_activation = module in ("builtins", "keras.activations") and name[:1] != "_"
        known = name in custom or (is_activation and name in vars(keras.activations))
    elif registered in custom:
        known = getattr(custom[registered], "__name__", None) == name
    else:
        known = name in _PLAIN_MARKERS or (registered in (None, name) and _is_keras(module, name))
    if not known:
        raise ValueError(
            f"{name} is neither part of Keras nor registered with "
            "@keras.saving.register_keras_serializable()"
        )


def _is_keras(module: Any, name: str) -> bool:
    """Looks among what is imported already, so that no name in a file causes an import."""
    root, *path = str(module).split(".")
    if root != "keras":
        return False
    home: Any = keras
    for part in path:
        home = getattr(home, "__dict__", {}).get(part)
    found = getattr(sys.modules.get(module, home), "__dict__", {}).get(name)
    return (
        isinstance(found, type)
        and issubclass(found, _MODELLING_CLASSES)
        and not any(base.__name__ in _REFUSED for base in found.__mro__)
    )
