"""Measures what one update costs with rollout workers, and estimates where the learner limits them.

python scripts/benchmark_workers.py [--seconds=3] [--step_ms=1] [--ray_address=HOST:PORT]
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from absl import app, flags

import tfagents_lite as tfl
from tfagents_lite.cli import cluster

SECONDS = flags.DEFINE_float("seconds", 3.0, "how long each measurement runs", lower_bound=0.01)
STEP_MS = flags.DEFINE_float("step_ms", 1.0, "a step's cost, for the estimate", lower_bound=0)
RAY_ADDRESS = flags.DEFINE_string("ray_address", None, "measure on this running Ray cluster")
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


def measure(agent: tfl.Agent) -> Update:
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
        source.collect, deadline = timed, time.perf_counter() + SECONDS.value
        per_look = agent._runtime.steps_per_rollout * 4
        agent.fit(10**12, callbacks=[StopInTime(every=per_look)], verbose=0)
    weights, rollout, began, ended, exchanging = np.array(records).T
    columns = weights, rollout, ended - began, exchanging, began[1:] - ended[:-1]
    return Update(*(float(np.median(column)) for column in columns))


def run_case(label: str) -> tuple[list[str], list[list[str]]]:
    """The case's row of measurements, and its rows of estimates."""
    name, env, length, (few, many) = CASES[label]

    def agent(shares: int, **settings: Any) -> tfl.Agent:
        sizes = {"n_envs": shares * ENVS_PER_WORKER, "rollout_length": length}
        every_epoch = {"target_kl": None} if name == "PPO" else {}
        return getattr(tfl, name)(env, seed=0, **sizes, **every_epoch, **settings)

    real = measure(
        agent(WORKERS, workers=WORKERS, worker_backend="ray" if RAY_ADDRESS.value else "process")
    )
    # The learner's work depends on the batch alone, so these need no workers.
    small, large = (measure(agent(shares)).learning for shares in (few, many))
    per_share, exchange = max(large - small, 0) / (many - few), real.exchanging / WORKERS
    steps = length * ENVS_PER_WORKER
    worker = max(real.collecting - real.exchanging, 0) + steps * STEP_MS.value / 1000
    measured = [
        label,
        f"{real.weights:,.0f}",
        f"{real.rollout / WORKERS:,.0f}",
        *(f"{1000 * t:,.2f}" for t in (real.collecting, real.learning, exchange, per_share)),
    ]
    estimates = []
    for count in ESTIMATES:
        learner = small + per_share * (count - few) + exchange * count
        traffic = count * (real.weights + real.rollout / WORKERS)
        estimates.append([
            label,
            f"{count:,}",
            f"{traffic / 1e6:,.1f}",
            f"{1000 * worker:,.0f}",
            f"{1000 * learner:,.0f}",
            f"{learner / (learner + worker):.0%}",
            f"{float(f'{count * steps / (learner + worker):.2g}'):,.0f}",
        ])  # fmt: skip
    return measured, estimates


def print_table(title: str, header: str, rows: Sequence[Sequence[str]]) -> None:
    print(f"{title}\n\n| {header} |\n|---{'|--:' * header.count('|')}|")
    print(*(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError("This script takes flags only.")
    with cluster.joined(RAY_ADDRESS.value):
        measured, estimates = zip(*map(run_case, CASES), strict=True)
    print_table(
        f"Measured per update, with {WORKERS} workers of {ENVS_PER_WORKER} environments each:",
        "Case | Bytes to a worker | Bytes from a worker | Collecting, ms | Learning, ms"
        " | Exchange per worker, ms | Learning per added worker, ms",
        measured,
    )
    print_table(
        f"**Estimated** per update, for an environment that takes {STEP_MS.value:g} ms a step:",
        "Case | Workers | Traffic, MB | A worker, ms | The learner, ms | Learner's share | Steps/s",
        [row for rows in estimates for row in rows],
    )


if __name__ == "__main__":
    app.run(main)
