"""One run: train a cell with one seed, and score its final policy."""

from __future__ import annotations

import contextlib
import gc
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfagents_lite._version import __version__
from tfagents_lite.errors import DivergenceError, TrainingWarning
from tfagents_lite.evaluation.evaluating import Evaluation, evaluate
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.reporting import plots
from tfagents_lite.training.callback import Callback

Result = dict[str, Any]
# Leaving such a seed out would flatter the agent.
DIVERGED = "Training diverged; the last finite policy was scored."


def run_trial(cell: Cell, seed: int, callbacks: Sequence[Callback] = ()) -> Result:
    """Plain data, as the result's file holds it, and under "agent" the bytes of a kept agent."""
    gc.collect()  # the previous run's graphs and replay are held by reference cycles
    for spec in cell.specs:
        gymnasium.registry.setdefault(spec.id, spec)
    result: Result = {"seed": seed, "curve": [[], []]}
    options: dict[str, Any] = {"episodes": cell.episodes, "explore": cell.explore}
    options["seed"] = seed if cell.paired else None
    if cell.cases:
        options["cases"] = cell.cases
    with _noting(result) as notes:
        if cell.is_fixed:
            env = cell.env if cell.evaluate_on is None else cell.evaluate_on
            return _scored(result, cell, evaluate(cell.agent, env, **options, **cell.settings))
        with cell.open(seed=seed) as agent:
            try:
                agent.fit(cell.steps, callbacks=callbacks, verbose=0)
            except DivergenceError:
                notes.append(DIVERGED)
            if cell.keep:
                with tempfile.TemporaryDirectory() as folder:  # this may be another machine
                    agent.save(path := Path(folder, "agent"), replay=False)
                    result["agent"] = path.read_bytes()
            curve = [axis.tolist() for axis in plots.curve(agent.history)]
            result.update(trained_steps=agent.steps, curve=curve)
            if cell.evaluate_on is not None:
                agent.close()  # both may be one simulator, which allows one instance
            return _scored(result, cell, agent.evaluate(cell.evaluate_on, **options))


def _scored(result: Result, cell: Cell, evaluation: Evaluation) -> Result:
    present = {key: values[~np.isnan(values)] for key, values in evaluation.info.items()}
    info = {key: float(values.mean()) for key, values in present.items() if len(values)}
    result.update(score=evaluation.mean, returns=evaluation.returns.tolist(), info=info)
    costs = {key: float(sums.mean()) for key, sums in evaluation.costs.items()}
    result.update(costs=costs, limits=evaluation.limits, excess=evaluation.excess)
    result["reward_threshold"] = cell.threshold  # only now is its module sure to be imported
    return result


@contextlib.contextmanager
def noted_warnings() -> Iterator[list[str]]:
    """A list that gains the block's training warnings as it ends, in the place of showing them."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TrainingWarning)
        yield notes
    notes += [str(w.message) for w in caught if issubclass(w.category, TrainingWarning)]


@contextlib.contextmanager
def _noting(result: Result) -> Iterator[list[str]]:
    began = time.perf_counter()
    with noted_warnings() as notes:
        yield notes
    seconds = round(time.perf_counter() - began, 2)
    result.update(seconds=seconds, warnings=list(dict.fromkeys(notes)), version=__version__)
