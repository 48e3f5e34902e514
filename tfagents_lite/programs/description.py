"""All that a function could read while it is traced: its code, and whatever that can reach.

Functions with equal descriptions trace to the same graph, but for their variables. Whatever might
hide something, such as an open file or an `import`, makes a description incomplete.
"""

from __future__ import annotations

import collections
import dis
import enum
import functools
import hashlib
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.programs.internals import BOOKKEEPING, TRACKING_PREFIX

PACKAGE = __name__.partition(".")[0]
# Their objects are described by their attributes.
_TRANSPARENT = {PACKAGE, "keras", "gymnasium"}
# What their functions give depends on the arguments alone.
_PURE = _TRANSPARENT | set(
    """abc builtins collections contextlib dataclasses enum functools itertools math numpy operator
    tensorflow tensorflow_probability typing typing_extensions""".split()  # noqa: SIM905
)
_IMPURE_BUILTINS = {"__import__", "eval", "exec", "globals", "input", "open"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, slice, range, type(...), np.generic)
_PRINTED = (*_PLAIN, np.dtype, tf.DType, tf.TensorShape, tf.TensorSpec)
_HOLDERS: dict[Any, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    types.SimpleNamespace: ("__dict__",),
}
_HEAP_TYPE, MOST_VALUES = 1 << 9, 200_000


class Description:
    """A class lists in `untraced` the attributes that no traced code of its own depends on."""

    def __init__(self, *roots: Any) -> None:
        self.is_complete = True
        self.objects: list[Any] = []  # equal descriptions list their variables at equal places
        self._places: dict[int, int] = {}
        self._waiting, tokens = collections.deque(roots), list[Any]()
        while self._waiting and len(tokens) < MOST_VALUES:
            tokens.append(self._token(self._waiting.popleft()))
        self.is_complete &= not self._waiting
        self.key = tuple(tokens)
        self.summary = self.key, self.is_complete  # it holds none of the objects

    def _token(self, value: Any) -> Any:
        if isinstance(value, _PRINTED):
            return type(value), repr(value)
        if not isinstance(value, tuple):  # whether two tuples are one object makes no difference
            if id(value) in self._places:
                return self._places[id(value)]
            self._places[id(value)] = len(self.objects)
            self.objects.append(value)
        label, parts = self._open(value)
        before = len(self._waiting)
        self._waiting.extend(parts)
        return label, len(self._waiting) - before

    def _open(self, value: Any) -> tuple[Any, Iterable[Any]]:
        """What says all about a value but its parts, and those."""
        kind = type(value)
        if isinstance(value, tf.Variable):
            return (str(value.shape), value.dtype, value.device, value.trainable), ()
        is_tensor = isinstance(value, tf.Tensor) and value.dtype.is_numpy_compatible
        if (is_tensor or isinstance(value, np.ndarray)) and value.dtype != np.object_:
            array = np.asarray(value)
            return (kind, array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()), ()
        if isinstance(value, list | tuple | dict | set | frozenset | types.MappingProxyType):
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            own = () if _is_library(kind) else (kind, getattr(value, "__dict__", None))
            return kind.__name__, [*(value.items() if isinstance(value, Mapping) else items), *own]
        if kind in _HOLDERS:
            return kind, [getattr(value, name) for name in _HOLDERS[kind]]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type | types.ModuleType):
            return self._namespace(value)
        if kind is object or isinstance(value, enum.Enum | np.ufunc | types.GetSetDescriptorType):
            return value, ()
        if isinstance(value, types.BuiltinFunctionType) and _home(value) in _PURE:
            return value, ()
        if isinstance(value, keras.Initializer):
            return keras.Initializer, ()
        bases = kind.__mro__[:-1]
        is_python = all(b.__flags__ & _HEAP_TYPE and not vars(b).get("__slots__") for b in bases)
        is_known = not _is_library(kind) or _home(kind) in _TRANSPARENT
        if is_python and is_known and hasattr(value, "__dict__"):
            return object, [kind, *_attributes(value)]
        return self._unknown(value)

    def _function(self, function: Any) -> tuple[Any, Iterable[Any]]:
        code, scope = function.__code__, function.__globals__
        home = str(scope.get("__name__")).partition(".")[0]
        if home in _PURE and home != PACKAGE and "<locals>" not in function.__qualname__:
            return function, [getattr(function, "__wrapped__", None)]  # which may be the user's
        parts = [function.__defaults__, function.__kwdefaults__, *_contents(function.__closure__)]
        if home in _PURE:
            return code, parts
        names = _global_names(code)
        if _IMPURE_BUILTINS.intersection(names) or home in sys.stdlib_module_names:
            return self._unknown(function)
        return code, [*parts, vars(function), *(scope.get(name) for name in names)]

    def _namespace(self, space: Any) -> tuple[Any, Iterable[Any]]:
        """A class or a module."""
        home, is_class = _home(space), isinstance(space, type)
        bases = space.__bases__ if is_class else ()
        if not _is_library(space):
            members = [(k, v) for k, v in vars(space).items() if _is_member(space, k, v)]
            return space.__name__, [bases, *members]
        if home != PACKAGE:
            return (space, ()) if home in _PURE else self._unknown(space)
        # Of this package's own code, only what may have been patched.
        own, patched = [space], [*bases, *([sys.modules[space.__module__]] if is_class else ())]
        for name, member in vars(space).items() if space.__name__ != PACKAGE else ():
            if isinstance(member, types.FunctionType):
                own += [member, member.__code__]
                patched += [member] * (is_class and not _is_library(member))
            elif isinstance(member, int | float) and not name.startswith("__"):
                own.append(member)
            elif isinstance(member, types.ModuleType) and _home(member) == PACKAGE:
                patched.append(member)
        return tuple(own), patched

    def _unknown(self, value: Any) -> tuple[Any, Iterable[Any]]:
        self.is_complete = False
        return id(value), ()


def _home(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(name).partition(".")[0]


def _is_library(value: Any) -> bool:
    return _home(value) in _PURE or _home(value) in sys.stdlib_module_names


def _is_member(space: Any, name: str, value: Any) -> bool:
    is_special = name.startswith("__") and not isinstance(value, types.FunctionType)
    return not (is_special or name == "_abc_impl" or name in getattr(space, "untraced", ()))


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    is_foreign = _home(kind) in _TRANSPARENT - {PACKAGE}
    is_keras = is_foreign or isinstance(value, keras.Layer | keras.Optimizer)
    for name, held in vars(value).items():
        # `seed` in a user's own layer may be read as it is.
        is_kept = name in BOOKKEEPING and (is_foreign or name != "seed")
        if is_keras and name in ("name", "_name"):
            yield name, re.sub(r"_\d+", "", str(held))  # Keras numbers what it names
        elif not (is_keras and (is_kept or name.startswith(TRACKING_PREFIX))):
            yield from [(name, held)] * (name not in getattr(kind, "untraced", ()))


def _contents(cells: Any) -> list[Any]:
    return [cell.cell_contents if cell != types.CellType() else None for cell in cells or ()]


@functools.lru_cache(4096)
def _global_names(code: types.CodeType) -> tuple[str, ...]:
    names = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            names.append("__import__")
        elif isinstance(instruction.argval, types.CodeType):
            names += _global_names(instruction.argval)
    return tuple(dict.fromkeys(names))
