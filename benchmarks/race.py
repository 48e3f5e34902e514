"""Seconds from starting Python until training episodes average a fixed return.

Our presets run against Stable-Baselines3 at the best settings that we know for it.
"""

from __future__ import annotations

import statistics
import time
from typing import Any

from benchmarks import tasks, training
from benchmarks.runner import apart
from benchmarks.runner.tables import grouped, table

SEEDS, LIMIT, EPISODES, POINTS = (400, 401, 402), 1200, 20, 40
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
# The agent, the task, the goal, the training episodes that must average it, and SB3's settings.
# Those are rl_zoo3 2.9.2's, but on Hopper, where with them the robot learns only to stand.
COURSES = [
    ("DQN", "LunarLander-v3", 200, 20, ZOO_LANDER_DQN),
    ("PPO", "Hopper-v5", 2000, 20, {"normalize": True, "gamma": 0.99}),
    ("SAC", "HalfCheetah-v5", 4000, 5, {"learning_starts": 10_000}),
]


def runs() -> list[dict[str, Any]]:
    from tfagents_lite.settings import presets  # the peers' environment lacks it

    found = []
    for agent, env, goal, window, peer in COURSES:
        ours = (agent, *presets.require(agent, env, {})[:2])
        for name, steps, settings in (ours, (f"sb3:{agent}", 1_000_000, peer)):
            run = {"agent": name, "env": env, "steps": steps, "settings": settings}
            found += [{**run, "seed": seed, "goal": goal, "window": window} for seed in SEEDS]
    return found


def measure(**run: Any) -> dict[str, Any]:
    return apart.call(lap, {**run, "started": time.time()}, run["agent"].startswith("sb3:"))


def lap(started: float, goal: float, window: int, **run: Any) -> dict[str, Any]:
    """Train until the last `window` training episodes average `goal`, or for LIMIT seconds."""
    returns: list[float] = []
    curve: list[list[float]] = []
    arrivals: list[float] = []

    def stop(episode_return: float) -> bool:
        returns.append(episode_return)
        seconds, mean = time.time() - started, statistics.fmean(returns[-window:])
        if not arrivals:
            curve.append([round(seconds, 1), round(mean, 1)])
        if len(returns) >= window and mean >= goal and seconds <= LIMIT:
            arrivals.append(round(seconds, 1))
        return bool(arrivals) or seconds > LIMIT

    policy, (ends, _), _ = training.train(**run, stop=stop)
    return {
        "seconds": arrivals[0] if arrivals else None,
        "steps_taken": int(max(ends)),
        **training.score(policy, tasks.make(run["env"]), EPISODES),
        "curve": curve[:: -max(len(curve) // POINTS, 1)][::-1],
    }


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows = [
        {
            "Task": env,
            "Goal": goal,
            "Agent": agent.replace("sb3:", "SB3's "),
            "Seconds": [lap["seconds"] or "never" for lap in laps],
            "Greedy score then": [lap["score"] for lap in laps],
        }
        for (env, goal, agent), laps in grouped(records, "env", "goal", "agent").items()
    ]
    return {"race": table(rows)}
