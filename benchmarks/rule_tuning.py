"""`tfl.tune_rule` beside the best capped base-stock rule, and beside a grid search for a PID."""

from __future__ import annotations

import math
from typing import Any

import tfagents_lite as tfl
from benchmarks.decisions import EPISODES, lost_sales, tanks
from benchmarks.runner import history
from benchmarks.runner.tables import grouped, table

DEPENDS_ON = history.EXPERIMENTS
GRID_STEPS = math.prod(map(len, tanks.GRID.values())) * len(tanks.GRID_SEEDS) * tanks.Tanks.steps
REFERENCES = {
    "lost_sales": "the best level and cap",
    "tanks": f"a grid search of {GRID_STEPS:,} steps",
}


def runs(seeds: int = 3, first_seed: int = 400) -> list[dict[str, Any]]:
    wanted = range(first_seed, first_seed + seeds)
    return [{"problem": problem, "seed": seed} for problem in REFERENCES for seed in wanted]


def measure(problem: str, seed: int) -> dict[str, Any]:
    """Lost sales have their exact cost a period, and the tanks their error on other episodes."""
    if problem == "lost_sales":
        env, rule, steps = lost_sales.LostSales(), lost_sales.capped_base_stock, 500_000
        space, cost = {"level": (0, 60), "cap": (1, 12)}, env.exact_cost
    else:
        env, rule, steps = tanks.Tanks(), tanks.PID, GRID_STEPS // 10
        space = {name: (min(gains), max(gains)) for name, gains in tanks.GRID.items()}

        def cost(policy: Any) -> float:
            return -env.score(policy, EPISODES)["return"]

    result = tfl.tune_rule(rule, type(env), space=space, steps=steps, seed=seed)
    untuned = rule() if isinstance(rule, type) else rule
    costs = {"untuned": cost(untuned), "tuned": cost(result.policy), "reference": cost(env.rule)}
    return {**costs, "steps": steps, "parameters": result.parameters}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows = []
    for (problem,), own in grouped(records, "problem").items():
        tuned, reference = [record["tuned"] for record in own], own[0]["reference"]
        row = {"Problem": problem, "Steps": own[0]["steps"], "Untuned": own[0]["untuned"]}
        row |= {"Tuned, by seed": tuned, "Reference": reference, "Which is": REFERENCES[problem]}
        rows.append({**row, "Worst seed's excess": f"{max(tuned) / reference - 1:.1%}"})
    return {"rule_tuning": table(rows)}
