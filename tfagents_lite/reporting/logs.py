"""The run folder: settings as JSON, history as CSV, and TensorBoard events."""

from __future__ import annotations

import contextlib
import csv
import itertools
import json
import math
import os
import time
import zipfile
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfagents_lite.errors import MissingExtraError, SettingError
from tfagents_lite.reporting.events import EventLog
from tfagents_lite.reporting.history import SETTINGS_FILE, TABLES, tables
from tfagents_lite.reporting.recorder import Recorder
from tfagents_lite.system.files import replacing
from tfagents_lite.system.interrupts import uninterrupted

WRITE_SECONDS = 2.0
HISTOGRAM_PERIOD = 10_000


class Run(Protocol):
    recorder: Recorder

    def describe(self) -> dict[str, Any]:
        """The agent, its settings and its environment, as JSON."""

    def histograms(self) -> dict[str, np.ndarray]:
        """Samples by name; none if the agent keeps none."""

    def warn(self, symptom: str, advice: str) -> None: ...


class RunLog:
    """Mirrors the agent's history, which checkpoints hold too.

    If the folder does not end where the agent stands (the run was killed, or resumed from an
    earlier checkpoint), the old logs go into a zip file and are written anew from the history.
    """

    def __init__(self, run: Run, directory: str | os.PathLike[str]) -> None:
        self._run, self._recorder, self._directory = run, run.recorder, Path(directory).expanduser()
        self._tables = tables(run.recorder.history)
        if self._directory.is_file():
            raise SettingError(f"log_dir must be a folder, and {self._directory} is a file.")
        previous, settings = {}, self._directory / SETTINGS_FILE
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            previous = dict(json.loads(settings.read_bytes()))
        if (settings.exists() or self._files()) and previous.get("run_id") != run.recorder.run_id:
            raise SettingError(
                f"{self._directory} already holds another run. Choose a new log_dir, or resume "
                "that run from its checkpoint."
            )
        self._continues = previous.get("logged_steps") == run.recorder.steps

    def __enter__(self) -> None:
        self._directory.mkdir(parents=True, exist_ok=True)
        self._write_settings(logged_steps=None)
        if not self._continues:
            self._set_aside()
        self._written = {n: len(t) if self._continues else 0 for n, t in self._tables.items()}
        self._events: EventLog | None = None
        try:
            self._events = EventLog(self._directory)
        except MissingExtraError as error:
            self._run.warn("Logging to CSV only, without TensorBoard.", str(error))
        self._due, self._histogram_steps = 0.0, self._recorder.steps

    @uninterrupted()
    def __exit__(self, *details: Any) -> None:
        self._write(last=True)
        if self._events:
            self._events.close()
        self._write_settings(logged_steps=self._recorder.steps)

    def update(self) -> None:
        if time.monotonic() >= self._due:
            self._write(last=False)
            self._due = time.monotonic() + WRITE_SECONDS

    @uninterrupted()
    def _write(self, last: bool) -> None:
        new = {name: table.rows(self._written[name]) for name, table in self._tables.items()}
        for name, table in self._tables.items():
            if len(table) > self._written[name]:
                self._append(name, new[name])
                self._written[name] = len(table)
        if self._events:
            self._events.add_scalars(new)
            steps = self._recorder.steps
            since = steps - self._histogram_steps
            if since >= (1 if last else HISTOGRAM_PERIOD) and (samples := self._run.histograms()):
                self._events.add_histograms(samples, steps)
                self._histogram_steps = steps
            self._events.flush()

    def _append(self, name: str, columns: dict[str, Any]) -> None:
        path = self._directory / f"{name}.csv"
        header = None
        if path.exists():
            with path.open(newline="", encoding="utf-8") as file:
                header = next(csv.reader(file), None)
        is_new = header != list(columns)
        if is_new:
            columns = self._tables[name].rows()
        with path.open("w" if is_new else "a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerows([columns] if is_new else [])
            rows = zip(*(column.tolist() for column in columns.values()), strict=True)
            writer.writerows(["" if math.isnan(x) else f"{x:.12g}" for x in row] for row in rows)

    def _files(self) -> list[Path]:
        logs = (self._directory / f"{name}.csv" for name in TABLES)
        return [*filter(Path.exists, logs), *self._directory.glob("events.out.tfevents.*")]

    def _set_aside(self) -> None:
        if files := self._files():
            names = (self._directory / f"superseded-{n}.zip" for n in itertools.count(1))
            target = next(name for name in names if not name.exists())
            with (
                replacing(target) as file,
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as kept,
            ):
                for path in files:
                    kept.write(path, path.name)
            for path in files:
                path.unlink()

    def _write_settings(self, logged_steps: int | None) -> None:
        description = {**self._run.describe(), "logged_steps": logged_steps}
        with replacing(self._directory / SETTINGS_FILE) as file:
            file.write(json.dumps(description, indent=2).encode() + b"\n")
