"""The run folder: settings as JSON, history as CSV, and TensorBoard events."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.errors import MissingExtraError, SettingError
from tfagents_lite.system.files import local_path, replacing
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.reporting import csv_files
from tfagents_lite.training.reporting.events import EventLog
from tfagents_lite.training.reporting.history import SETTINGS_FILE, TABLES, read_settings, tables
from tfagents_lite.training.reporting.recorder import Recorder

WRITE_SECONDS = 2.0
HISTOGRAM_PERIOD = 10_000


@dataclasses.dataclass(frozen=True)
class Subject:
    """What the log needs of an agent."""

    recorder: Recorder
    describe: Callable[[], dict[str, Any]]
    histograms: Callable[[], dict[str, np.ndarray]]
    warn: Callable[[str, str], None]


class RunLog:
    """Mirrors the agent's history, which checkpoints hold too.

    If the folder does not end where the agent stands (the run was killed, or resumed from an
    earlier checkpoint), the old logs go into a zip file and are written anew from the history.
    """

    def __init__(self, run: Subject, directory: str | os.PathLike[str]) -> None:
        self._run, self._recorder, self._directory = run, run.recorder, local_path(directory)
        self._tables = tables(run.recorder.history)
        if self._directory.is_file():
            raise SettingError(f"log_dir must be a folder, and {self._directory} is a file.")
        previous, settings = read_settings(self._directory), self._directory / SETTINGS_FILE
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
        self._in_csv = dict(self._written)  # falls behind while a file is locked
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
        if self._in_csv == self._written:
            with self._unless_locked(SETTINGS_FILE):
                self._write_settings(logged_steps=self._recorder.steps)

    def update(self) -> None:
        if time.monotonic() >= self._due:
            self._write(last=False)
            self._due = time.monotonic() + WRITE_SECONDS

    @uninterrupted()
    def _write(self, last: bool) -> None:
        new = {name: table.rows(self._written[name]) for name, table in self._tables.items()}
        for name, table in self._tables.items():
            self._written[name] = len(table)
            if len(table) > self._in_csv[name]:
                with self._unless_locked(f"{name}.csv"):
                    self._append(name)
                    self._in_csv[name] = len(table)
        if self._events:
            self._events.add_scalars(new)
            steps = self._recorder.steps
            since = steps - self._histogram_steps
            if since >= (1 if last else HISTOGRAM_PERIOD) and (samples := self._run.histograms()):
                self._events.add_histograms(samples, steps)
                self._histogram_steps = steps
            self._events.flush()

    def _append(self, name: str) -> None:
        table, start = self._tables[name], self._in_csv[name]
        header = csv_files.header(new := table.rows(start))
        with (self._directory / f"{name}.csv").open("ab+") as file:
            file.seek(0)
            # There may be a new column, or an editor may have saved the file in its own way.
            is_ours = start and file.read(len(header)) == header
            if not (is_ours and file.seek(-1, os.SEEK_END) and file.read() == b"\n"):
                file.truncate(0)
                file.write(header)
                new = table.rows()
            file.write(csv_files.body(new))

    @contextlib.contextmanager
    def _unless_locked(self, name: str) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            self._run.warn(
                f"{self._directory / name} cannot be written; close the program that has it open.",
                "Training goes on, and the file catches up once it is free, in this fit or the "
                "next. agent.history and saved agents hold every row.",
            )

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
                    with self._unless_locked(path.name):
                        kept.write(path, path.name)
            for path in files:
                with self._unless_locked(path.name):
                    path.unlink()

    def _write_settings(self, logged_steps: int | None) -> None:
        description = {**self._run.describe(), "logged_steps": logged_steps}
        with replacing(self._directory / SETTINGS_FILE) as file:
            file.write(json.dumps(description, indent=2).encode() + b"\n")
