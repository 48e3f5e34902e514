"""What a planner adds to its policy, and at what cost in CPU time.

Options: seeds and first_seed. Connect Four needs PettingZoo.
"""

from __future__ import annotations

import time
from typing import Any

import numpy as np

import tfagents_lite as tfl
from benchmarks.decisions import PROBLEMS, lost_sales, tours
from benchmarks.runner.tables import grouped, table

TRAINING_SECONDS = 180
TOURS, GAMES, EPISODES = 100, 200, 20
# Of lost sales. The first periods do not count, nor those that have the end in view.
PERIODS, COLLECTED, WARM_UP, HORIZON = 250, 1000, 10, 12
RULES = ("scheduling", "packing", "coverage", "stock", "sourcing", "battery")


def runs(seeds: int = 3, first_seed: int = 700) -> list[dict[str, Any]]:
    fresh = range(first_seed, first_seed + seeds)
    return [{"task": task, "seed": seed} for task in (*TASKS, *RULES) for seed in fresh]


def measure(task: str, seed: int) -> dict[str, float]:
    return TASKS[task](seed) if task in TASKS else on_a_rule(task, seed)


def on_lost_sales(seed: int) -> dict[str, float]:
    """Costs a period over the optimum's, in percent. Such an excess is the mean regret of the
    orders, which has far less noise than the costs themselves.
    """
    from benchmarks.decisions import differentiable  # which imports TensorFlow

    problem, env = lost_sales.LostSales(), differentiable.LostSales(periods=PERIODS)
    planner = tfl.Planner(problem.plain_rule, 4000, horizon=HORIZON, fully_observed=True)
    start = time.process_time()
    dataset = tfl.collect(planner, env, COLLECTED, seed=seed)
    seconds, steps = time.process_time() - start, dataset.to_arrays()
    regrets = problem.regrets()[(*steps["observations"].astype(int).T, steps["actions"][:, 0])]
    optimum = problem.exact_cost(problem.optimal_policy())
    with tfl.PPO(lost_sales.LostSales, seed=seed) as clone:
        clone.imitate(dataset, 100, validation_split=0.25, verbose=0)
        cloned = problem.exact_cost(clone.policy())
    return {
        "policy": 100 * (problem.exact_cost(problem.plain_rule) / optimum - 1),
        "planner": 100 * regrets.reshape(-1, PERIODS)[:, WARM_UP:-HORIZON].mean() / optimum,
        "its clone": 100 * (cloned / optimum - 1),
        "ms a decision": 1000 * seconds / COLLECTED,
    }


def on_tours(seed: int) -> dict[str, float]:
    """Mean lengths."""
    with _trained(tours.Tours, seed) as agent:
        players = {"policy": agent, "2-opt": tours.TwoOpt()}
        found = {k: -_timed(x, tours.Tours, TOURS, seed)[0].mean for k, x in players.items()}
        planned, milliseconds = _timed(tfl.Planner(agent, 60), tours.Tours, TOURS, seed)
    return {**found, "planner": -planned.mean, "ms a decision": milliseconds}


def on_connect_four(seed: int) -> dict[str, float]:
    """The percentage of games that are won against 4-ply minimax, whose time is included."""
    from benchmarks.decisions.connect_four import ConnectFour, Minimax  # which needs PettingZoo

    with _trained(ConnectFour, seed) as agent:
        (alone, _), (planned, milliseconds) = (
            _timed(player, ConnectFour, GAMES, seed, Minimax(seed=seed))
            for player in (agent, tfl.Planner(agent, 180))
        )
    wins = {"policy": 100 * alone.wins / GAMES, "planner": 100 * planned.wins / GAMES}
    return {**wins, "ms a decision": milliseconds}


def on_a_rule(name: str, seed: int) -> dict[str, float]:
    """Mean returns under the planner's defaults."""
    kind = PROBLEMS[name]
    alone, _ = _timed(kind().rule, kind, EPISODES, seed)
    planned, milliseconds = _timed(tfl.Planner(kind().rule), kind, EPISODES, seed)
    error = np.std(planned.returns - alone.returns, ddof=1) / EPISODES**0.5
    means = {"policy": alone.mean, "planner": planned.mean}
    return {**means, "standard error": error, "ms a decision": milliseconds}


TASKS = {"lost_sales": on_lost_sales, "tours": on_tours, "connect_four": on_connect_four}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    """A value for each seed, of the tasks that have three."""
    rows = []
    for (task,), own in grouped(records, "task").items():
        columns = [name for name in own[0] if name not in ("task", "seed")]
        if len(own) >= 3:
            rows.append({"Task": task, **{x.capitalize(): [r[x] for r in own] for x in columns}})
    return {"planning": table(rows)}


def _timed(policy: Any, env: Any, episodes: int, seed: int, opponent: Any = None) -> Any:
    """The evaluation, and the milliseconds of a decision."""
    start = time.process_time()
    found = tfl.evaluate(policy, env, episodes=episodes, seed=seed, opponent=opponent)
    return found, 1000 * (time.process_time() - start) / found.lengths.sum()


def _trained(env: Any, seed: int) -> Any:
    class Clock(tfl.callbacks.Callback):
        def on_period(self, logs: dict[str, float]) -> None:
            self.agent.stop_training = time.process_time() > deadline

    make = tfl.PPO  # imports TensorFlow; building and compiling are on the clock
    deadline = time.process_time() + TRAINING_SECONDS
    agent = make(env, seed=seed)
    agent.fit(10**9, callbacks=[Clock(every=200)], verbose=0)
    return agent
