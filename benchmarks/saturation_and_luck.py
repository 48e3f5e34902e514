"""PPO on actions that saturate and under noise from outside, with and without its remedies."""

from __future__ import annotations

from typing import Any

import tfagents_lite as tfl
from benchmarks import training
from benchmarks.decisions import EPISODES
from benchmarks.decisions.battery import Battery
from benchmarks.decisions.lost_sales import OPTIMAL_COSTS, LostSales
from benchmarks.everyday import WideOrders
from benchmarks.runner import apart
from benchmarks.runner.tables import grouped, table

TASKS: dict[str, tuple[Any, int]] = {
    "battery": (Battery, 300_000),
    "wide_orders": (WideOrders, 100_000),
    "lost_sales": (LostSales, 500_000),
}
WIDE = {"initial_std": 0.6, "std_speed": 1.0, "bound_weight": 0.0, "action_decay": 0.0}
VARIANTS: dict[str, dict[str, Any]] = {"Defaults": {}, "Without": {**WIDE, "shared_luck": False}}
RULE, PEER = "Rule", "SB3"
PEER_SETTINGS = {"normalize": True, "gamma": 0.99, "n_envs": 8, "n_steps": 256}


def runs(seeds: int = 3, first_seed: int = 400) -> list[dict[str, Any]]:
    pairs = [(task, variant) for task in TASKS for variant in VARIANTS] + [("battery", PEER)]
    return [{"task": task, "variant": RULE, "seed": 0} for task in TASKS] + [
        {"task": task, "variant": variant, "seed": seed}
        for task, variant in pairs
        for seed in range(first_seed, first_seed + seeds)
    ]


def measure(task: str, variant: str, seed: int) -> dict[str, float]:
    env, steps = TASKS[task]
    if variant == RULE:
        return {"score": _score(env, env().rule)}
    if variant == PEER:
        run = {"agent": "sb3:PPO", "env": f"decisions/{task}", "steps": steps, "seed": seed}
        run |= {"episodes": len(EPISODES), **PEER_SETTINGS}
        return {"score": apart.call(training.run, run, is_peer=True)["score"]}
    with tfl.PPO(env, seed=seed, **VARIANTS[variant]) as agent:
        agent.fit(steps, verbose=0)
        return {"score": _score(env, agent.policy())}


def _score(env: Any, policy: Any) -> float:
    """A mean return; for lost sales, the percentage by which the cost is over the optimum."""
    if env is LostSales:
        return 100 * (env().exact_cost(policy) / OPTIMAL_COSTS[9, 4] - 1)
    return training.score(lambda observation, *_: policy(observation), env(), len(EPISODES))[
        "score"
    ]


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows: dict[str, dict[str, Any]] = {}
    for (task, variant), own in grouped(records, "task", "variant").items():
        row = rows.setdefault(task, {"Task": task, "Steps": TASKS[task][1]})
        row[variant] = sorted(record["score"] for record in own)
    return {"saturation_and_luck": table([*rows.values()])}
