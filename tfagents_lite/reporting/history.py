"""What happened during training."""

from __future__ import annotations

import array
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.errors import LoadError
from tfagents_lite.reporting import csv_files, plots

TABLES = ("episodes", "metrics", "evaluations")
INFO_PREFIX = "info/"
SETTINGS_FILE = "settings.json"


class Table:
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

    def rows(self, start: int = 0) -> dict[str, np.ndarray]:
        """Copies of the columns from `start` on."""
        return {name: np.array(values[start:]) for name, values in self._columns.items()}

    def column(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        return np.array(self._columns.get(name, [])[start:stop], np.float64)


class History:
    """Episodes, metrics and evaluations, as NumPy arrays in order of time."""

    def __init__(self, tables: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self._tables = {name: Table((tables or {}).get(name)) for name in TABLES}

    @classmethod
    def read(cls, log_dir: str | os.PathLike[str]) -> History:
        """The history in a run folder, which may still be growing."""
        folder = Path(log_dir).expanduser()
        paths = {name: folder / f"{name}.csv" for name in TABLES}
        if not any(path.is_file() for path in (folder / SETTINGS_FILE, *paths.values())):
            raise LoadError(f"{log_dir} is no run folder: it has no episodes.csv or metrics.csv.")
        return cls({name: csv_files.read(path) for name, path in paths.items() if path.is_file()})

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
        """Each of `info_keys` at each episode's end; NaN where it was absent."""
        columns = self._tables["episodes"].rows().items()
        return {n.removeprefix(INFO_PREFIX): v for n, v in columns if n.startswith(INFO_PREFIX)}

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """Means over about 1,000 steps each, with the key "steps". NaN before learning starts."""
        return self._tables["metrics"].rows()

    @property
    def evaluations(self) -> dict[str, np.ndarray]:
        """The "steps", "mean" and "std" of each run of the `Evaluate` callback."""
        return self._tables["evaluations"].rows()

    def plot(self, metrics: Sequence[str] = (), path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of returns and the named metrics, also saved if `path` is given."""
        return plots.plot_history(self, [metrics] if isinstance(metrics, str) else metrics, path)

    def __repr__(self) -> str:
        recent = self._tables["episodes"].column("return", -20)
        text = f", recent return {recent.mean():.1f}" if len(recent) else ""
        return f"History({len(self._tables['episodes']):,} episodes{text})"


def tables(history: History) -> dict[str, Table]:
    """Write access, for the package's own use."""
    return history._tables
