"""A copy of a live environment that is faithful and independent, or else a refusal."""

from __future__ import annotations

import dis
import inspect
import io
import pickle
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle

from tfagents_lite.envs.steering import parts

# Their objects pickle whole, and their code keeps no task in its globals.
_LIBRARIES = {"numpy", "pandas", "scipy", "mujoco", "gymnasium", "pettingzoo", "cloudpickle"}
_LIBRARIES |= {"tfagents_lite", *sys.stdlib_module_names}
_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getattr__"}
_OWN_MEMORY = bytes, bytearray, memoryview, type(None)  # the bases of an array that is no view


class Snapshot:
    """All that an environment holds, closures included. Raises where a copy could differ."""

    def __init__(self, env: Any) -> None:
        if any(map(_releases_something, closers(env))):
            raise TypeError("it holds something outside Python")
        self._data, self._shared = _Pickler.run(env)
        if {*map(id, parts(env))} & {*map(id, _reached(self._shared))}:
            raise TypeError("its code names the original")

    def restore(self) -> Any:
        return _Unpickler(self._data, self._shared).load()

    def surroundings(self) -> bytes:
        """The class attributes and globals that every copy shares with the original, pickled."""
        return _Pickler.run([*_reached(self._shared)])[0]


def closers(env: Any) -> list[Any]:
    """The `close` and `__del__` methods that the user's classes add."""
    kinds = [kind for part in parts(env) for kind in type(part).__mro__ if not _is_library(kind)]
    return [vars(k)[name] for k in kinds for name in ("close", "__del__") if name in vars(k)]


def _releases_something(close: FunctionType) -> bool:
    """A handle to a simulator can be a plain number, which only `close` gives away."""
    names = set(close.__code__.co_names)
    if names <= {"super", "env", "close"} or names & {"pygame", "plt"}:  # a wrapper, or a window
        return False
    steps = [step.opname for step in dis.get_instructions(close)]
    return any(word in step for step in steps for word in ("CALL", "GLOBAL", "DEREF"))


class _Pickler(cloudpickle.Pickler):
    """Code stays shared, by its place in a list. cloudpickle copies what a closure holds."""

    shared: list[Any]

    @classmethod
    def run(cls, value: Any) -> tuple[bytes, list[Any]]:
        pickler = cls(file := io.BytesIO())
        pickler.shared = []
        pickler.dump(value)
        return file.getvalue(), pickler.shared

    def persistent_id(self, value: Any) -> int | None:
        is_named = type(value) is FunctionType and super().reducer_override(value) is NotImplemented
        if is_named or isinstance(value, type) or type(value) is object:
            self.shared.append(value)
            return len(self.shared) - 1
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "__del__") or (isinstance(value, ModuleType) and not _is_library(value)):
            raise TypeError(f"it holds a {kind.__name__}")
        if isinstance(value, np.ndarray) and not isinstance(value.base, _OWN_MEMORY):
            if not isinstance(base := value.base, np.ndarray):
                raise TypeError("it holds a view of foreign memory")
            if kind is np.ndarray and base.flags.forc and not value.dtype.hasobject:
                offset = value.ctypes.data - base.ctypes.data  # a view must stay one
                return kind, (value.shape, value.dtype, base, offset, value.strides)
        # A class's own way to pickle may leave things out, as EzPickle's does.
        owners = [base for base in kind.__mro__ if _HOOKS & vars(base).keys()]
        if EzPickle in owners or not (all(map(_is_library, owners)) or inspect.isroutine(value)):
            return _blank, (kind,), vars(value), None, None, _fill
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, index: Any) -> Any:
        return self._shared[index]


def _blank(kind: type) -> Any:
    return object.__new__(kind)  # which refuses a class that keeps state in C


def _fill(blank: Any, attributes: dict[str, Any]) -> None:
    vars(blank).update(attributes)


def _is_library(code: Any) -> bool:
    module = code.__name__ if isinstance(code, ModuleType) else code.__module__
    return str(module).partition(".")[0] in _LIBRARIES


def _reached(shared: list[Any]) -> Iterator[Any]:
    """The values that the user's functions and environment classes get at, other than by `self`."""
    code = {item: None for item in shared if type(item) is FunctionType or hasattr(item, "step")}
    for item in (queue := [*code]):
        if _is_library(item):
            continue
        if isinstance(item, type):
            members = (v for name, v in vars(item).items() if not name.startswith(("__", "_abc")))
            values = [*item.__bases__, *members]
        else:
            steps = dis.get_instructions(item)
            values = [item.__globals__.get(s.argval) for s in steps if "GLOBAL" in s.opname]
            values += [cell.cell_contents for cell in item.__closure__ or ()]
        for value in values:
            if isinstance(value, type | FunctionType):
                queue += [value] * (value not in code)
                code[value] = None
            elif not isinstance(value, ModuleType) and not hasattr(type(value), "__get__"):
                yield value
