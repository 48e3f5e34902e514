"""Agents with `baseline=`, against their rule, at each checkpoint and as they train.

An agent gets no other setting but a problem's limit. Options: seeds and first_seed.
"""

from __future__ import annotations

import time
from typing import Any

import numpy as np

import tfagents_lite as tfl
from benchmarks.decisions import PROBLEMS
from benchmarks.runner.tables import grouped, table
from tfagents_lite.evidence import standard_error

OLDER = ("scheduling", "packing", "coverage", "heating", "stock", "sourcing")
TASKS = {"battery": ("PPO", 300_000), "tanks": ("SAC", 3000)} | dict.fromkeys(
    OLDER, ("PPO", 150_000)
)
CHECKPOINTS, EPISODES, SEED = 4, 200, 1_000_000


def runs(seeds: int = 3, first_seed: int = 800) -> list[dict[str, Any]]:
    fresh = range(first_seed, first_seed + seeds)
    return [{"task": task, "seed": seed} for task in TASKS for seed in fresh]


def measure(task: str, seed: int) -> dict[str, float]:
    kind, (agent, steps), policies = PROBLEMS[task], TASKS[task], []

    class Keep(tfl.callbacks.Callback):
        def on_period(self, logs: dict[str, float]) -> None:
            policies.append(self.agent.policy())

    limits = None if kind.limit is None else {"cost": kind.limit}
    make, began = getattr(tfl, agent), time.process_time()
    with make(kind, baseline=kind().rule, limits=limits, seed=seed) as learner:
        history = learner.fit(steps, callbacks=[Keep(every=steps // CHECKPOINTS)], verbose=0)
        seconds, policies = time.process_time() - began, [*policies, learner.policy()]
    rule, *scores = (
        tfl.evaluate(policy, kind, episodes=EPISODES, seed=SEED, limits=limits)
        for policy in (kind().rule, *policies)
    )
    gains = [score.returns - rule.returns for score in scores]
    tenths = np.array_split(history.episode_returns, 10)
    return {
        "rule": rule.mean,
        "shipped": scores[-1].mean,
        "worst checkpoint": min(x.mean() / (standard_error(x) or 1) for x in gains),
        "worst tenth": min(part.mean() for part in tenths),
        "worst episode": history.episode_returns.min(),
        "excess": scores[-1].excess,
        "seconds": seconds,
    }


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    """The worst checkpoint is its gain over the rule, in standard errors."""
    rows = [
        {
            "Task": task,
            "Agent": TASKS[task][0],
            "Steps": TASKS[task][1],
            "Rule": own[0]["rule"],
            "Shipped": [record["shipped"] for record in own],
            "Worst checkpoint": min(record["worst checkpoint"] for record in own),
            "Training's worst tenth": min(record["worst tenth"] for record in own),
        }
        for (task,), own in grouped(records, "task").items()
        if len(own) >= 3
    ]
    return {"building_on_rules": table(rows)}
