"""One run: train a cell with one seed and a budget, and score its final policy."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from tfagents_lite._version import __version__
from tfagents_lite.callbacks.callback import Callback
from tfagents_lite.errors import DivergenceError, TrainingWarning
from tfagents_lite.experiments.running.cells import Cell
from tfagents_lite.experiments.running.spending import Account, Budget
from tfagents_lite.policies.evaluating import Evaluation, evaluate
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.reporting import plots

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent

# Plain data, as the result's file holds it, and under "agent" the bytes of a kept agent.
Result = dict[str, Any]
# Leaving such a seed out would flatter the agent.
DIVERGED = "Training diverged; the last finite policy was scored."


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """It starts anew, or goes on from the agent that an earlier run `saved`."""

    cell: Cell
    seed: int
    budget: Budget
    saved: bytes | None = None
    callbacks: Sequence[Callback] = ()

    keeps_replay = False

    def make(self) -> Result:
        self._fill(result := Result(), Account(self.budget))
        return result

    def _fill(self, result: Result, account: Account) -> None:
        cell = self.cell
        gc.collect()  # the previous run's graphs and replay are held by reference cycles
        for spec in cell.specs:
            gymnasium.registry.setdefault(spec.id, spec)
        result.update(seed=self.seed, curve=[[], []], warnings=[], version=__version__)
        with _noting(result):
            if cell.is_fixed:
                env = cell.env if cell.evaluate_on is None else cell.evaluate_on
                result |= summary(evaluate(cell.agent, env, **self._scoring, **cell.settings))
            else:
                with cell.open(self.saved, seed=self.seed) as agent:
                    try:
                        self._train(agent, result, account)
                    except DivergenceError:
                        result["warnings"].append(DIVERGED)
                    self._record(agent, result)
                    self._score(agent, result, account)
        result["reward_threshold"] = cell.threshold  # only now is its module sure to be imported

    def _train(self, agent: Agent, result: Result, account: Account) -> None:
        agent.fit(int(self.budget.steps), callbacks=self.callbacks, verbose=0)

    def _record(self, agent: Agent, result: Result) -> None:
        with uninterrupted():
            curve = [axis.tolist() for axis in plots.curve(agent.history)]
            result.update(trained_steps=agent.steps, curve=curve)
            if self.cell.keep:
                with tempfile.TemporaryDirectory() as folder:  # this may be another machine
                    agent.save(path := Path(folder, "agent"), replay=self.keeps_replay)
                    result["agent"] = path.read_bytes()

    def _score(self, agent: Agent, result: Result, account: Account) -> None:
        if self.cell.evaluate_on is not None:
            agent.close()  # both may be one simulator, which allows one instance
        result |= summary(agent.evaluate(self.cell.evaluate_on, **self._scoring))

    @property
    def _scoring(self) -> dict[str, Any]:
        cell = self.cell
        options = {"episodes": cell.episodes, "explore": cell.explore, "cases": cell.cases or None}
        return {**options, "seed": self.seed if cell.paired else None}


def summary(evaluation: Evaluation) -> Result:
    present = {key: values[~np.isnan(values)] for key, values in evaluation.info.items()}
    return {
        "score": evaluation.mean,
        "returns": evaluation.returns.tolist(),
        "info": {key: float(values.mean()) for key, values in present.items() if len(values)},
        "costs": {key: float(sums.mean()) for key, sums in evaluation.costs.items()},
        "limits": evaluation.limits,
        "excess": evaluation.excess,
        "limit_verdicts": {key: found.words for key, found in evaluation.limit_verdicts.items()},
    }


@contextlib.contextmanager
def _noting(result: Result) -> Iterator[None]:
    """The result gains the block's seconds, and its training warnings, which are not shown."""
    began = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TrainingWarning)
        try:
            yield
        finally:
            notes = [str(w.message) for w in caught if issubclass(w.category, TrainingWarning)]
            result["warnings"] = list(dict.fromkeys([*result["warnings"], *notes]))
            result["seconds"] = round(time.perf_counter() - began, 2)
