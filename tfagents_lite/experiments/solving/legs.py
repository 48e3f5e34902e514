"""One stretch of one candidate's training, in whichever process has room for it."""

from __future__ import annotations

import dataclasses
import gc
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.errors import DivergenceError
from tfagents_lite.evaluation.collecting import collect
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.experiments.solving.probing import Candidate
from tfagents_lite.experiments.solving.task import Meter, Task
from tfagents_lite.experiments.trial import DIVERGED, noted_warnings
from tfagents_lite.reporting import plots
from tfagents_lite.training.callback import Callback, Logs
from tfagents_lite.training.health import is_clearly_above


@dataclasses.dataclass
class Leg:
    """`run` gives it back, with its candidate and `saved` brought up to date."""

    task: Task
    cell: Cell
    candidate: Candidate
    saved: bytes | None
    seconds: float
    least_seconds: float  # of training, however long it took to compile
    allowance: float  # steps, those of scoring included
    trial: dict[str, Any] | None  # the arguments of `evaluate`; None where there is no rival
    used: int = 0
    was_interrupted: bool = False

    def run(self) -> Leg:
        began, before, own = time.monotonic(), Meter.used, self.candidate
        gc.collect()  # the last leg's replay is held by reference cycles
        for spec in self.cell.specs:
            gymnasium.registry.setdefault(spec.id, spec)
        with (
            tempfile.TemporaryDirectory() as folder,
            noted_warnings() as notes,
            self._open() as agent,
        ):
            scoring = self.trial["episodes"] * self.trial["max_steps"] if self.trial else 0
            notes += self._train(agent, began + self.seconds, self.allowance - scoring)
            with Meter.allowing(self.allowance - (Meter.used - before)):
                if self.trial and not self.was_interrupted:
                    result = agent.evaluate(**self.trial)
                    own.score, own.excess = result.mean, result.excess
            agent.save(path := Path(folder, "agent"))
            own.steps = agent.steps
            own.curve = [axis.tolist() for axis in plots.curve(agent.history)]
            own.is_improving = _is_rising(agent.history.episode_returns)
            saved = path.read_bytes()
        own.warnings = list(dict.fromkeys(notes))
        # Without the task and the cell, which plain pickle may be unable to send back.
        done = {"task": None, "cell": None, "saved": saved, "used": Meter.used - before}
        return dataclasses.replace(self, **done)  # type: ignore[arg-type]

    def _open(self) -> Any:
        if self.saved is None:
            return self.cell.open(seed=self.task.seed)
        return self.task.load(self.saved)

    def _train(self, agent: Any, deadline: float, allowance: float) -> list[str]:
        task, warm_steps = self.task, self.candidate.warm_steps
        try:
            with Meter.allowing(allowance):
                if warm_steps and self.saved is None:
                    count = int(min(warm_steps, allowance / 2))
                    logs = collect(task.baseline, task.env, count, clip_actions=True, **task.making)
                    agent.imitate(logs, verbose=0)
                agent.fit(2**40, callbacks=[_Clock(deadline, self.least_seconds)], verbose=0)
        except DivergenceError:
            return [DIVERGED]
        except KeyboardInterrupt:  # only a leg in the user's own process gets one
            self.was_interrupted = True
        return []


class _Clock(Callback):
    every = 2**53

    def __init__(self, deadline: float, least_seconds: float) -> None:
        self._deadline, self._owed = deadline, least_seconds

    def on_period(self, logs: Logs) -> None:
        self.agent.stop_training = True

    def _is_due(self, before: int, now: int) -> bool:
        self._deadline, self._owed = max(self._deadline, time.monotonic() + self._owed), -math.inf
        return time.monotonic() >= self._deadline


def _is_rising(returns: np.ndarray) -> bool:
    """Whether the last eighth of the episodes clearly beat the quarter before it."""
    if (count := len(returns) // 8) < 3:
        return False
    return is_clearly_above(returns[-count:], returns[-3 * count : -count])
