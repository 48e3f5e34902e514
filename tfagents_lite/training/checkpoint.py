"""Saving during training, so that no run's work is ever replaced by another's."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.errors import SettingError, TrainingWarning, callers_level
from tfagents_lite.system import files
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.hooks import Hooks, Logs
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.storage import restoring, saving

# Between a run folder's saves pass this many seconds, and this many times as long as one takes.
KEEP_SECONDS, KEEP_FACTOR = 10.0, 50


class Saver(Hooks):
    """Saves every period, and as training ends."""

    saved: Path | None = None

    def __init__(
        self, path: str | os.PathLike[str], every: int = 50_000, *, replay: bool = True
    ) -> None:
        super().__init__(every)
        self.path, self._replay = file_path(path), replay

    def writes_in(self, folder: str | os.PathLike[str]) -> bool:
        return files.local_path(folder).resolve() in files.local_path(self.path).resolve().parents

    def on_train_begin(self, logs: Logs) -> None:
        self.saved = None
        files.require_writable(self.path)

    def on_period(self, logs: Logs) -> None:
        path = self.path.replace("{steps}", str(self._runtime.steps))
        self.saved = keep(self._runtime, path, self._write)

    def on_train_end(self, logs: Logs) -> None:
        self.on_period(logs)

    def _attach(self, runtime: Runtime) -> None:
        super()._attach(runtime)
        self._runtime = runtime

    def _write(self, path: Path) -> None:
        saving.write(self._runtime, path, self._replay)  # with no warning of what the file lacks


class FolderKeeper(Saver):
    """A run folder's own checkpoint. It goes by the clock, since steps may take any time."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(path := files.local_path(folder) / "last.agent", every=2**53)
        self._due = time.monotonic() + KEEP_SECONDS * path.exists()

    def _is_due(self, before: int, now: int) -> bool:
        return time.monotonic() >= self._due

    def on_period(self, logs: Logs) -> None:
        began = time.monotonic()
        try:
            super().on_period(logs)
        except (OSError, SettingError) as error:  # nobody asked for it, so it ends no run
            self._runtime.warn(f"{self.path} cannot be written.", str(error))
        self._due = time.monotonic() + max(KEEP_SECONDS, KEEP_FACTOR * (time.monotonic() - began))


@uninterrupted()
def keep(runtime: Runtime, path: str | os.PathLike[str], save: Callable[[Path], Any]) -> Path:
    """Save so that only this agent's own past is replaced. Returns where the new file is."""
    target, notes = files.local_path(path), []
    real, spare = target.resolve(), files.unplaced(target.resolve())
    if real.is_file() and real.stat().st_size and not restoring.is_own_past(runtime, real):
        names = (real.with_stem(f"{real.stem}.earlier-{n}") for n in itertools.count(1))
        try:
            kept = real.rename(next(name for name in names if not name.exists()))
            notes.append(f"{path} held another run's work, which is kept as {kept}.")
        except PermissionError:
            notes.append(f"{path} is another run's and is locked, so this one is kept as {spare}.")
            target = spare
    try:
        save(target)
    except files.Locked as locked:
        notes.append(str(locked))
        target = spare
    finally:  # afterwards, so that the file exists even where warnings are errors
        if notes:
            warnings.warn(" ".join(notes), TrainingWarning, stacklevel=callers_level())
    return target


@contextlib.contextmanager
def say_where(savers: Sequence[Saver]) -> Iterator[None]:
    """An error that ends training names the files from which it can go on."""
    try:
        yield
    except Exception as error:
        if paths := [str(saver.saved) for saver in savers if saver.saved]:
            note = f"The agent is saved in {' and '.join(paths)}; tfl.load goes on from there."
            if sys.version_info >= (3, 11):
                error.add_note(note)
            else:
                print(note, file=sys.stderr)
        raise


def file_path(path: Any) -> str:
    """Refuses at once what would otherwise fail only after a period of training."""
    if not isinstance(path, str | os.PathLike) or files.local_path(path).is_dir():
        raise SettingError(f'Name a file to save to, such as "run/last.agent"; got {path!r}.')
    return os.fspath(path)
