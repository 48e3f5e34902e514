"""Saving as training goes."""

from __future__ import annotations

from pathlib import Path

from tfagents_lite.callbacks.callback import Callback
from tfagents_lite.training.checkpoint import Saver


class Checkpoint(Saver, Callback):
    """Saves the agent every period and when `fit` ends. `{steps}` in the path keeps each file.

    Another run's agent at that path is kept beside it, as `NAME.earlier-1.agent`. Unless the
    program handles SIGTERM itself, that signal saves too, and raises `SystemExit(143)`.
    """

    def _write(self, path: Path) -> None:
        self.agent.save(path, replay=self._replay)
