"""`tfl.solve` on two cores, given a budget and the problem's own statement with its tuned rule.

Beside it, Stable-Baselines3's PPO with VecNormalize has the same time. Every policy is then scored
on the same further episodes. Options: seeds and first_seed. Connect Four needs PettingZoo.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

import tfagents_lite as tfl
from benchmarks import tasks, training
from benchmarks.decisions import PROBLEMS, SCORED
from benchmarks.decisions.as_vectors import Against, AsVectors
from benchmarks.runner import apart, history
from benchmarks.runner.tables import grouped, table

DEPENDS_ON = history.EXPERIMENTS
MINUTES, TANK_STEPS, GAME = 3, 5000, "connect_four"
DIFFERENTIABLE = "heating, differentiable"  # it shares the other policies' runs with plain heating
# The peer has no limits. Under these penalties for a unit of cost, it stays within them.
PRICES = {"heating": 0.35, "stock": 4.0}
PEER = {"n_envs": 8, "n_steps": 256, "batch_size": 256, "gamma": 0.99, "normalize": True}
# Tasks with no rule, on which `solve` has to find the method.
OTHERS: dict[str, dict[str, float]] = {
    "CartPole-v1": {"minutes": 0.8},
    "LunarLander-v3": {"minutes": 1.35},
    "Hopper-v5": {"minutes": 3.4},
    "bsuite/deep_sea/14": {"steps": 120_000},
    "bsuite/swingup": {"steps": 450_000},
    "bsuite/umbrella/10": {"steps": 150_000},
    "bsuite/discounting": {"steps": 600_000},
    "bsuite/memory/10": {"steps": 300_000},
}


def runs(seeds: int = 3, first_seed: int = 920) -> list[dict[str, Any]]:
    problems, fresh = (*PROBLEMS, GAME), range(first_seed, first_seed + seeds)
    found = [{"task": task, "by": by} for task in PROBLEMS for by in ("rule", "best")]
    for seed in fresh:
        found += [{"task": x, "by": by, "seed": seed} for by in ("solve", "sb3") for x in problems]
        found += [{"task": task, "by": "solve", "seed": seed} for task in (DIFFERENTIABLE, *OTHERS)]
    return found


def is_reference(run: dict[str, Any]) -> bool:
    return run["by"] != "solve"


def is_alone(run: dict[str, Any]) -> bool:
    """Under a budget of steps, `solve` trains one candidate at a time."""
    is_counted = run["task"] == "tanks" or "steps" in OTHERS.get(run["task"], ())
    return run["by"] == "solve" and not is_counted


def measure(task: str, by: str, seed: int = 0) -> dict[str, Any]:
    if by == "sb3":
        return apart.call(by_the_peer, {"task": task, "seed": seed}, is_peer=True)
    if by == "solve":
        return _solved(task, seed)
    problem = PROBLEMS[task]()
    return problem.best(SCORED) if by == "best" else problem.score(problem.rule, SCORED)


def _solved(task: str, seed: int) -> dict[str, Any]:
    if task in OTHERS:
        env = functools.partial(tasks.make, task)
        result = tfl.solve(env, seed=seed, verbose=1, **OTHERS[task])
        score = {"return": tfl.evaluate(result.policy, env, episodes=20, seed=SCORED[0]).mean}
    elif task == GAME:
        from benchmarks.decisions.connect_four import ConnectFour, Minimax

        result = tfl.solve(ConnectFour, minutes=MINUTES, baseline=Minimax(), seed=seed, verbose=1)
        games = tfl.evaluate(result.policy, ConnectFour, episodes=100, opponent=Minimax(seed=1))
        score = {"return": games.wins}
    else:
        env = kind = PROBLEMS["heating" if task == DIFFERENTIABLE else task]
        if task == DIFFERENTIABLE:
            from benchmarks.decisions.differentiable import Heating

            env = Heating
        stated = {"baseline": kind().rule, "minutes": MINUTES}
        if task == "tanks":
            stated = {"baseline": kind().plain_rule, "steps": TANK_STEPS}
        limits = kind.limit and {"cost": kind.limit}
        result = tfl.solve(env, limits=limits, seed=seed, verbose=1, **stated)
        score = kind().score(result.policy, SCORED)
    return {**score, "winner": result.winner.label, "beats": result.is_success}


def by_the_peer(task: str, seed: int) -> dict[str, float]:
    def make() -> AsVectors:
        if task != GAME:
            return AsVectors(PROBLEMS[task](), PRICES.get(task, 0.0))
        from benchmarks.decisions.connect_four import ConnectFour, Minimax

        return AsVectors(Against(ConnectFour(), Minimax(seed=seed)))

    deadline, settings, steps = time.process_time() + 60 * MINUTES, PEER, 10**9
    if task == "tanks":
        settings, steps = {**PEER, "n_envs": 1, "batch_size": 64}, TANK_STEPS
    policy = training.train_peer(make, steps, seed, settings, deadline)
    env, episodes = make(), []
    for episode in SCORED:
        (observation, _), is_over, sums = env.reset(seed=episode), False, np.zeros(2)
        while not is_over:
            observation, _, *ends, info = env.step(policy(observation))
            is_over, sums = any(ends), np.add(sums, (info["reward"], info.get("cost", 0.0)))
        episodes.append(sums)
    returns, costs = np.transpose(episodes)
    earned = 100 * np.mean(returns > 0) if task == GAME else returns.mean()
    return {"return": earned, "cost": costs.mean()}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    """A value for each seed, of the tasks that have three."""
    problems, costs, others, runs_of = [], [], [], {}
    for (task, name), own in grouped(records, "task", "by").items():
        runs_of.setdefault(task, {})[name] = own
    for task, own in runs_of.items():
        by = runs_of["heating"] | own if task == DIFFERENTIABLE else own
        if len(solved := by.get("solve", ())) < 3:
            continue
        winners = [*dict.fromkeys(x["winner"] for x in solved)]
        if task in OTHERS:
            ((unit, amount),) = OTHERS[task].items()
            row = {"Task": task, "Budget": f"{amount:,} {unit}", "solve": _of(solved, "return")}
            others.append({**row, "Winner": winners})
            continue
        problems.append({"Problem": task, **_against_the_rule(by), "Winner": winners})
        if (plain := "heating" if task == DIFFERENTIABLE else task) in PRICES:
            spent = {"SB3": _of(by.get("sb3", ()), "cost"), "solve": _of(solved, "cost")}
            costs.append({"Problem": task, "Limit": PROBLEMS[plain].limit, **spent})
    found = {"solving": problems, "solving_costs": costs, "solving_others": others}
    return {name: table(rows) for name, rows in found.items()}


def _against_the_rule(by: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    rule, best = (by[name][0]["return"] if name in by else None for name in ("rule", "best"))
    returns = _of(by["solve"], "return")
    closed = f"{(min(returns) - rule) / (best - rule):.0%}" if rule and best else ""
    return {
        "Rule": rule,
        "Best known": best,
        "SB3": _of(by.get("sb3", ()), "return"),
        "solve": returns,
        "Gap closed": closed.replace("-", "−"),
        "Beats its baseline": f"{sum(_of(by['solve'], 'beats'))} of {len(returns)}",
    }


def _of(records: Iterable[dict[str, Any]], key: str) -> list[Any]:
    return [record[key] for record in records]
