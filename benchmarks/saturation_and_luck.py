"""PPO on actions that saturate and under noise from outside, with and without its remedies."""

from __future__ import annotations

from typing import Any

import tfagents_lite as tfl
from benchmarks.decisions import EPISODES
from benchmarks.decisions.battery import Battery
from benchmarks.decisions.lost_sales import OPTIMAL_COSTS, LostSales
from benchmarks.everyday import WideOrders
from benchmarks.runner.tables import grouped, table

TASKS: dict[str, tuple[Any, int]] = {
    "battery": (Battery, 300_000),
    "wide_orders": (WideOrders, 100_000),
    "lost_sales": (LostSales, 500_000),
    "pendulum": ("Pendulum-v1", 100_000),
}
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "without": {"shared_luck": False, "bound_weight": 0.0, "action_decay": 0.0, "std_speed": 1.0},
}


def runs(seeds: int = 3, first_seed: int = 400) -> list[dict[str, Any]]:
    return [
        {"task": task, "variant": variant, "seed": seed}
        for seed in range(first_seed, first_seed + seeds)
        for task in TASKS
        for variant in VARIANTS
    ]


def measure(task: str, variant: str, seed: int) -> dict[str, float]:
    """A mean return; for lost sales, the percentage by which the cost is over the optimum."""
    env, steps = TASKS[task]
    with tfl.PPO(env, seed=seed, **VARIANTS[variant]) as agent:
        agent.fit(steps, verbose=0)
        if env is LostSales:
            return {"score": 100 * (env().exact_cost(agent.policy()) / OPTIMAL_COSTS[9, 4] - 1)}
        if env is Battery:
            return {"score": env().score(agent.policy(), EPISODES)["return"]}
        return {"score": float(agent.evaluate(episodes=100, seed=EPISODES.start).mean)}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows: dict[str, dict[str, Any]] = {}
    for (task, variant), own in grouped(records, "task", "variant").items():
        row = rows.setdefault(task, {"Task": task, "Steps": TASKS[task][1]})
        row[variant.capitalize()] = sorted(record["score"] for record in own)
    return {"saturation_and_luck": table([*rows.values()])}
