"""What tells a task or an agent from the one that it was before an edit."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.experiments.running.cells import Cell
from tfagents_lite.experiments.running.source_code import is_users, source_of
from tfagents_lite.policies.evaluating import evaluate


@dataclasses.dataclass(frozen=True)
class Sample:
    """The size of the seeded random run."""

    episodes: int = 2
    max_steps: int = 100


def fingerprint(cells: Sequence[Cell], sample: Sample, **more: Any) -> dict[str, str]:
    """A digest for each part of the cells that two looks in a row agree on.

    What they disagree on is chance, or state that playing changes, and so identifies nothing.
    """
    first, second = (_Look(cells, sample, more).digests() for _ in range(2))
    return {name: digest for name, digest in first.items() if second.get(name) == digest}


class _Look:
    """Settings, the files and the user's source code that they name, and a seeded random run."""

    def __init__(self, cells: Sequence[Cell], sample: Sample, more: Mapping[str, Any]) -> None:
        self._parts, self._sample = collections.defaultdict[str, list[Any]](list), sample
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
            count = self._sample.episodes
            wanted = {"cases": cases[:count]} if cases else {"episodes": count}
            result = evaluate("random", played, max_steps=self._sample.max_steps, **wanted)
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
        if isinstance(value, type) or inspect.isfunction(value):
            return self._code(value)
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
        if inspect.ismethod(value):
            return inner([value.__func__, value.__self__])
        if hasattr(value, "__array__"):  # rounded, as another processor's last digits differ
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
            return inner(array.tolist()) if array.dtype.hasobject else _digest(array.tobytes())
        if hasattr(value, "get_config"):  # Keras numbers names by how many the process has made
            config = getattr(value, "layers", None) or {**value.get_config(), "name": None}
            return inner([type(value), config])
        is_record = is_users(type(value).__module__) or dataclasses.is_dataclass(value)
        if is_record and hasattr(value, "__dict__"):
            return inner([type(value), vars(value)])
        return re.sub(r" at 0x\w+", "", repr(value))

    def _code(self, code: Any) -> str:
        """Its name. The user's source of it, and of a class's bases, becomes a part."""
        for own in code.__mro__ if isinstance(code, type) else [inspect.unwrap(code)]:
            is_readable = isinstance(own, type) or inspect.isfunction(own)
            if is_readable and is_users(own.__module__) and (texts := source_of(own)):
                known = self._parts[f"the source of {own.__name__}"]  # lambdas share one
                known += [text for text in texts if text not in known]
        return code.__name__


def _classes(env: Any) -> Iterator[type]:
    """Those of an environment's wrappers, and its own."""
    while env is not None:
        yield type(env)
        inside = getattr(env, "__dict__", {})
        env = inside.get("env", next(iter(inside.get("envs", ())), None))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
