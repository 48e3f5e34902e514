"""Seconds from starting Python to a fixed score: the presets, and SB3 with the RL Zoo's settings.

Each finished run is a line of `results/race.jsonl`, and is not repeated unless its settings change.
A run has one core to itself. `make benchmark` makes the two virtual environments that it needs.
"""

from __future__ import annotations

import concurrent.futures
import json
import math
import os
import queue
import statistics
import subprocess
import sys
import time
from typing import Any, NamedTuple

from absl import app, flags
from score_tables import FIRST_SEED
from scores import PEER, ROOT, TRAIN, text, write_table

from tfagents_lite.settings import presets

SEEDS, LIMIT = 3, 1200
OURS, ZOO = "tfagents_lite", "SB3, the Zoo's settings"
RESULTS = ROOT / "results" / "race.jsonl"


class Course(NamedTuple):
    agent: str
    env: str
    goal: float
    window: int  # training episodes whose mean must reach the goal
    peers: dict[str, dict[str, Any]]  # SB3's settings by name; the Zoo's are rl_zoo3 2.9.2's

    @property
    def runners(self) -> list[str]:
        return [OURS, *self.peers]

    def laps(self, runner: str) -> list[dict[str, Any]]:
        agent, (steps, settings, _) = self.agent, presets.require(self.agent, self.env, {})
        if runner != OURS:
            agent, steps, settings = f"sb3:{agent}", 1_000_000, self.peers[runner]
        run = {"agent": agent, "env": self.env, "steps": steps, "settings": settings}
        rules = {"goal": self.goal, "window": self.window, "limit": LIMIT}
        return [{**rules, "run": {**run, "seed": FIRST_SEED + i}} for i in range(SEEDS)]


ZOO_LANDER_PPO = {
    "n_envs": 16,
    "n_steps": 1024,
    "batch_size": 64,
    "n_epochs": 4,
    "gamma": 0.999,
    "gae_lambda": 0.98,
    "ent_coef": 0.01,
}
ZOO_LANDER_DQN = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.012,  # the Zoo's 12,000 steps, of a longer budget
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
ZOO_HOPPER = {
    "normalize": True,
    "n_steps": 512,
    "batch_size": 32,
    "n_epochs": 5,
    "gamma": 0.999,
    "gae_lambda": 0.99,
    "learning_rate": 9.80828e-5,
    "ent_coef": 0.00229519,
    "max_grad_norm": 0.7,
    "vf_coef": 0.835671,
    "policy_kwargs": {
        "log_std_init": -2,
        "ortho_init": False,
        "activation_fn": "ReLU",
        "net_arch": [256, 256],
    },
}
# With the Zoo's settings, the hopper learns only to stand.
HOPPERS = {ZOO: ZOO_HOPPER, "SB3, its defaults, normalised": {"normalize": True, "gamma": 0.99}}
COURSES = [
    Course("PPO", "LunarLander-v3", 200, 20, {ZOO: ZOO_LANDER_PPO}),
    Course("DQN", "LunarLander-v3", 200, 20, {ZOO: ZOO_LANDER_DQN}),
    Course("PPO", "Hopper-v5", 2000, 20, HOPPERS),
    Course("SAC", "HalfCheetah-v5", 4000, 5, {ZOO: {"learning_starts": 10_000}}),
]


def find(lap: dict[str, Any]) -> dict[str, Any] | None:
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    return next((record for record in map(json.loads, lines) if record["lap"] == lap), None)


def time_lap(lap: dict[str, Any], cores: queue.Queue[int]) -> None:
    python = PEER.value if lap["run"]["agent"].startswith("sb3:") else sys.executable
    core, arguments = cores.get(), json.dumps({**lap, "started": time.time()})
    command = ["taskset", "-c", str(core), python, str(ROOT / "scripts" / "lap.py"), arguments]
    try:
        output = subprocess.check_output(command, text=True)
    finally:
        cores.put(core)
    with RESULTS.open("a") as file:
        print(json.dumps({"lap": lap, **json.loads(output.splitlines()[-1])}), file=file)


def run_missing() -> None:
    cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    laps = [lap for course in COURSES for name in course.runners for lap in course.laps(name)]
    with concurrent.futures.ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(lambda lap: find(lap) or time_lap(lap, cores), laps))


def records(course: Course, runner: str) -> list[dict[str, Any]]:
    found = [*filter(None, map(find, course.laps(runner)))]
    if len(found) < SEEDS:
        raise app.UsageError(f"Runs of {course.agent} on {course.env} are missing for {runner}.")
    return found


def median_seconds(course: Course, runner: str) -> float:
    """A run that never arrives counts against us: ours as endless, the peer's as if it just had."""
    return statistics.median(
        record["seconds"] or (math.inf if runner == OURS else record["curve"][-1][0])
        for record in records(course, runner)
    )


def finalists(course: Course) -> tuple[str, str]:
    return OURS, min(course.peers, key=lambda peer: median_seconds(course, peer))


def write_tables() -> None:
    head = "| Task | Agent | Score | tfagents_lite | Stable-Baselines3 | Sooner |"
    short, ratios = [head, "|---" * 6 + "|"], []
    full = ["| Task | Agent | Library | Seconds | Steps | Greedy score then |", "|---" * 6 + "|"]
    for course in COURSES:
        ours, theirs = (median_seconds(course, runner) for runner in finalists(course))
        ratios.append(theirs / ours)
        start, times = f"| {course.env} | {course.agent}", f"{ours:,.0f} s | {theirs:,.0f} s"
        short.append(f"{start} | {course.goal:,} | {times} | {ratios[-1]:.1f}× |")
        for runner in course.runners:
            found = records(course, runner)
            cells = (
                "; ".join("never" if r[key] is None else text(r[key]) for r in found)
                for key in ("seconds", "steps", "score")
            )
            full.append(f"{start} | {runner} | {' | '.join(cells)} |")
    short.append(f"| Geometric mean | | | | | **{math.prod(ratios) ** (1 / len(ratios)):.1f}×** |")
    print(*short, sep="\n")
    write_table("README.md", "race", short)
    write_table("docs/results.md", "race", full)


def draw() -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 2.7), layout="constrained")
    for course, axes in zip(COURSES, figure.subplots(1, len(COURSES)), strict=True):
        for rank, runner in enumerate(finalists(course)):
            for index, record in enumerate(records(course, runner)):
                seconds, returns = zip(*record["curve"], strict=True)
                label = None if index else (OURS, "Stable-Baselines3")[rank]
                axes.plot([s / 60 for s in seconds], returns, f"C{rank}", lw=1.2, label=label)
        axes.axhline(course.goal, color="gray", linestyle=":")
        axes.set(title=f"{course.agent}, {course.env}", xlabel="minutes", xlim=(0, None))
    figure.axes[0].set_ylabel("training return")
    figure.axes[0].legend(loc="lower right", frameon=False)
    figure.savefig(ROOT / "docs" / "race.png", dpi=90)


def main(_: list[str]) -> None:
    if TRAIN.value:
        run_missing()
    write_tables()
    draw()


if __name__ == "__main__":
    flags.declare_key_flag("train")
    flags.declare_key_flag("peer_python")
    app.run(main)
