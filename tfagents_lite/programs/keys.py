"""Values as parts of a key: equal data gives equal keys, and other objects equal themselves."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

_PRINTED = (type(None), bool, int, float, str, bytes, np.generic, np.dtype, range, slice)
# Programs read these as they run, or not at all, so what they hold is no part of a program.
_OPAQUE = (tf.Variable, keras.Variable, tf.Module, gymnasium.Space, np.random.Generator)

_LIBRARIES = {"tfagents_lite", "gymnasium", "keras", "numpy", "tensorflow", "typing_extensions"}
_LIBRARIES |= sys.stdlib_module_names - {"__main__", "unittest"}


class Itself:
    """It holds its object, whose address could otherwise go to another."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Itself) and other._value is self._value


def key_of(value: Any, depth: int = 0) -> Any:
    """By content for data. Objects are told apart by their attributes, `depth` levels down."""
    if isinstance(value, _PRINTED):
        return type(value), repr(value)
    is_tensor = isinstance(value, tf.Tensor) and value.dtype.is_numpy_compatible
    if (is_tensor or isinstance(value, np.ndarray)) and value.dtype != np.object_:
        array = np.asarray(value)
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    if isinstance(value, Mapping):
        return dict, *((name, key_of(item, depth)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), *(key_of(item, depth) for item in value)
    holds_data = hasattr(value, "__dict__") and not (callable(value) or isinstance(value, _OPAQUE))
    if depth and holds_data:
        return type(value), key_of(vars(value), depth - 1)
    return Itself(value)


def as_text(key: Any) -> str | None:
    """The same in any process with these libraries; None if it holds an object of the user's."""
    if isinstance(key, tuple):
        parts = [*map(as_text, key)]
        return None if None in parts else f"({', '.join(map(str, parts))})"
    if isinstance(key, (*_PRINTED, tf.DType, tf.TensorSpec)):
        return repr(key)
    is_named = inspect.isclass(key) or inspect.isfunction(key)
    return f"{key.__module__}.{key.__qualname__}" if is_named and is_library_code(key) else None


def is_library_code(code: Any) -> bool:
    """Whether something callable is ours, Python's, or that of a library which we import."""
    if inspect.isfunction(code):  # a wrapper takes the `__module__` of what it wraps
        home = code.__globals__.get("__name__", "")
    else:
        home = (code if inspect.isclass(code) else type(code)).__module__
    return home.partition(".")[0] in _LIBRARIES


def is_data(key: object) -> bool:
    """Whether a key holds no object, and so no code, of the user's."""
    return all(map(is_data, key)) if isinstance(key, tuple) else not isinstance(key, Itself)
