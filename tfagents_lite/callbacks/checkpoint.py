"""Saving as training goes."""

from __future__ import annotations

import os
import warnings
from typing import Any

from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.system import files
from tfagents_lite.system.interrupts import Interrupts, uninterrupted
from tfagents_lite.training.callback import Callback, Logs


class Checkpoint(Callback):
    """Saves the agent every period and when `fit` ends. `{steps}` in the path keeps each file.

    Unless the program handles SIGTERM itself, that signal saves too, and raises `SystemExit(143)`.
    """

    def __init__(
        self, path: str | os.PathLike[str], every: int = 50_000, *, replay: bool = False
    ) -> None:
        super().__init__(every)
        self.path, self._replay = file_path(path), replay

    def on_train_begin(self, logs: Logs) -> None:
        files.require_writable(self.path)
        Interrupts.exit_on_sigterm()

    def on_period(self, logs: Logs) -> None:
        path = self.path.replace("{steps}", str(self.agent.steps))
        try:
            self.agent.save(path, replay=self._replay)
        except files.Locked as locked:
            warnings.warn(str(locked), TrainingWarning, stacklevel=2)

    def on_train_end(self, logs: Logs) -> None:
        with uninterrupted():
            self.on_period(logs)


def file_path(path: Any) -> str:
    """Refuses at once what would otherwise fail only after a period of training."""
    if not isinstance(path, str | os.PathLike) or files.local_path(path).is_dir():
        raise SettingError(f'Name a file to save to, such as "run/last.agent"; got {path!r}.')
    return os.fspath(path)
