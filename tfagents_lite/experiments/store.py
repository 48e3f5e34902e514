"""A folder of results, which one call holds at a time, and which never mixes conditions."""

from __future__ import annotations

import contextlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite import errors, schedules
from tfagents_lite.envs.arcade import Atari
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.experiments.identity import fingerprint
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.system import files

FINGERPRINT = "fingerprint.json"


@contextlib.contextmanager
def claimed(directory: str | os.PathLike[str] | None) -> Iterator[Path | None]:
    """The lock is the operating system's, so it ends with the process."""
    if directory is None:
        yield None
        return
    files.require_writable(path := files.local_path(directory) / ".lock")
    with files.holding(path):
        yield path.parent


def read(path: Path, *needed: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or not content.keys() >= {*needed}:
            raise ValueError("fields are missing")
    except ValueError as error:
        raise errors.LoadError(f"{path} is damaged ({error}). Delete it to go on.") from error
    return content


def write(path: Path, content: Mapping[str, Any]) -> None:
    with files.replacing(path) as file:
        file.write(json.dumps(content).encode() + b"\n")


def conditions(cell: Cell, **more: Any) -> dict[str, Any]:
    """The plain values that decide a score, defaults included, since they can change."""
    names = "agent", "env", "steps", "episodes", "evaluate_on", "explore", "cases"
    found = {name: getattr(cell, name) for name in names} | resolve(cell.agent, cell.settings)
    del found["seed"]
    text = json.dumps({**found, **more, "format": 2}, default=_outline, skipkeys=True)
    return json.loads(text, parse_constant=lambda word: repr(float(word)))


def require_conditions(folder: Path, results: Sequence[Any], cell: Cell, **more: Any) -> None:
    # A result from before a setting existed means its default.
    absent = conditions(Cell(cell.label, cell.agent, cell.env_name, cell.env, {}, 0, 0))
    for name, wanted in conditions(cell, **more).items():
        for stored in (result["conditions"] for result in results):
            found = stored.get(name, absent.get(name))
            # Format 1 spelled out the bytecode or the state of what is now only named.
            is_respelled = "format" not in stored and found and '"<' in json.dumps(wanted)
            if found != wanted and not is_respelled:
                raise errors.SettingError(
                    f"{folder} was run with {name}={found!r:.300}, not {wanted!r:.300}. Results of "
                    "different settings are never mixed: use another directory, or move that "
                    "folder away."
                )


def require_identity(folder: Path, has_results: bool, cells: Sequence[Cell], **more: Any) -> None:
    path, now = folder / FINGERPRINT, fingerprint(cells, **more)
    if has_results and path.exists():
        if changed := [name for name, was in read(path).items() if now.get(name, was) != was]:
            raise errors.SettingError(
                f"Since the runs in {folder}, this has changed: {'; '.join(changed[:5])}. Results "
                "of different tasks or agents are never mixed: use another directory, or move that "
                f"folder away. If the change cannot affect a score, delete {path}."
            )
        return
    if has_results:
        text = f"{folder} has no {FINGERPRINT}, so its runs are taken to be of today's code."
        warnings.warn(text, errors.TrainingWarning, stacklevel=errors.callers_level())
    write(path, now)


def _outline(value: Any) -> Any:
    """What is in code and objects is left to the fingerprint."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping | Atari):
        return value.spec.kwargs if isinstance(value, Atari) else dict(value)
    if type(value) in schedules.KINDS:
        return schedules.spell(value)
    if isinstance(value, type):
        return value.__name__
    return f"<{value if isinstance(value, os.PathLike) else type(value).__name__}>"
