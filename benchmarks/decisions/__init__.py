"""Decision problems in raw units, each against a practitioner's rule and an optimum.

An agent gets no settings but a problem's limit. Options: agent, minutes, seeds and first_seed.
"""

from __future__ import annotations

import statistics
import time
from typing import Any

import tfagents_lite as tfl
from benchmarks.decisions.battery import Battery
from benchmarks.decisions.coverage import Coverage
from benchmarks.decisions.heating import Heating
from benchmarks.decisions.lost_sales import LostSales
from benchmarks.decisions.packing import Packing
from benchmarks.decisions.problem import Policy, Problem, SetProblem
from benchmarks.decisions.scheduling import Scheduling
from benchmarks.decisions.sourcing import Sourcing
from benchmarks.decisions.stock import Stock
from benchmarks.decisions.tanks import Tanks
from benchmarks.decisions.tours import Tours
from benchmarks.runner.tables import grouped, table

PROBLEMS: dict[str, type[Problem]] = {
    "scheduling": Scheduling,
    "packing": Packing,
    "coverage": Coverage,
    "heating": Heating,
    "stock": Stock,
    "sourcing": Sourcing,
    "battery": Battery,
    "tanks": Tanks,
    "lost_sales": LostSales,
    "tours": Tours,
}
EPISODES = range(1_000_000, 1_000_500)  # their seeds
REFERENCES = ("rule", "optimum")


def runs(
    agent: str = "PPO", minutes: float = 2, seeds: int = 3, first_seed: int = 400
) -> list[dict[str, Any]]:
    """Seed by seed, so that the first runs to end cover every problem."""
    found = [{"problem": name, "agent": own} for name in PROBLEMS for own in REFERENCES]
    for seed in range(first_seed, first_seed + seeds):
        shared = {"agent": agent, "minutes": minutes, "seed": seed}
        found += [{"problem": name, **shared} for name in PROBLEMS]
    return found


def measure(problem: str, agent: str, minutes: float = 0, seed: int = 0) -> dict[str, Any]:
    kind = PROBLEMS[problem]
    if agent == "optimum":
        return _largest(kind).best(EPISODES)
    if agent == "rule":
        return score(kind, kind().rule)

    class Clock(tfl.callbacks.Callback):
        def on_period(self, logs: dict[str, float]) -> None:
            self.agent.stop_training = time.process_time() > deadline

    make = getattr(tfl, agent)  # imports TensorFlow; building and compiling are on the clock
    deadline = time.process_time() + 60 * minutes
    limits = {} if kind.limit is None else {"limits": {"cost": kind.limit}}
    with make(kind, seed=seed, **limits) as learner:
        learner.fit(10**9, callbacks=[Clock(every=200)], verbose=0)
        return {**score(kind, learner.policy()), "steps": learner.steps}


def score(kind: type[Problem], policy: Policy) -> dict[str, float]:
    """A set is scored at the largest size that it was trained on, and at twice that."""
    found = _largest(kind).score(policy, EPISODES)
    if issubclass(kind, SetProblem):
        found["doubled"] = kind(2 * kind.sizes[-1]).score(policy, EPISODES)["return"]
    return found


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows = []
    for (name,), own in grouped(records, "problem").items():
        references = {record["agent"]: record for record in own}
        rule, optimum = (references.get(agent) for agent in REFERENCES)
        if not (rule and optimum):
            continue
        row = {"Problem": name, "Rule": rule["return"], "Optimum": optimum["return"]}
        if trained := [record for record in own if record["agent"] not in REFERENCES]:
            row |= _outcome(trained, rule, optimum["return"], PROBLEMS[name].limit)
        rows.append(row)
    return {"decisions": table(rows)}


def _outcome(trained: list[Any], rule: Any, optimum: float, limit: float | None) -> dict[str, Any]:
    returns = [record["return"] for record in trained]
    median = statistics.median(returns)
    row = {
        "Seeds": len(trained),
        "Worst": min(returns),
        "Median": median,
        "Gap closed": f"{(median - rule['return']) / (optimum - rule['return']):.0%}",
        "Highest cost / limit": None,
        "Twice the size: worst; rule": None,
    }
    if limit is not None:
        row["Highest cost / limit"] = max(record["cost"] for record in trained) / limit
    if "doubled" in rule:
        worst = min(record["doubled"] for record in trained)
        row["Twice the size: worst; rule"] = [worst, rule["doubled"]]
    return row


def _largest(kind: type[Problem]) -> Problem:
    return kind(kind.sizes[-1]) if issubclass(kind, SetProblem) else kind()
