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
RESULTS = ROOT / "results" / "race.jsonl"


class Course(NamedTuple):
    agent: str
    env: str
    goal: float
    window: int  # training episodes whose mean must reach the goal
    zoo: dict[str, Any]  # from rl_zoo3 2.9.2

    def laps(self, library: str) -> list[dict[str, Any]]:
        steps, settings, _ = presets.require(self.agent, self.env, {})
        if library == "sb3:":
            steps, settings = 1_000_000, self.zoo
        run = {"agent": library + self.agent, "env": self.env, "steps": steps, "settings": settings}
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
COURSES = [
    Course("PPO", "LunarLander-v3", 200, 20, ZOO_LANDER_PPO),
    Course("DQN", "LunarLander-v3", 200, 20, ZOO_LANDER_DQN),
    Course("PPO", "Hopper-v5", 2000, 20, ZOO_HOPPER),
    Course("SAC", "HalfCheetah-v5", 4000, 5, {"learning_starts": 10_000}),
]
LIBRARIES = {"": "tfagents_lite", "sb3:": "Stable-Baselines3"}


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
    laps = [lap for name in ("sb3:", "") for course in COURSES[::-1] for lap in course.laps(name)]
    with concurrent.futures.ThreadPoolExecutor(cores.qsize()) as pool:
        list(pool.map(lambda lap: find(lap) or time_lap(lap, cores), laps))


def records(course: Course, library: str) -> list[dict[str, Any]]:
    found = [*filter(None, map(find, course.laps(library)))]
    if len(found) < SEEDS:
        raise app.UsageError(f"Runs of {library}{course.agent} on {course.env} are missing.")
    return found


def median_seconds(course: Course, library: str) -> float:
    """A run that never arrives counts against us: as endless, or for the peer as the limit."""
    never = LIMIT if library else math.inf
    return statistics.median(record["seconds"] or never for record in records(course, library))


def write_tables() -> None:
    head = "| Task | Agent | Score | tfagents_lite | Stable-Baselines3 | Sooner |"
    short, ratios = [head, "|---" * 6 + "|"], []
    full = ["| Task | Agent | Library | Seconds | Steps | Greedy score then |", "|---" * 6 + "|"]
    for course in COURSES:
        ours, theirs = (median_seconds(course, library) for library in LIBRARIES)
        ratios.append(theirs / ours)
        start = f"| {course.env} | {course.agent}"
        times = f"{ours:,.0f} s | {'over ' * (theirs == LIMIT)}{theirs:,.0f} s"
        short.append(f"{start} | {course.goal:,} | {times} | {ratios[-1]:.1f}× |")
        for library, name in LIBRARIES.items():
            cells = (
                "; ".join("never" if r[key] is None else text(r[key]) for r in found)
                for found in [records(course, library)]
                for key in ("seconds", "steps", "score")
            )
            full.append(f"{start} | {name} | {' | '.join(cells)} |")
    short.append(f"| Geometric mean | | | | | **{math.prod(ratios) ** (1 / len(ratios)):.1f}×** |")
    print(*short, sep="\n")
    write_table("README.md", "race", short)
    write_table("docs/results.md", "race", full)


def draw() -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 2.7), layout="constrained")
    for course, axes in zip(COURSES, figure.subplots(1, len(COURSES)), strict=True):
        for (library, name), color in zip(LIBRARIES.items(), ("C0", "C1"), strict=True):
            for index, record in enumerate(records(course, library)):
                seconds, returns = zip(*record["curve"], strict=True)
                label = None if index else name
                axes.plot([s / 60 for s in seconds], returns, color, linewidth=1.2, label=label)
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
