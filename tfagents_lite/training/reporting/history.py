"""What happened during training."""

from __future__ import annotations

import array
import contextlib
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.errors import LoadError
from tfagents_lite.evidence import significant
from tfagents_lite.system.files import local_path
from tfagents_lite.training.reporting import csv_files, plots

TABLES = ("episodes", "metrics", "evaluations", "logged")
INFO_PREFIX = "info/"
SETTINGS_FILE = "settings.json"


class Columns:
    """Named float columns of equal length; NaN fills the gaps."""

    def __init__(self, columns: Mapping[str, Any] | None = None) -> None:
        self._columns: dict[str, array.array[float]] = {}
        self._length = 0
        self.extend(columns or {})

    def __len__(self) -> int:
        return self._length

    def extend(self, columns: Mapping[str, Any]) -> None:
        new = {name: np.asarray(values, np.float64).ravel() for name, values in columns.items()}
        lengths = {len(values) for values in new.values()} or {0}
        if len(lengths) > 1:
            raise ValueError("columns differ in length")
        count = lengths.pop()
        for name in {**self._columns, **new}:
            if name not in self._columns:
                self._columns[name] = array.array("d", [math.nan]) * self._length
            values = new[name] if name in new else np.full(count, math.nan)
            self._columns[name].frombytes(values.tobytes())
        self._length += count

    def put(self, row: Mapping[str, float]) -> None:
        """Fill the gaps of the last row if it has the same "steps"; otherwise add a row."""
        last = {name: x[-1] for name, x in self._columns.items() if x and not math.isnan(x[-1])}
        if last.get("steps") == row["steps"] and last.keys() & row.keys() == {"steps"}:
            for values in self._columns.values():
                values.pop()
            self._length, row = self._length - 1, {**last, **row}
        self.extend(row)

    def rows(self, start: int = 0) -> dict[str, np.ndarray]:
        """Copies of the columns from `start` on."""
        return {name: np.array(values[start:]) for name, values in self._columns.items()}

    def column(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.array(self._columns.get(name, [])[start:stop], np.float64)


class History:
    """Episodes, metrics and evaluations, as NumPy arrays in order of time."""

    def __init__(self, tables: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self._tables = {name: Columns((tables or {}).get(name)) for name in TABLES}

    @classmethod
    def read(cls, log_dir: str | os.PathLike[str]) -> History:
        """The history in a run folder, which may still be growing."""
        folder = local_path(log_dir)
        paths = {name: folder / f"{name}.csv" for name in TABLES}
        if not any(path.is_file() for path in (folder / SETTINGS_FILE, *paths.values())):
            raise LoadError(f"{log_dir} is no run folder: it has no episodes.csv or metrics.csv.")
        is_open = read_settings(folder).get("logged_steps", 0) is None
        return cls(
            {n: csv_files.read(path, is_open) for n, path in paths.items() if path.is_file()}
        )

    @property
    def episode_returns(self) -> np.ndarray:
        """The sum of raw rewards of each finished episode."""
        return self._tables["episodes"].column("return")

    @property
    def episode_lengths(self) -> np.ndarray:
        return self._tables["episodes"].column("length").astype(np.int64)

    @property
    def episode_steps(self) -> np.ndarray:
        """The agent's total steps when each episode ended."""
        return self._tables["episodes"].column("steps").astype(np.int64)

    @property
    def episode_info(self) -> dict[str, np.ndarray]:
        """Each of `info_keys` for each episode; NaN where it was absent."""
        columns = self._tables["episodes"].rows().items()
        return {n.removeprefix(INFO_PREFIX): v for n, v in columns if n.startswith(INFO_PREFIX)}

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """Means over about 1,000 steps each, with the key "steps". NaN before learning starts."""
        return self._tables["metrics"].rows()

    @property
    def evaluations(self) -> dict[str, np.ndarray]:
        """The "steps", "mean", "std" and "info/KEY" of `Evaluate`; with a name, "NAME/mean"."""
        return self._tables["evaluations"].rows()

    @property
    def logged(self) -> dict[str, np.ndarray]:
        """The numbers that callbacks added to their `logs`, with the key "steps"."""
        return self._tables["logged"].rows()

    def plot(self, metrics: Sequence[str] = (), path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of returns and the named metrics, info keys or logged numbers.

        It is also saved if `path` is given.
        """
        return plots.plot_history(self, metrics, path)

    def __repr__(self) -> str:
        recent = self._tables["episodes"].column("return", -20)
        text = f", recent return {significant(recent.mean())}" if len(recent) else ""
        return f"History({len(self._tables['episodes']):,} episodes{text})"


def read_settings(folder: Path) -> dict[str, Any]:
    """Its "logged_steps" is None while a run is writing, and after one was killed."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((folder / SETTINGS_FILE).read_bytes()))
    return {}


def tables(history: History) -> dict[str, Columns]:
    """Write access, for the package's own use."""
    return history._tables
