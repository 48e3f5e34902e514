"""No automatic mechanism may do harm: each agent's defaults against the same without one.

No default is tuned on these tasks. The command fails if it finds harm.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from benchmarks import everyday, training
from benchmarks.runner.tables import grouped, table, text
from tfagents_lite.evidence import standard_error

TASKS = ("Tills", "Press", "Dam", "Courier", "Lender", "Carriers", "Advertiser", "Cistern")
STEPS = {"PPO": 20_480, "DQN": 4096}
SEEDS, EPISODES = (400, 401, 402), 100
# Each setting's value with its mechanism off. An agent that lacks the setting skips it.
OFF = {
    "curiosity": 0,
    "shipped": "latest",
    "update_boost": None,
    "shared_luck": False,
    "bound_weight": 0.0,
    "action_decay": 0.0,
    "std_speed": 1.0,
}
ERRORS, NEGLIGIBLE = 2.0, 0.05  # standard errors; a share of what learning gains over random play


def runs() -> list[dict[str, Any]]:
    return [
        {"agent": agent, "task": task, "steps": STEPS[agent], "seed": seed}
        for agent, task, seed in itertools.product(STEPS, TASKS, SEEDS)
    ]


def measure(agent: str, task: str, steps: int, seed: int) -> dict[str, Any]:
    import tfagents_lite as tfl

    kind, env = getattr(tfl, agent), getattr(everyday, task)()
    env.has_changed = True
    env.action_space.seed(seed)

    def score(policy: Any) -> float:
        return training.score(lambda observation, *_: policy(observation), env, EPISODES)["score"]

    def trained(**settings: Any) -> Any:
        task_now = type(task, (type(env),), {})
        with kind(task_now, seed=seed, **settings) as learner:
            learner.fit(steps // 2, verbose=0)
            task_now.has_changed = True  # which the agent is not told
            learner.fit(steps // 2, verbose=0)
        return learner

    usual = trained()
    own, without = score(usual.policy()), {}
    for name in (name for name in OFF if name in kind.declared):
        if name == "curiosity" and name not in usual.history.logged:  # the same run, bit for bit
            without[name] = own
        else:
            without[name] = score(trained(**{name: OFF[name]}).policy())
    return {"score": own, "without": without, "random": score(lambda _: env.action_space.sample())}


def is_harm(own: np.ndarray, without: np.ndarray, random: float) -> bool:
    """From the scores of the same seeds, with a mechanism and without it."""
    losses, gained = without - own, abs(without.mean() - random)
    return bool(losses.mean() > max(ERRORS * standard_error(losses), NEGLIGIBLE * gained))


def faults(records: list[dict[str, Any]]) -> list[str]:
    return [
        f"{name} harms {agent} on {task}."
        for (agent, task), found in grouped(records, "agent", "task").items()
        for name in _harmful(found)
    ]


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    lines = []
    for (agent, task), found in grouped(records, "agent", "task").items():
        if len(found) == len(SEEDS):
            line = {"Task": task, "Agent": agent, "Random": _scores(found, "random").mean()}
            line["Defaults"] = _scores(found, "score").mean()
            for name in found[0]["without"]:
                mark = " **harm**" * (name in _harmful(found))
                line[f"`{name}={OFF[name]!r}`"] = text(_without(found, name).mean()) + mark
            lines.append(line)
    return {"guard": table(lines)}


def _harmful(found: list[dict[str, Any]]) -> list[str]:
    own, random = _scores(found, "score"), _scores(found, "random").mean()
    names = found[0]["without"] if len(found) == len(SEEDS) else ()
    return [name for name in names if is_harm(own, _without(found, name), random)]


def _scores(found: list[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([record[key] for record in found])


def _without(found: list[dict[str, Any]], name: str) -> np.ndarray:
    return np.array([record["without"][name] for record in found])
