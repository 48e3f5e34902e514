"""Saving as training goes."""

from __future__ import annotations

import os
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.callback import Callback, Logs


class Checkpoint(Callback):
    """Saves the agent every period and when `fit` ends. `{steps}` in the path keeps each file."""

    def __init__(
        self, path: str | os.PathLike[str], every: int = 50_000, *, replay: bool = False
    ) -> None:
        super().__init__(every)
        self._path, self._replay = file_path(path), replay

    def on_period(self, logs: Logs) -> None:
        self.agent.save(self._path.replace("{steps}", str(self.agent.steps)), replay=self._replay)

    def on_train_end(self, logs: Logs) -> None:
        with uninterrupted():
            self.on_period(logs)


def file_path(path: Any) -> str:
    """Refuses at once what would otherwise fail only after a period of training."""
    if not isinstance(path, str | os.PathLike) or os.path.isdir(os.path.expanduser(path) or "."):
        raise SettingError(f'Name a file to save to, such as "run/last.agent"; got {path!r}.')
    return os.fspath(path)
