"""Judging the policy as training goes."""

from __future__ import annotations

import contextlib
import math
import os
from typing import Any

import numpy as np

from tfagents_lite.agent import runtime_of
from tfagents_lite.callbacks.checkpoint import file_path
from tfagents_lite.errors import LoadError
from tfagents_lite.reporting.history import tables
from tfagents_lite.settings import checks
from tfagents_lite.storage import archive
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.callback import Callback, Logs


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
        self._stop_at = checks.checked(
            "stop_at", stop_at, checks.optional(checks.number(-math.inf))
        )
        self._env, self._best_path = env, best_path and file_path(best_path)
        self.best = -math.inf

    def on_train_begin(self, logs: Logs) -> None:
        means: Any = self.agent.history.evaluations.get("mean", ())
        if self._best_path:
            # The file decides: a killed run may have saved it after its last checkpoint.
            means = ()
            with contextlib.suppress(LoadError, FileNotFoundError):
                header, arrays = archive.read(self._best_path)
                if header.get("run_id") == runtime_of(self.agent).recorder.run_id:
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


class StopAtReturn(Callback):
    """Ends `fit` once the last `episodes` training episodes average `target` or more."""

    def __init__(self, target: float, *, episodes: int = 20, every: int = 1000) -> None:
        super().__init__(every)
        self._target = checks.checked("target", target, checks.number(-math.inf))
        self._episodes = checks.checked("episodes", episodes, checks.integer())

    def on_period(self, logs: Logs) -> None:
        recent = tables(self.agent.history)["episodes"].column("return", -self._episodes)
        if len(recent) == self._episodes and np.mean(recent) >= self._target:
            self.agent.stop_training = True
