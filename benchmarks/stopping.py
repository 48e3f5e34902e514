"""Once a task is solved, the share of later stopping points at which it still is."""

from __future__ import annotations

from typing import Any

import numpy as np

import tfagents_lite as tfl
from benchmarks.runner.tables import grouped, table

ENV, SOLVED, STILL, POINTS = "tf/CartPole-v1", 475, 400, 40
STEPS = {"A2C": 200_000, "PPO": 200_000, "DQN": 100_000, "NStepQ": 500_000, "GaussianQ": 500_000}


def runs(seeds: int = 4) -> list[dict[str, Any]]:
    return [
        {"agent": agent, "shipped": shipped, "seed": seed}
        for agent in STEPS
        for shipped in ("best", "latest")
        for seed in range(400, 400 + seeds)
    ]


def measure(agent: str, shipped: str, seed: int) -> dict[str, int]:
    judge = tfl.callbacks.Evaluate(STEPS[agent] // POINTS, episodes=10)
    learner = getattr(tfl, agent)(ENV, seed=seed, shipped=shipped)
    means = learner.fit(STEPS[agent], callbacks=[judge], verbose=0).evaluations["mean"]
    later = means[1:][np.maximum.accumulate(means >= SOLVED)[:-1]]
    return {"later": len(later), "dips": int(np.sum(later < STILL))}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows: dict[str, dict[str, str]] = {}
    for (agent, shipped), own in grouped(records, "agent", "shipped").items():
        dips, later = (sum(record[key] for record in own) for key in ("dips", "later"))
        rows.setdefault(agent, {"Agent": agent})[f'`"{shipped}"`'] = f"{dips} of {later}"
    return {"stopping": table([*rows.values()])}
