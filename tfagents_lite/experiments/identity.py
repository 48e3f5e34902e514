"""What tells a task or an agent from the one that it was before an edit."""

from __future__ import annotations

import ast
import collections
import contextlib
import dataclasses
import functools
import hashlib
import inspect
import linecache
import os
import re
import sys
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.evaluation.evaluating import evaluate
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.settings.declaring import Setting

EPISODES, STEPS = 2, 100  # of the seeded run
_BOOKKEEPING = re.compile(r"__\w+__|declared|_methods|_included")


def fingerprint(cells: Sequence[Cell], **more: Any) -> dict[str, str]:
    """A digest for each part of the cells that two looks in a row agree on.

    What they disagree on is chance, or state that playing changes, and so identifies nothing.
    """
    first, second = (_Look(cells, more).digests() for _ in range(2))
    return {name: digest for name, digest in first.items() if second.get(name) == digest}


class _Look:
    """Arguments, the files and the user's code that they lead to, and a short seeded run."""

    def __init__(self, cells: Sequence[Cell], more: Mapping[str, Any]) -> None:
        self._parts, self._seen = collections.defaultdict[str, list[Any]](list), set[Any]()
        self._package = cells[0].agent.__module__.partition(".")[0]
        for cell in cells:
            given = {"agent": cell.agent, "env": cell.env, "evaluate_on": cell.evaluate_on}
            for name, value in {**given, "cases": cell.cases, **cell.settings, **more}.items():
                self._note(name, value)
            wrappers = cell.settings.get("wrappers")
            self._play(cell.env_name, cell.env, cell.settings.get("env_kwargs"), wrappers)
            if cell.evaluate_on is not None:
                self._play("evaluate_on", cell.evaluate_on, None, wrappers, cell.cases)

    def digests(self) -> dict[str, str]:
        return {name: _digest(repr(found).encode()) for name, found in self._parts.items()}

    def _play(self, name: str, source: Any, kwargs: Any, wrappers: Any, cases: Any = ()) -> None:
        maker, shown = EnvMaker(source, kwargs, wrappers), list[Any]()
        env = played = maker.first_product()

        def look(observation: Any) -> Any:
            shown.append(self._described(observation))
            return observation

        with contextlib.ExitStack() as stack:
            if maker.factory and hasattr(env, "close"):
                stack.callback(env.close)
            if isinstance(source, str):  # "module:factory", which has now been imported
                module, _, member = source.rpartition(":")
                module = Path(module).stem if module.endswith(".py") else module
                self._note(f"the factory of {name}", getattr(sys.modules.get(module), member, None))
            self._note(f"the classes of {name}", list(_classes(env)))
            if spec := getattr(env, "spec", None):
                fields = "kwargs", "max_episode_steps", "additional_wrappers"
                self._note(f"the spec of {name}", [getattr(spec, f, None) for f in fields])
            if isinstance(env, gymnasium.Env):
                played = gymnasium.wrappers.TransformObservation(env, look, None)
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            wanted = {"cases": cases[:EPISODES]} if cases else {"episodes": EPISODES}
            result = evaluate("random", played, max_steps=STEPS, **wanted)
        self._note(f"what {name} shows", shown)
        self._note(f"what {name} pays", [result.returns, result.lengths])

    def _note(self, name: str, value: Any) -> None:
        if not isinstance(value, list | dict | set) or value:  # an empty one waits to be filled
            self._parts[name].append(self._described(value))

    def _described(self, value: Any, depth: int = 8) -> Any:
        """Equal for equal values in any process. Code and files become parts of their own."""
        inner = functools.partial(self._described, depth=depth - 1)
        if isinstance(value, str | os.PathLike):
            if os.path.isfile(path := os.path.expanduser(value)):
                with contextlib.suppress(PermissionError), open(path, "rb") as file:
                    chunks = iter(lambda: file.read(2**20), b"")
                    self._parts[f"the file {value}"] = [_digest(chunk) for chunk in chunks]
            return str(value)
        if isinstance(value, type):
            return self._class(value)
        if not depth or inspect.ismodule(value):
            return type(value).__name__
        if isinstance(value, gymnasium.Env | gymnasium.vector.VectorEnv):
            return inner(list(_classes(value)))  # all else in it is state
        if isinstance(value, Mapping):
            return sorted((str(key), repr(inner(item))) for key, item in value.items())
        if isinstance(value, list | tuple):
            return [inner(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(inner(item)) for item in value)
        if isinstance(value, functools.partial):
            return inner([value.func, value.args, value.keywords])
        if isinstance(value, property | functools.cached_property):
            return inner(value.fget if isinstance(value, property) else value.func)
        if inspect.ismethod(value):
            return inner([value.__func__, value.__self__])
        if inspect.isfunction(value) or inspect.getattr_static(value, "__wrapped__", None):
            return self._function(value)
        if hasattr(value, "__array__"):  # rounded, as another processor's last digits differ
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
            return inner(array.tolist()) if array.dtype.hasobject else _digest(array.tobytes())
        if hasattr(value, "get_config"):  # Keras numbers names by how many the process has made
            config = getattr(value, "layers", None) or {**value.get_config(), "name": None}
            return inner([type(value), config])
        has_state = hasattr(value, "__dict__")
        if (self._is_users(type(value)) or dataclasses.is_dataclass(value)) and has_state:
            return inner([type(value), vars(value)])
        return re.sub(r" at 0x\w+", "", repr(value))

    def _class(self, cls: type) -> str:
        for base in filter(self._is_new, cls.__mro__):
            members = {
                name: member
                for name, member in vars(base).items()
                if inspect.isfunction(member)
                or not (_BOOKKEEPING.fullmatch(name) or isinstance(member, Setting))
            }
            self._note(f"the members of {base.__name__}", [*base.__bases__, *sorted(members)])
            for name, member in members.items():
                self._note(f"{base.__name__}.{name}", member)
        return cls.__name__

    def _function(self, function: Any) -> Any:
        """Its source. Whatever it names becomes a part."""
        function = inspect.unwrap(function)
        if not (inspect.isfunction(function) and self._is_new(function)):
            return getattr(function, "__name__", None)
        codes = list(_nested(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        plain = [c for code in codes for c in code.co_consts if isinstance(c, str | int | float)]
        self._described(plain)  # some may name files
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        used["a default"] = function.__defaults__, function.__kwdefaults__
        for name, cell in zip(codes[0].co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                used[name] = cell.cell_contents
        for key, value in used.items():
            # Of a module or of parsed arguments, only what this code reads.
            is_own_module = inspect.ismodule(value) and self._is_users(value)
            if is_own_module or type(value).__name__.endswith("Namespace"):
                value = {name: vars(value)[name] for name in names if name in vars(value)}
            self._note(f"{key} in {function.__qualname__}", value)
        linecache.checkcache(file := codes[0].co_filename)  # which holds notebooks' cells too
        sources = _definitions("".join(linecache.getlines(file, function.__globals__)))
        # A plain prompt keeps no source.
        return sources.get((codes[0].co_firstlineno, codes[0].co_name), [names, plain])

    def _is_new(self, code: Any) -> bool:
        """Whether this is the user's code, met for the first time."""
        is_new = code not in self._seen and self._is_users(code)
        self._seen.add(code)
        return is_new

    def _is_users(self, code: Any) -> bool:
        module = (code.__name__ if inspect.ismodule(code) else code.__module__) or ""
        if (package := module.partition(".")[0]) in {"tfagents_lite", *sys.stdlib_module_names}:
            return False
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        return package == self._package or not re.search("(site|dist)-packages", file)


def _classes(env: Any) -> Iterator[type]:
    """Those of an environment's wrappers, and its own."""
    while env is not None:
        yield type(env)
        inside = getattr(env, "__dict__", {})
        env = inside.get("env", next(iter(inside.get("envs", ())), None))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _nested(constant)


@functools.lru_cache(32)
def _definitions(text: str) -> dict[tuple[int, str], list[str]]:
    """A file's functions by first line and name, without comments, docstrings and layout."""
    found = collections.defaultdict(list)
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
                del node.body[0]
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = [*getattr(node, "decorator_list", ()), node][0]
                found[first.lineno, getattr(node, "name", "<lambda>")].append(ast.unparse(node))
    return found


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
