"""How the speed of training and the size of replay follow the size of a set."""

from __future__ import annotations

import itertools
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import tfagents_lite as tfl
from benchmarks.runner.tables import table
from tfagents_lite.agents.core.agent import runtime_of
from tfagents_lite.parts.state import Kind

ROWS = 10_000  # of replay, which so keeps the largest set to the end


class Rows(gymnasium.Env):
    """Costs next to nothing, so the time is the agent's."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (4,)), stack=True)
    action_space = tfl.spaces.Pick()

    def __init__(self, items: int, once: int) -> None:
        self._all = np.random.default_rng(0).random((max(items, once), 4), np.float32)
        self._sizes = itertools.chain([items] * 5, [once], itertools.repeat(items))

    def reset(self, **options: Any) -> Any:
        self.rows = self._all[: next(self._sizes)]
        return self.rows, {}

    def step(self, row: int) -> Any:
        return self.rows, float(self.rows[row, 0]), True, False, {}


def runs() -> list[dict[str, int]]:
    sizes = (8, 8), (8, 100), (100, 100), (1000, 1000)
    return [{"items": items, "once": once} for items, once in sizes]


def measure(items: int, once: int) -> dict[str, float]:
    found, steps = {}, max(80_000 // items, 128)
    paced = {"buffer_size": ROWS, "learning_starts": 0, "train_every": 4}
    for cls, settings in ((tfl.A2C, {}), (tfl.DQN, paced)):
        agent = cls(Rows, env_kwargs={"items": items, "once": once}, seed=0, **settings)
        agent.fit(64, verbose=0)
        began, before = time.process_time(), agent.steps
        agent.fit(steps, verbose=0)
        found[cls.__name__] = (agent.steps - before) / (time.process_time() - began)
    replay = (s.variable for s in runtime_of(agent).state if s.kind is Kind.REPLAY)
    return {**found, "bytes": sum(variable.numpy().nbytes for variable in replay) / ROWS}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    names = {"items": "Rows of 4 numbers", "once": "Largest set"}
    names |= {"A2C": "A2C, steps a second", "DQN": "DQN"}
    names["bytes"] = "Bytes of replay a step"
    return {"set_sizes": table([{names[key]: row[key] for key in names} for row in records])}
