"""One run: train a cell with one seed, and score its final greedy policy."""

from __future__ import annotations

import gc
import time
import warnings
from typing import Any

import gymnasium

from tfagents_lite._version import __version__
from tfagents_lite.errors import DivergenceError, TrainingWarning
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.reporting import plots

Result = dict[str, Any]


def run_trial(cell: Cell, seed: int) -> Result:
    """Plain data, as the result's file holds it."""
    from tfagents_lite.agent import runtime_of  # only now, as it imports TensorFlow

    gc.collect()  # the previous run's graphs and replay are held by reference cycles
    if cell.spec:
        gymnasium.registry.setdefault(cell.spec.id, cell.spec)
    began, notes = time.perf_counter(), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TrainingWarning)
        with cell.agent(cell.env, seed=seed, **cell.settings) as agent:
            try:
                agent.fit(cell.steps, verbose=0)
            except DivergenceError:
                # Leaving this seed out would flatter the agent.
                notes.append("Training diverged; the last finite policy was scored.")
            evaluation = agent.evaluate(episodes=cell.episodes)
    notes += [str(w.message) for w in caught if issubclass(w.category, TrainingWarning)]
    spec = gymnasium.registry.get(runtime_of(agent).maker.env_id or "")
    return {
        "seed": seed,
        "score": evaluation.mean,
        "returns": evaluation.returns.tolist(),
        "reward_threshold": spec.reward_threshold if spec else None,
        "trained_steps": agent.steps,
        "seconds": round(time.perf_counter() - began, 2),
        "curve": [axis.tolist() for axis in plots.curve(agent.history)],
        "warnings": list(dict.fromkeys(notes)),
        "version": __version__,
    }
