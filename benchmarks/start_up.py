"""CPU seconds until an agent has learnt from its first rollout: cold, shared and from the cache."""

from __future__ import annotations

import gc
import os
import statistics
import tempfile
import time
from typing import Any
from unittest import mock

import psutil

import tfagents_lite as tfl
from benchmarks.runner import apart
from benchmarks.runner.tables import grouped, table

CASES = [("PPO", "CartPole-v1"), ("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1")]
CASES += [("PPO", "tf/CartPole-v1")]


def starts(agent: str, env: str, count: int) -> dict[str, list[float]]:
    """Each agent has another seed, discount and learning rate."""
    kind, seconds, megabytes = getattr(tfl, agent), [], []
    early = {"learning_starts": 0} if "learning_starts" in kind.declared else {}
    for index in range(count):
        numbers = {"gamma": 0.99 - index * 1e-4, "learning_rate": 1e-3 / (1 + index)}
        began = time.process_time()
        with kind(env, seed=index, **numbers, **early) as built:
            built.fit(1, verbose=0)
        seconds.append(time.process_time() - began)
        if index % 50 == 0 or index == count - 1:
            gc.collect()
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
    return {"seconds": seconds, "megabytes": megabytes}


def runs(agents: int = 2, repeats: int = 3) -> list[dict[str, Any]]:
    cases = [{"agent": agent, "env": env, "agents": agents} for agent, env in CASES]
    return [{**case, "repeat": repeat} for case in cases for repeat in range(repeats)]


def measure(agent: str, env: str, agents: int, repeat: int) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TFAGENTS_LITE_CACHE=cache),
    ):
        cold, warm = (
            apart.call(starts, {"agent": agent, "env": env, "count": n}) for n in (agents, 1)
        )
    first, second, *_ = cold["seconds"]
    cached = warm["seconds"][0]
    return {"first": first, "second": second, "cached": cached, "megabytes": cold["megabytes"]}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    titles = {"first": "Cold", "second": "A second agent", "cached": "A later process"}
    rows = []
    for (agent, env), own in grouped(records, "agent", "env").items():
        medians = {title: statistics.median(x[key] for x in own) for key, title in titles.items()}
        rows.append({"Agent": agent, "Task": env, **medians})
    return {"start_up": table(rows)}
