"""SHAC with no settings, on a task's own gradient and on a learnt model, against references.

Options: seeds and first_seed. The MuJoCo tasks need the package mujoco.
"""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import tfagents_lite as tfl
from benchmarks.decisions import SCORED, battery, differentiable, heating, supply_chain, tanks
from benchmarks.decisions.lost_sales import OPTIMAL_COSTS, LostSales
from benchmarks.decisions.problem import Policy, Problem
from benchmarks.runner.tables import grouped, table

Score = dict[str, float]
LOG_NOISE = 0.25  # on the logged rule's actions, in units of half their range
LARGER = {"model_hidden": (128, 128, 128), "hidden": (128, 128), "dead_time": 0}


class Task(NamedTuple):
    """Training takes `seconds` of one core after compiling, or `steps`, which may be `logged`."""

    env: Any
    score: Callable[[Policy], Score]
    references: dict[str, Callable[[], Score] | int]  # a number is the steps that SAC gets
    seconds: float = 0
    steps: int = 0
    logged: Policy | None = None
    settings: dict[str, Any] | None = None


def _scored(problem: Problem) -> tuple[Any, dict[str, Any]]:
    """The scorer, and the references."""
    score = functools.partial(problem.score, seeds=SCORED)
    best = functools.partial(problem.best, SCORED)
    return score, {"rule": lambda: score(problem.rule), "best": best}


def _lost_sales(penalty: int, lead_time: int) -> Task:
    def score(policy: Policy) -> Score:
        return {"return": -LostSales(penalty, lead_time).exact_cost(policy)}

    return Task(differentiable.LostSales(penalty, lead_time), score, {}, seconds=10)


def _supply_chain(**effort: Any) -> Task:
    def score(policy: Any) -> Score:
        """On the episodes of the references."""
        act = getattr(policy, "act_batch", policy)
        mean = supply_chain.mean_return(lambda state: act({k: x.numpy() for k, x in state.items()}))
        return {"return": float(mean)}

    known = {"rule": supply_chain.RULE_RETURN, "best": supply_chain.BEST_KNOWN_RETURN}
    references: Any = {name: functools.partial(dict, {"return": x}) for name, x in known.items()}
    return Task(supply_chain.SupplyChain(), score, references, **effort)


def _gymnasium(env_id: str, steps: int, sac_steps: int, **settings: Any) -> Task:
    def score(policy: Policy) -> Score:
        return {"return": tfl.evaluate(policy, env_id, episodes=50, seed=SCORED[0]).mean}

    return Task(env_id, score, {"SAC": sac_steps}, steps=steps, settings=settings)


def _noisy(rule: Policy, space: Any, seed: int) -> Policy:
    random, spread = np.random.default_rng(seed), LOG_NOISE * (space.high - space.low) / 2

    def act(observation: Any) -> np.ndarray:
        return np.float32(np.clip(random.normal(rule(observation), spread), space.low, space.high))

    return act


_PENALISED = functools.partial(heating.Heating, 1.0)
_LIMIT = {"limits": {"cost": heating.Heating.limit}}
OWN_GRADIENT = {
    "battery": Task(differentiable.Battery(), *_scored(battery.Battery()), seconds=30),
    "heating": Task(differentiable.Heating(), *_scored(heating.Heating()), 30, settings=_LIMIT),
    "supply chain": _supply_chain(seconds=30),
}
ZIPKIN = {f"lost sales {p}/{lead}": _lost_sales(p, lead) for p, lead in OPTIMAL_COSTS}
LEARNT = {
    "Pendulum-v1": _gymnasium("Pendulum-v1", 600, 10_000),
    "heating, penalty": Task(_PENALISED, *_scored(_PENALISED()), steps=1500),
    "heating, logs": Task(_PENALISED, *_scored(_PENALISED()), steps=1500, logged=_PENALISED().rule),
    "tanks": Task(tanks.Tanks, *_scored(tanks.Tanks()), steps=3000),
    "Reacher-v5": _gymnasium("Reacher-v5", 2000, 10_000),
    "InvertedPendulum-v5": _gymnasium("InvertedPendulum-v5", 2000, 10_000),
    # No default of the learnt model was chosen on these three.
    "lost sales, learnt": Task(LostSales, *_scored(LostSales()), steps=3000),
    "battery, learnt": Task(battery.Battery, *_scored(battery.Battery()), steps=3000),
    "supply chain, learnt": _supply_chain(steps=3000, settings={"model": "learnt"}),
    "Hopper-v5": _gymnasium("Hopper-v5", 20_000, 20_000, **LARGER),
    "HalfCheetah-v5": _gymnasium("HalfCheetah-v5", 20_000, 20_000, **LARGER),
}
TASKS = OWN_GRADIENT | ZIPKIN | LEARNT


def runs(seeds: int = 3, first_seed: int = 800) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for name, task in TASKS.items():
        for agent, reference in {**task.references, "SHAC": 0}.items():
            own = range(first_seed, first_seed + seeds) if isinstance(reference, int) else [0]
            found += [{"task": name, "agent": agent, "seed": seed} for seed in own]
    return found


def is_reference(run: dict[str, Any]) -> bool:
    return run["agent"] in ("rule", "best")


def measure(task: str, agent: str, seed: int) -> dict[str, Any]:
    own = TASKS[task]
    if callable(reference := own.references.get(agent)):
        return reference()
    if reference:
        own = own._replace(steps=reference, settings=None)
    make = getattr(tfl, agent)  # imports TensorFlow
    began = time.process_time()
    with make(own.env, seed=seed, **own.settings or {}) as learner:
        _train(learner, own, seed)
        spent = {"steps": learner.steps, "seconds": time.process_time() - began}
        return {**own.score(learner.policy()), **spent}


def _train(learner: Any, task: Task, seed: int) -> None:
    class Clock(tfl.callbacks.Callback):
        def on_period(self, logs: dict[str, float]) -> None:
            self.agent.stop_training = time.process_time() > deadline

    if task.logged:
        env: gymnasium.Env = task.env()
        rule = _noisy(task.logged, env.action_space, seed)
        learner.fit_offline(tfl.collect(rule, env, task.steps, seed=seed), verbose=0)
    elif task.steps:
        learner.fit(task.steps, verbose=0)
    else:
        learner.fit(1, verbose=0)  # compiles
        deadline = time.process_time() + task.seconds
        learner.fit(10**9, callbacks=[Clock(every=16_384)], verbose=0)


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    """A task appears once it has three seeds."""
    found = {name: own for (name,), own in grouped(records, "task").items()}
    found = {name: own for name, own in found.items() if len(_of("SHAC", own)) >= 3}
    excess: dict[int, dict[str, Any]] = {}
    for name, (penalty, lead_time) in zip(ZIPKIN, OPTIMAL_COSTS, strict=True):
        if name in found:
            ratio = -min(_of("SHAC", found[name])) / OPTIMAL_COSTS[penalty, lead_time]
            row = excess.setdefault(penalty, {"Penalty": penalty})
            row[f"Lead time {lead_time}"] = f"{round(ratio - 1, 4) + 0.0:.2%}".replace("-", "−")
    return {
        "shac-gradient": table([_row(x, found[x]) for x in OWN_GRADIENT if x in found]),
        "shac-zipkin": table([*excess.values()]),
        "shac-learnt": table([_row(x, found[x]) for x in LEARNT if x in found]),
    }


def _of(agent: str, records: list[dict[str, Any]], key: str = "return") -> list[float]:
    return [record[key] for record in records if record["agent"] == agent and key in record]


def _row(name: str, records: list[dict[str, Any]]) -> dict[str, Any]:
    task, returns = TASKS[name], _of("SHAC", records)
    row = {
        "Task": name,
        "Steps": task.steps or statistics.median(_of("SHAC", records, "steps")),
        "Worst": min(returns),
        "Median": statistics.median(returns),
        "Longest seconds": max(_of("SHAC", records, "seconds")),
    }
    for agent, column in {"rule": "Rule", "best": "Best known", "SAC": "SAC; its steps"}.items():
        if known := _of(agent, records):
            median = statistics.median(known)
            row[column] = [median, task.references[agent]] if agent == "SAC" else median
    if "limits" in (task.settings or ()):
        row["Highest cost"] = max(_of("SHAC", records, "cost"))
    return row
