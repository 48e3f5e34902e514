"""One trial of a search, which ends itself if it falls behind, and so can run anywhere."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.experiments.trial import DIVERGED, run_trial
from tfagents_lite.training.callback import Callback, Logs

FIRST_PRUNED_TENTH = 4
Bars = dict[int, float]  # the return to have reached by each tenth of the budget
Outcome = dict[str, Any]


class _Behind(Exception):
    pass


class _Judge(Callback):
    def __init__(self, steps: int, bars: Bars) -> None:
        super().__init__(-(-steps // 10))
        self._bars, self.has_begun = bars, False
        self.curve: list[tuple[int, float]] = []

    def on_train_begin(self, logs: Logs) -> None:
        self.has_begun = True

    def on_period(self, logs: Logs) -> None:
        if "recent_return" in logs and (tenth := int(logs["steps"]) // self.every) < 10:
            self.curve.append((tenth, logs["recent_return"]))
            if tenth in self._bars and max(value for _, value in self.curve) < self._bars[tenth]:
                raise _Behind


def run_candidate(cells: Sequence[Cell], seed: int, bars: Sequence[Bars]) -> Outcome:
    """Its "state" is complete, pruned, diverged, or the agent's refusal of these settings."""
    began, state, scores, curves = time.perf_counter(), "complete", [], []
    for cell, own in zip(cells, bars, strict=True):
        judge = _Judge(cell.steps, own)
        curves.append(judge.curve)
        try:
            result = run_trial(cell, seed, [judge])
            scores.append(result["score"])
            state = "diverged" if DIVERGED in result["warnings"] else state
        except _Behind:
            state = "pruned"
        except SettingError as error:
            if judge.has_begun:
                raise
            state = f"refused: {error}"
        if state != "complete":
            curves *= state == "pruned"
            break
    seconds = round(time.perf_counter() - began, 2)
    return {"state": state, "scores": scores, "curves": curves, "seconds": seconds}
