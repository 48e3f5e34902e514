"""Finished runs, one file each, with the conditions that they were measured under."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import inspect
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite import schedules
from tfagents_lite.envs.arcade import Atari
from tfagents_lite.errors import LoadError, SettingError, first_line
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.experiments.trial import Result
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.system.files import replacing, require_writable


class Conditions:
    """All that decides a score but the seed, defaults included, since they can change."""

    def __init__(self, cell: Cell, **more: Any) -> None:
        # Taken now, because a factory's closure may change as it is used.
        self._wanted = _conditions(cell, more)
        # What a file means that was written before a setting existed.
        bare = dataclasses.replace(cell, settings={}, evaluate_on=None, explore=False)
        self._absent = _conditions(bare, {})

    def read(self, path: Path, *needed: str) -> dict[str, Any]:
        """Refuses a run that was measured under other conditions."""
        try:
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict) or not content.keys() >= {"conditions", *needed}:
                raise ValueError("fields are missing")
        except ValueError as error:
            raise LoadError(
                f"{path} is not a run's result ({first_line(error)}). Delete it to run it again."
            ) from error
        stored = {**self._absent, **content["conditions"]}
        for name, wanted in self._wanted.items():
            if stored.get(name) != wanted:
                raise SettingError(
                    f"{path} was run with {name}={stored.get(name)!r}, not {wanted!r}. Results of "
                    "different settings are never mixed: use another folder, or delete "
                    f"{path.parent}."
                )
        return content

    def write(self, path: Path, **content: Any) -> None:
        with replacing(path) as file:
            file.write(json.dumps({**content, "conditions": self._wanted}).encode() + b"\n")


class Store:
    """A comparison's folder: `ENVIRONMENT/AGENT/seed-N.json`, and `seed-N.agent` if it is kept."""

    def __init__(self, directory: Path, cells: Sequence[Cell]) -> None:
        self._directory = directory
        if len({str(self._path(cell, 0)).casefold() for cell in cells}) < len(cells):
            raise SettingError("Two names differ only in case or punctuation; rename one.")
        require_writable(directory / "seed-0.json")
        self._conditions = {cell: Conditions(cell) for cell in cells}

    def read(self, cell: Cell) -> dict[int, Result]:
        results = {}
        for path in sorted(self._path(cell, 0).parent.glob("seed-*.json")):
            needed = "seed", "score", "reward_threshold", "curve", "warnings"
            result = self._conditions[cell].read(path, *needed)
            if cell.keep:
                result["agent"] = path.with_suffix(".agent")
            if not cell.keep or result["agent"].exists():
                results[result["seed"]] = result
        return results

    def write(self, cell: Cell, result: Result) -> None:
        """A kept agent's path takes the place of its bytes in `result`."""
        path, content = self._path(cell, result["seed"]), dict(result)
        if cell.keep:
            result["agent"] = path.with_suffix(".agent")
            with replacing(result["agent"]) as file:
                file.write(content.pop("agent"))
        self._conditions[cell].write(path, **content)

    def _path(self, cell: Cell, seed: int) -> Path:
        names = (re.sub(r"[^\w=+-]", "_", name) or "_" for name in (cell.env_name, cell.label))
        return self._directory.joinpath(*names, f"seed-{seed}.json")


def _conditions(cell: Cell, more: Mapping[str, Any]) -> dict[str, Any]:
    names = "agent", "env", "steps", "episodes", "evaluate_on", "explore"
    found = {name: getattr(cell, name) for name in names} | resolve(cell.agent, cell.settings)
    del found["seed"]
    return {name: _plain(value) for name, value in {**found, **more}.items()}


def _plain(value: Any, depth: int = 8) -> Any:
    """JSON that is equal for equal settings in any process. Classes count by name alone."""
    inner = functools.partial(_plain, depth=depth - 1)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, schedules.Schedule) and type(value).__module__ == schedules.__name__:
        return schedules.spell(value)
    if isinstance(value, Atari):
        return value.spec.kwargs
    if isinstance(value, type) or inspect.ismodule(value):
        return value.__name__
    if not depth:
        return type(value).__name__
    if isinstance(value, Mapping):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if inspect.iscode(value):
        return [hashlib.sha256(value.co_code).hexdigest()[:12], *inner(value.co_consts)]
    if inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        return inner([value.__code__, value.__defaults__, {**used.globals, **used.nonlocals}])
    if hasattr(value, "layers"):
        return inner(value.layers)
    # Keras numbers its objects' names by how many the process has made.
    state = value.get_config() if hasattr(value, "get_config") else getattr(value, "__dict__", {})
    return {type(value).__name__: inner({n: v for n, v in state.items() if n != "name"})}
