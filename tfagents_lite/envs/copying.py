"""A copy of a live environment that is faithful and independent, or else a refusal."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import io
import pickle
import sys
from collections.abc import Callable, Collection, Iterator
from multiprocessing.managers import BaseProxy
from pathlib import Path
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle

from tfagents_lite.envs.steering import parts
from tfagents_lite.errors import EnvError, first_line

# Their `close` shuts only windows, or closes objects that are judged for themselves.
_FRAMEWORKS = {"gymnasium", "pettingzoo", "tfagents_lite"}
# Their objects pickle whole, and their code keeps no task in its globals.
_LIBRARIES = {"numpy", "pandas", "scipy", "mujoco", "cloudpickle"}
_LIBRARIES |= {*_FRAMEWORKS, *sys.stdlib_module_names}
_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getattr__"}
_OWN_MEMORY = bytes, bytearray, memoryview, type(None)  # the bases of an array that is no view
_METHODS = FunctionType, MethodType, staticmethod, classmethod, property
_ATOMS = {str, int, float, bool, bytes, tuple, list, dict, type(None)}  # most of what is pickled

Test = Callable[[Any], bool]


class NotCopyable(EnvError):
    """The message is the reason, to follow "... cannot be copied: "."""


@contextlib.contextmanager
def true_copies(env: Any, leaves_out: Test | None = None) -> Iterator[Callable[..., Any]]:
    """Gives `Snapshot.restore`, which makes copies of `env` as it is now. They need no closing.

    Raises `NotCopyable` at once if there can be none. It also does so at the block's end if a
    global or a class attribute that they share with `env` has changed, which only playing can show.
    """
    snapshot = Snapshot(env, leaves_out)
    yield snapshot.restore
    if not snapshot.is_faithful():
        raise NotCopyable("playing it changes a global or a class attribute")


class Snapshot:
    """All that an environment holds. Raises `NotCopyable` where a copy could differ.

    An object that it `leaves_out` is not copied, wherever in the environment it lies.
    """

    def __init__(self, env: Any, leaves_out: Test | None = None) -> None:
        with _refusing():
            pickler = _Pickler(file := io.BytesIO(), leaves_out)
            pickler.dump(env)
            self._data, self._code, self._left_out = file.getvalue(), pickler.code, pickler.left_out
            self._digest = _CodePickler.digest(self._code, {*map(id, parts(env))})
            self.restore()

    def restore(self, stand_in: Callable[[Any], Any] = lambda value: value) -> Any:
        """A copy, with one `stand_in` for each object that was left out."""
        stand_ins = [*map(stand_in, self._left_out)]
        return _Unpickler(self._data, self._code + stand_ins[::-1]).load()

    def is_faithful(self) -> bool:
        """Whether the code, which every copy shares with the original, has the same state still."""
        with contextlib.suppress(Exception):
            return _CodePickler.digest(self._code) == self._digest
        return False


def has_own_close(kind: type) -> bool:
    """A handle to a simulator can be a plain number, which only `close` gives away."""
    owners = (base for base in kind.__mro__ if "close" in vars(base))
    closes = (vars(base)["close"] for base in owners if _package(base) not in _FRAMEWORKS)
    return hasattr(kind, "__del__") or any(callable(x) and not _is_empty(x) for x in closes)


def _is_empty(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is not None and not code.co_names and not code.co_freevars


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except NotCopyable:
        raise
    except Exception as error:
        raise NotCopyable(first_line(error)) from error


class _Pickler(cloudpickle.Pickler):
    """Classes and named functions are not copied. They stay shared, by their place in `code`.

    Places in `left_out` count down from -1.
    """

    def __init__(self, file: Any, leaves_out: Test | None = None) -> None:
        super().__init__(file)
        self.code: list[Any] = []
        self.left_out: list[Any] = []
        self._leaves_out, self._places = leaves_out, dict[int, int]()

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _ATOMS:
            return None
        if id(value) in self._places:
            return self._places[id(value)]
        is_named = type(value) is FunctionType and super().reducer_override(value) is NotImplemented
        if is_named or isinstance(value, type) or type(value) is object:
            self.code.append(value)
            return self._places.setdefault(id(value), len(self.code) - 1)
        if self._leaves_out and self._leaves_out(value):
            self.left_out.append(value)
            return self._places.setdefault(id(value), -len(self.left_out))
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if has_own_close(kind):
            raise NotCopyable(f"{kind.__name__} has a close or __del__ method of its own")
        if issubclass(kind, BaseProxy) or (kind is ModuleType and not _is_library(value)):
            raise NotCopyable(f"it holds a {kind.__name__}")
        if isinstance(value, np.ndarray) and not isinstance(value.base, _OWN_MEMORY):
            if not isinstance(base := value.base, np.ndarray):
                raise NotCopyable("it holds a view of foreign memory")
            if kind is np.ndarray and base.flags.forc and not value.dtype.hasobject:
                offset = value.ctypes.data - base.ctypes.data  # a view must stay one
                return kind, (value.shape, value.dtype, base, offset, value.strides)
        # A class's own way to pickle may leave things out, as EzPickle's does.
        owners = [base for base in kind.__mro__ if _HOOKS & vars(base).keys()]
        if EzPickle in owners or not (all(map(_is_library, owners)) or inspect.isroutine(value)):
            return _blank, (kind,), vars(value), None, None, _fill
        return super().reducer_override(value)


class _CodePickler(_Pickler):
    """Writes the user's code by value, as cloudpickle would send it: with the state that it uses.

    What it writes is only compared, and never loaded.
    """

    originals: Collection[int]
    boxed: dict[int, dict[str, Any]]

    @classmethod
    def digest(cls, code: list[Any], originals: Collection[int] = ()) -> bytes:
        digest = hashlib.sha256()
        pickler = cls(SimpleNamespace(write=digest.update))
        pickler.originals, pickler.boxed = originals, {}
        pickler.dump(code)
        return digest.digest()

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _ATOMS:
            return None
        if id(value) in self.originals:
            raise NotCopyable("its code names the original")
        if isinstance(value, type | FunctionType | ModuleType):
            return None if _is_users(value) else id(value)
        # Such as compiled and cached functions, and the accessors of slots.
        is_opaque = hasattr(type(value), "__get__") and not isinstance(value, _METHODS)
        return 0 if is_opaque else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | ModuleType):
            members = [x for name, x in vars(value).items() if _is_used_in_play(name, x)]
            return list, (), None, iter([*getattr(value, "__bases__", ()), *members])
        if type(value) is FunctionType:  # cloudpickle takes by value one that it cannot import
            named = self._boxed(value.__globals__)
            given = value.__code__, named, None, value.__defaults__, value.__closure__
            vars(twin := FunctionType(*given)).update(vars(value))
            value = twin
        return super().reducer_override(value)

    def _boxed(self, names: dict[str, Any]) -> dict[str, Any]:
        """For a bare module, cloudpickle searches all that are loaded, which takes milliseconds."""
        if id(names) not in self.boxed:
            self.boxed[id(names)] = {
                k: [x] if type(x) is ModuleType else x for k, x in names.items()
            }
        return self.boxed[id(names)]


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


def _package(code: Any) -> str:
    module = code.__name__ if isinstance(code, ModuleType) else code.__module__
    return str(module).partition(".")[0]


def _is_library(code: Any) -> bool:
    return _package(code) in _LIBRARIES


def _is_users(code: Any) -> bool:
    """Of an installed package, only environments and the functions that they name count."""
    if _is_library(code):
        return False
    file = getattr(sys.modules.get(_package(code)), "__file__", None) or ""
    is_installed = {"site-packages", "dist-packages"} & {*Path(file).parts}
    return not is_installed or isinstance(code, FunctionType) or _is_environment(code)


def _is_environment(code: Any) -> bool:
    return isinstance(code, type) and hasattr(code, "step")


def _is_used_in_play(name: str, member: Any) -> bool:
    if isinstance(member, FunctionType):
        return name not in ("__init__", "__post_init__")
    return not name.startswith(("__", "_abc"))  # Python's own records
