"""A comparison's folder: `ENVIRONMENT/AGENT/seed-N.json`, one file per finished run."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite import schedules
from tfagents_lite.errors import LoadError, SettingError, first_line
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.experiments.trial import Result
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.system.files import local_path, replacing

_NEEDED = {"seed", "score", "reward_threshold", "curve", "warnings", "conditions"}


class Store:
    def __init__(self, directory: str | os.PathLike[str], cells: Sequence[Cell]) -> None:
        self._directory = local_path(directory)
        if len({str(self._folder(cell)).casefold() for cell in cells}) < len(cells):
            raise SettingError("Two names differ only in case or punctuation; rename one.")
        self._directory.mkdir(parents=True, exist_ok=True)
        # Taken now, because a factory's closure may change as it is used.
        self._conditions = {self._folder(cell): _conditions(cell) for cell in cells}

    def read(self, cell: Cell) -> dict[int, Result]:
        """The cell's results by seed. Refuses any that were measured under other conditions."""
        results, wanted = {}, self._conditions[self._folder(cell)]
        for path in sorted(self._folder(cell).glob("seed-*.json")):
            result = _read(path)
            stored = result["conditions"]
            for name in {**wanted, **stored}:
                if stored.get(name) != wanted.get(name):
                    raise SettingError(
                        f"{path} was run with {name}={stored.get(name)!r}, not "
                        f"{wanted.get(name)!r}. Results of different settings are never mixed: "
                        f"use another folder, or delete {path.parent}."
                    )
            results[result["seed"]] = result
        return results

    def write(self, cell: Cell, result: Result) -> None:
        content = {**result, "conditions": self._conditions[self._folder(cell)]}
        with replacing(self._folder(cell) / f"seed-{result['seed']}.json") as file:
            file.write(json.dumps(content).encode() + b"\n")

    def _folder(self, cell: Cell) -> Path:
        names = (re.sub(r"[^\w=+-]", "_", name) or "_" for name in (cell.env_name, cell.label))
        return self._directory.joinpath(*names)


def _read(path: Path) -> Result:
    try:
        result = json.loads(path.read_bytes())
        if not isinstance(result, dict) or not result.keys() >= _NEEDED:
            raise ValueError("fields are missing")
    except ValueError as error:
        raise LoadError(
            f"{path} is not a run's result ({first_line(error)}). Delete it to run that seed again."
        ) from error
    return result


def _conditions(cell: Cell) -> dict[str, Any]:
    """All that decides a score but the seed, defaults included, since they can change."""
    settings = resolve(cell.agent, cell.settings)
    del settings["seed"]
    run = {"agent": cell.agent, "env": cell.env, "steps": cell.steps, "episodes": cell.episodes}
    return {name: _plain(value) for name, value in {**run, **settings}.items()}


def _plain(value: Any, depth: int = 8) -> Any:
    """JSON that is equal for equal settings in any process. Classes count by name alone."""
    inner = functools.partial(_plain, depth=depth - 1)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, schedules.Schedule):
        return schedules.spell(value)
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
