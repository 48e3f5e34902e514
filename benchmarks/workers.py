"""Times an update with two rollout workers, and extends that in straight lines to many."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

import gymnasium
import numpy as np

import tfagents_lite as tfl

SECONDS = 1.0
WORKERS, ENVS_PER_WORKER, ESTIMATES = 2, 4, (10, 100, 1000)


class Frames(gymnasium.Env):
    """Atari-size observations at next to no cost."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._frame = self.np_random.integers(256, size=(84, 84, 4), dtype=np.uint8)
        return self._frame, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._frame, self.np_random.normal(), self.np_random.random() < 0.01, False, {}


# Agent, environment, rollout length, and the two worker counts whose batches are timed.
CASES = {
    "A2C, CartPole": ("A2C", "CartPole-v1", 5, (10, 100)),
    "PPO, CartPole": ("PPO", "CartPole-v1", 32, (2, 20)),
    "A2C, 84×84×4 images": ("A2C", Frames, 5, (2, 10)),
}


@dataclasses.dataclass
class Update:
    """Medians over updates, in bytes and seconds."""

    weights: float
    rollout: float
    collecting: float
    exchanging: float  # the learner's CPU time while collecting
    learning: float


def timings(agent: tfl.Agent) -> Update:
    source, records = agent._runtime.source, []
    collect = source.collect

    def timed(weights: np.ndarray, restart: bool) -> list[np.ndarray]:
        began, used = time.perf_counter(), time.thread_time()
        rows = collect(weights, restart)
        sizes = weights.nbytes, sum(array.nbytes for array in rows)
        records.append((*sizes, began, time.perf_counter(), time.thread_time() - used))
        return rows

    class StopInTime(tfl.callbacks.Callback):
        def on_period(self, logs: Any) -> None:
            self.agent.stop_training = len(records) > 3 and time.perf_counter() > deadline

    with agent:
        agent.fit(1, verbose=0)  # compiles, and starts the workers
        source.collect, deadline = timed, time.perf_counter() + SECONDS
        per_look = agent._runtime.plan.steps * 4
        agent.fit(10**12, callbacks=[StopInTime(every=per_look)], verbose=0)
    weights, rollout, began, ended, exchanging = np.array(records).T
    columns = weights, rollout, ended - began, exchanging, began[1:] - ended[:-1]
    return Update(*(float(np.median(column)) for column in columns))


def runs(step_ms: float = 1.0) -> list[dict[str, Any]]:
    return [{"label": label, "step_ms": step_ms} for label in CASES]


def is_alone(run: dict[str, Any]) -> bool:
    return True


def measure(label: str, step_ms: float) -> dict[str, Any]:
    name, env, length, (few, many) = CASES[label]

    def agent(shares: int, **settings: Any) -> tfl.Agent:
        sizes = {"n_envs": shares * ENVS_PER_WORKER, "rollout_length": length}
        every_epoch = {"target_kl": None} if name == "PPO" else {}
        return getattr(tfl, name)(env, seed=0, **sizes, **every_epoch, **settings)

    real = timings(agent(WORKERS, workers=WORKERS))
    # The learner's work depends on the batch alone, so these need no workers.
    small, large = (timings(agent(shares)).learning for shares in (few, many))
    per_share, exchange = max(large - small, 0) / (many - few), real.exchanging / WORKERS
    steps = length * ENVS_PER_WORKER
    worker = max(real.collecting - real.exchanging, 0) + steps * step_ms / 1000
    found = {"Bytes to a worker": real.weights, "Bytes from it": real.rollout / WORKERS}
    for count in ESTIMATES:
        learner = small + per_share * (count - few) + exchange * count
        found[f"Steps/s, {count:,} workers"] = float(f"{count * steps / (learner + worker):.2g}")
    return found
