"""The results of runs, in a folder that one call holds at a time and that never mixes tasks."""

from __future__ import annotations

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite import errors, schedules
from tfagents_lite.envs.arcade import Atari
from tfagents_lite.experiments.running import documents, migrations
from tfagents_lite.experiments.running.cells import Cell
from tfagents_lite.experiments.running.identity import Sample, fingerprint
from tfagents_lite.experiments.running.runs import Result, Run
from tfagents_lite.experiments.running.spending import Budget
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.system import files, interrupts

FINGERPRINT = "fingerprint.json"
_ELSEWHERE = "use another directory, or move that folder away."


@contextlib.contextmanager
def claimed(directory: str | os.PathLike[str] | None) -> Iterator[Path | None]:
    """The lock is the operating system's, so it ends with the process."""
    if directory is None:
        yield None
        return
    files.require_writable(path := files.local_path(directory) / ".lock")
    with files.holding(path):
        yield path.parent


class Store:
    """Each cell's `results` by seed. A folder keeps agents' as `ENVIRONMENT/AGENT/seed-N.json`.

    A result's "agent" is then the path of `seed-N.agent` beside it, and otherwise its bytes.
    """

    def __init__(self, folder: Path | None, cells: Sequence[Cell]) -> None:
        self.results: dict[Cell, dict[int, Result]] = {cell: {} for cell in cells}
        self._homes = {c: folder / _subfolder(c) for c in cells if folder and not c.is_fixed}
        if len({str(home).casefold() for home in self._homes.values()}) < len(self._homes):
            raise errors.SettingError("Two names differ only in case or punctuation; rename one.")
        # Taken now, because an argument may change as it is used.
        self._conditions = {cell: conditions(cell) for cell in self._homes}
        self._stored: dict[Cell, list[Mapping[str, Any]]] = {cell: [] for cell in self._homes}
        for cell, home in self._homes.items():
            for path in home.glob("seed-*.json"):
                result = documents.read(path, "seed", "curve", "warnings", "conditions")
                self._stored[cell].append(result["conditions"])
                kept = {"agent": path.with_suffix(".agent")} if cell.keep else {}
                if not kept or kept["agent"].exists():
                    self.results[cell][result["seed"]] = migrations.upgraded(result) | kept

    def require_same_settings(self) -> None:
        for cell, home in self._homes.items():
            require_conditions(home, self._stored[cell], self._conditions[cell], defaults(cell))

    def require_same_tasks(self) -> None:
        for cell, home in self._homes.items():
            require_identity(home, bool(self._stored[cell]), fingerprint([cell], Sample()))

    def missing(self, seeds: Sequence[int]) -> list[Run]:
        pairs = [(cell, seed) for cell in self.results for seed in seeds]
        return [Run(c, seed, Budget(c.steps)) for c, seed in pairs if seed not in self.results[c]]

    def keep(self, cell: Cell, result: Result) -> None:
        with interrupts.uninterrupted():
            if home := self._homes.get(cell):
                path, kept = home / f"seed-{result['seed']}.json", {}
                if cell.keep:
                    kept["agent"] = path.with_suffix(".agent")
                    with files.replacing(kept["agent"]) as file:
                        file.write(result.pop("agent"))
                documents.write(path, {**result, "conditions": self._conditions[cell]})
                result |= kept
            self.results[cell][result["seed"]] = result

    def saved(self, cell: Cell, seed: int) -> bytes | None:
        """The agent that a run can go on from."""
        kept = self.results[cell].get(seed, {}).get("agent")
        return kept.read_bytes() if isinstance(kept, Path) else kept


def conditions(cell: Cell, **more: Any) -> dict[str, Any]:
    """The plain values that decide a score, defaults included, since they can change."""
    names = "agent", "env", "steps", "episodes", "evaluate_on", "explore", "cases"
    found = {name: getattr(cell, name) for name in names}
    found |= resolve(cell.agent_class, cell.settings)
    del found["seed"]
    return outlined({**found, **more})


def defaults(cell: Cell) -> dict[str, Any]:
    """What a result from before a setting existed means by its silence."""
    return conditions(Cell(cell.label, cell.agent, cell.env_name, cell.env, {}, 0, 0))


def outlined(values: Mapping[str, Any]) -> dict[str, Any]:
    """As a file holds them. What is in code and objects is left to the fingerprint."""
    text = json.dumps({**values, "format": documents.FORMAT}, default=_outline, skipkeys=True)
    return json.loads(text, parse_constant=lambda word: repr(float(word)))


def require_conditions(
    folder: Path,
    earlier: Iterable[Mapping[str, Any]],
    now: Mapping[str, Any],
    absent: Mapping[str, Any],
) -> None:
    for stored in earlier:
        if stored.get("format", 1) > documents.FORMAT:
            raise errors.LoadError(f"{folder} is from a newer release. Upgrade tfagents_lite.")
        for name, wanted in now.items():
            found = stored.get(name, absent.get(name))
            if name != "format" and found != wanted and not migrations.agrees(stored, name, wanted):
                raise errors.SettingError(
                    f"{folder} was run with {name}={found!r:.300}, not {wanted!r:.300}. Results of "
                    f"different settings are never mixed: {_ELSEWHERE}"
                )


def require_identity(folder: Path, has_results: bool, now: Mapping[str, str]) -> None:
    path = folder / FINGERPRINT
    stored = documents.read(path) if has_results and path.exists() else {}
    if "parts" in stored:
        if changed := [name for name, was in stored["parts"].items() if now.get(name, was) != was]:
            raise errors.SettingError(
                f"Since the runs in {folder}, this has changed: {'; '.join(changed[:5])}. Results "
                f"of different tasks or agents are never mixed: {_ELSEWHERE} If the change cannot "
                f"affect a score, delete {path}."
            )
        return
    if has_results and not migrations.vouches(stored, now):
        text = (
            f"No {FINGERPRINT} vouches for {folder}, so its runs are taken to be of today's code."
        )
        warnings.warn(text, errors.TrainingWarning, stacklevel=errors.callers_level())
    documents.write(path, {"format": documents.FORMAT, "parts": now})


def _subfolder(cell: Cell) -> Path:
    return Path(*(re.sub(r"[^\w=+-]", "_", name) or "_" for name in (cell.env_name, cell.label)))


def _outline(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping | Atari):
        return value.spec.kwargs if isinstance(value, Atari) else dict(value)
    if type(value) in schedules.KINDS:
        return schedules.spell(value)
    if isinstance(value, type):
        return value.__name__
    return f"<{value if isinstance(value, os.PathLike) else type(value).__name__}>"
