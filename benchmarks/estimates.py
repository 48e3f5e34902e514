"""`tfl.estimate` against simulators, whose truth is known."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import tfagents_lite as tfl
from benchmarks.logged_data import CARTPOLE, PENDULUM, balance, lean, swing
from benchmarks.offers import PRICES, offers, sales
from benchmarks.runner import history
from benchmarks.runner.tables import grouped, table

DEPENDS_ON = history.EXPERIMENTS


class Shop(gymnasium.Env):
    """The notebook's shop: a quarter of daily orders, which take two mornings to arrive."""

    observation_space = spaces.Dict(
        stock=spaces.Box(0, 100, ()), due=spaces.Box(0, 40, ()), day=spaces.Discrete(7)
    )
    action_space = spaces.Discrete(5)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.stock, self.due, self.time = self.np_random.integers(40), 0, 0
        return self.look(), {}

    def step(self, crates: int) -> Any:
        sold = min(self.stock, self.np_random.poisson(18 if self.time % 7 >= 5 else 6))
        profit = 2.0 * sold - 15.0 * (crates > 0) - 0.25 * (self.stock - sold)
        self.stock, self.due = min(self.stock - sold + self.due, 100), 10 * crates
        self.time += 1
        return self.look(), profit, False, self.time == 91, {}

    def look(self) -> dict[str, int]:
        return {"stock": self.stock, "due": self.due, "day": self.time % 7}


def restock(below: int, crates: int) -> Callable[[Any], int]:
    return lambda shop: crates * (shop["stock"] + shop["due"] < below)


def by_weekday(shop: Any) -> int:
    return {0: 2, 3: 4}.get(shop["day"], 0) * (shop["stock"] < 30)


def noisy(policy: Any, space: Any, chance: float, seed: int) -> Callable[[Any], Any]:
    random = np.random.default_rng(seed)
    space.seed(seed)
    return lambda seen: space.sample() if random.random() < chance else policy(seen)


# For each task: the environment, its time limit, and five policies. The last is the best.
TASKS: dict[str, tuple[Any, int, list[Any]]] = {
    "Shop": (Shop, 91, ["random", restock(10, 1), restock(20, 2), restock(30, 4), by_weekday]),
    CARTPOLE: (
        CARTPOLE,
        500,
        ["random", lambda x: int(x[2] > 0), lambda x: int(x[3] + 0.5 * x[1] > 0), lean, balance],
    ),
    PENDULUM: (
        PENDULUM,
        200,
        ["random", *(functools.partial(swing, most=most) for most in (0.2, 0.4, 0.8, 2.0))],
    ),
}


def logs(task: str, seed: int, steps: int = 75_000) -> tfl.Dataset:
    """Of the five policies in equal parts, each with a random action at a fifth of the steps."""
    env, _, policies = TASKS[task]
    space = (env() if callable(env) else gymnasium.make(env)).action_space
    parts = (
        tfl.collect(
            policy if policy == "random" else noisy(policy, space, 0.2, key),
            env,
            steps // 5,
            seed=key,
        )
        for key, policy in enumerate(policies, 5 * seed)
    )
    return functools.reduce(tfl.Dataset.__add__, parts)


def pricing(is_continuous: bool) -> tuple[Callable[[Any], Any], float]:
    """A policy that the logging rule seldom follows, and what it earns."""
    customers = np.random.default_rng(0).normal(size=(2_000_000, 4))
    prices = np.clip(7 + 1.5 * customers[:, 0] + customers[:, 1], 4, 12)
    prices = prices if is_continuous else PRICES[np.rint((prices - 4) / 2).astype(int)]

    def policy(customer: np.ndarray) -> float:
        price = min(max(7 + 1.5 * float(customer[0]) + float(customer[1]), 4), 12)
        return price if is_continuous else round((price - 4) / 2)

    return policy, float(np.mean(prices * sales(customers, prices)))


def one_step(actions: str, propensities: str, seed: int, count: int = 100) -> dict[str, Any]:
    kind = actions == "continuous", propensities == "logged"
    policy, truth = pricing(kind[0])
    found = [tfl.estimate(policy, offers(5000, seed * 1000 + i, *kind)) for i in range(count)]
    return {
        "truth": truth,
        "covered": sum(x.low <= truth <= x.high for x in found),
        "cannot tell": sum(bool(x.reason) for x in found),
        "mean": np.nanmean([x.mean for x in found]),
        "width": np.nanmean([x.high - x.low for x in found]),
    }


def million(seed: int) -> dict[str, Any]:
    (policy, truth), data = pricing(False), offers(1_000_000, seed, False, False)
    began = time.process_time()
    found = tfl.estimate(policy, data)
    return {
        "truth": truth,
        "interval": [found.low, found.high],
        "seconds": time.process_time() - began,
    }


def truth(task: str) -> dict[str, Any]:
    env, _, policies = TASKS[task]
    return {"returns": [tfl.evaluate(x, env, episodes=600, seed=10_000).mean for x in policies]}


def episodes(task: str, seed: int) -> dict[str, Any]:
    (_, limit, policies), data = TASKS[task], logs(task, seed)
    began = time.process_time()
    found = [tfl.estimate(policy, data, max_steps=limit) for policy in policies]
    columns = {
        name: [getattr(x, name) for x in found] for name in ("mean", "low", "high", "coverage")
    }
    return {**columns, "seconds": (time.process_time() - began) / len(policies)}


def runs(seeds: tuple[int, ...] = (201, 202, 203)) -> list[dict[str, Any]]:
    kinds = itertools.product(("discrete", "continuous"), ("logged", "modelled"))
    return [
        *(
            {"study": "one_step", "actions": a, "propensities": p, "seed": seeds[0]}
            for a, p in kinds
        ),
        *({"study": "million", "seed": seed} for seed in seeds),
        *({"study": "truth", "task": task} for task in TASKS),
        *({"study": "episodes", "task": task, "seed": seed} for task in TASKS for seed in seeds),
    ]


def measure(study: str, **arguments: Any) -> dict[str, Any]:
    return {f.__name__: f for f in (one_step, million, truth, episodes)}[study](**arguments)


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    studies = {study: own for (study,), own in grouped(records, "study").items()}
    truths = {record["task"]: np.array(record["returns"]) for record in studies.get("truth", [])}
    long = []
    for (task,), own in grouped(studies.get("episodes", []), "task").items():
        if (true := truths.get(task)) is not None:
            means, lows, highs = (
                np.array([x[k] for x in own], float) for k in ("mean", "low", "high")
            )
            is_ranked = (np.diff(means[:, np.argsort(true)]) > 0).all(1)
            long.append(
                {
                    "Task": task,
                    "Best less random": true[-1] - true[0],
                    "Largest error, by seed": np.abs(means - true).max(1).tolist(),
                    "Ranked rightly": f"{is_ranked.sum()} of {len(own)}",
                    "Covered": f"{((lows <= true) & (true <= highs)).sum()} of {means.size}",
                    "CPU seconds": np.mean([x["seconds"] for x in own]).item(),
                }
            )
    names = {
        "Actions": "actions",
        "Propensities": "propensities",
        "Truth": "truth",
        "Mean estimate": "mean",
        "Interval's width": "width",
        "Covered, of 100": "covered",
    }
    short = [{name: x[key] for name, key in names.items()} for x in studies.get("one_step", [])]
    large = [
        {
            "Seed": x["seed"],
            "Truth": x["truth"],
            "Interval": x["interval"],
            "CPU seconds": x["seconds"],
        }
        for x in studies.get("million", [])
    ]
    return {
        "estimates_one_step": table(short),
        "estimates_episodes": table(long),
        "estimates_million": table(large),
    }
