"""`tfl.solve` with nothing but a budget and the problem's own statement, on two cores."""

from __future__ import annotations

import functools
from typing import Any

import tfagents_lite as tfl
from benchmarks import decisions, tasks
from benchmarks.runner.tables import grouped, table

STEPS = {
    "bsuite/deep_sea/14": 120_000,
    "bsuite/swingup": 450_000,
    "bsuite/umbrella/10": 150_000,
    "bsuite/discounting": 600_000,
    "bsuite/memory/10": 300_000,
    "heating": 8000,
}
# Three times what the presets take to reach the race's goals.
MINUTES = {"CartPole-v1": 0.8, "LunarLander-v3": 1.35, "Hopper-v5": 3.4, "HalfCheetah-v5": 5.5}
MINUTES |= dict.fromkeys(decisions.PROBLEMS, 5)


def runs() -> list[dict[str, Any]]:
    timed = [{"task": task, "minutes": minutes, "seed": 400} for task, minutes in MINUTES.items()]
    counted = [{"task": task, "steps": steps} for task, steps in STEPS.items()]
    return [{**budget, "seed": seed} for seed in (400, 401) for budget in counted] + timed


def measure(task: str, **budget: Any) -> dict[str, Any]:
    env, stated = functools.partial(tasks.make, task), {}
    if task in decisions.PROBLEMS:
        env = decisions.PROBLEMS[task]
        stated = {"baseline": env().plain_rule, "limits": env.limit and {"cost": env.limit}}
    result = tfl.solve(env, verbose=1, **budget, **stated)
    scores = {name: score.mean for name, score in result.scores.items()}
    spent = {"seconds": result.seconds, "used": result.steps}
    spent |= {key: float(costs.mean()) for key, costs in result.scores["policy"].costs.items()}
    return {**scores, **spent, "winner": result.winner.label, "beats": result.is_success}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows = []
    for (task, _), own in grouped([{"steps": 0, **x} for x in records], "task", "steps").items():
        steps = own[0]["steps"]
        row = {"Task": task, "Budget": f"{steps:,} steps" if steps else f"{own[0]['minutes']} min"}
        row["Winner"], row["Score"] = ([x[key] for x in own] for key in ("winner", "policy"))
        row["Seconds"] = None if steps else round(own[0]["seconds"])
        row["The rule, or random play"] = [x.get("baseline", x["random"]) for x in own]
        rows.append({**row, "Beats it": ["yes" if x["beats"] else "no" for x in own]})
    return {"solving": table(rows)}
