"""Callbacks for `fit`, with periods in environment steps."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfagents_lite import checks
from tfagents_lite.errors import LoadError, SettingError, import_extra
from tfagents_lite.runtime import archive, plots
from tfagents_lite.runtime.history import tables
from tfagents_lite.runtime.interrupts import uninterrupted

if TYPE_CHECKING:
    from tfagents_lite.agent import Agent

Logs = dict[str, float]
_any_number = checks.number(-math.inf)


class Callback:
    """Subclass this and override any of the `on_` methods.

    `self.agent` is the agent in training; set its `stop_training` to True to end `fit`. `logs`
    has "steps", "episodes", the latest metrics and, once an episode has ended, "recent_return".
    """

    agent: Agent
    every: int = 1000

    def __init__(self, every: int | None = None) -> None:
        if every is not None:
            self.every = checks.checked("every", every, checks.integer())

    def on_train_begin(self, logs: Logs) -> None:
        """Called as `fit` starts."""

    def on_period(self, logs: Logs) -> None:
        """Called after the rollout that reaches each multiple of `every` total steps."""

    def on_episode_end(self, logs: Logs) -> None:
        """Called with each episode's "steps", "return" and "length", at most `every` steps late."""

    def on_train_end(self, logs: Logs) -> None:
        """Called as `fit` ends, also after Ctrl-C or an error."""


class Evaluate(Callback):
    """Evaluates the greedy policy into `history.evaluations`, and saves the best to `best_path`."""

    def __init__(
        self,
        every: int = 10_000,
        *,
        episodes: int = 10,
        env: Any = None,
        best_path: str | os.PathLike[str] | None = None,
        stop_at: float | None = None,
    ) -> None:
        super().__init__(every)
        self._episodes = checks.checked("episodes", episodes, checks.integer())
        self._stop_at = checks.checked("stop_at", stop_at, checks.optional(_any_number))
        self._env, self._best_path = env, best_path and _file_path(best_path)
        self.best = -math.inf

    def on_train_begin(self, logs: Logs) -> None:
        means: Any = self.agent.history.evaluations.get("mean", ())
        if self._best_path:
            # The file decides: a killed run may have saved it after its last checkpoint.
            means = ()
            with contextlib.suppress(LoadError, FileNotFoundError):
                header, arrays = archive.read(self._best_path)
                if header.get("run_id") == self.agent._runtime.run_id:
                    means = arrays.get("history/evaluations/mean", np.empty(0))[-1:]
        self.best = float(max(means, default=-math.inf))

    def on_period(self, logs: Logs) -> None:
        result = self.agent.evaluate(self._env, episodes=self._episodes)
        row = {"steps": self.agent.steps, "mean": result.mean, "std": result.std}
        with uninterrupted():
            tables(self.agent.history)["evaluations"].extend(row)
            if result.mean > self.best:
                self.best = result.mean
                if self._best_path:
                    self.agent.save(self._best_path)
        if self._stop_at is not None and result.mean >= self._stop_at:
            self.agent.stop_training = True


class Checkpoint(Callback):
    """Saves the agent every period and when `fit` ends. `{steps}` in the path keeps each file."""

    def __init__(
        self, path: str | os.PathLike[str], every: int = 50_000, *, replay: bool = False
    ) -> None:
        super().__init__(every)
        self._path, self._replay = _file_path(path), replay

    def on_period(self, logs: Logs) -> None:
        self.agent.save(self._path.replace("{steps}", str(self.agent.steps)), replay=self._replay)

    def on_train_end(self, logs: Logs) -> None:
        with uninterrupted():
            self.on_period(logs)


class StopAtReturn(Callback):
    """Ends `fit` once the last `episodes` training episodes average `target` or more."""

    def __init__(self, target: float, *, episodes: int = 20, every: int = 1000) -> None:
        super().__init__(every)
        self._target = checks.checked("target", target, _any_number)
        self._episodes = checks.checked("episodes", episodes, checks.integer())

    def on_period(self, logs: Logs) -> None:
        recent = tables(self.agent.history)["episodes"].column("return", -self._episodes)
        if len(recent) == self._episodes and np.mean(recent) >= self._target:
            self.agent.stop_training = True


class LivePlot(Callback):
    """Redraws `history.plot(metrics)` in a notebook, at most once in `seconds`."""

    def __init__(
        self, metrics: Sequence[str] = (), *, every: int = 2000, seconds: float = 2.0
    ) -> None:
        super().__init__(every)
        self._display = import_extra("IPython.display", "notebooks")
        import_extra("matplotlib", "plot")
        self._metrics, self._seconds = metrics, seconds

    def on_train_begin(self, logs: Logs) -> None:
        self._handle, self._due = None, 0.0

    def on_period(self, logs: Logs) -> None:
        if time.monotonic() >= self._due:
            self._draw()

    def on_train_end(self, logs: Logs) -> None:
        self._draw()

    def _draw(self) -> None:
        picture = self._display.Image(plots.take_png(self.agent.history.plot(self._metrics)))
        if self._handle is None:
            self._handle = self._display.display(picture, display_id=True)
        else:
            self._handle.update(picture)
        self._due = time.monotonic() + self._seconds


def _file_path(path: Any) -> str:
    """Refuses at once what would otherwise fail only after a period of training."""
    if not isinstance(path, str | os.PathLike) or os.path.isdir(os.path.expanduser(path) or "."):
        raise SettingError(f'Name a file to save to, such as "run/last.agent"; got {path!r}.')
    return os.fspath(path)
