"""Self-play on tic-tac-toe and Connect Four, and a shared policy on simple_spread.

Needs PettingZoo and pygame, and for simple_spread: pip install mpe2
"""

from __future__ import annotations

import time
from typing import Any

import tfagents_lite as tfl
from tfagents_lite.schedules import Linear

SHARED = {
    "n_envs": 8,
    "rollout_length": 128,
    "batch_size": 256,
    "epochs": 4,
    "gamma": 0.9,
    "gae_lambda": 0.95,
    "activation": "relu",
    "layer_norm": False,
    "target_kl": None,
}
# The id, the steps, and PPO's further settings.
TASKS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "tictactoe": (
        "aec/classic/tictactoe-v3",
        200_000,
        {"hidden": (128, 128), "entropy_weight": 0.15},
    ),
    "connect_four": ("aec/classic/connect_four-v3", 500_000, {"gamma": 0.8, "entropy_weight": 0.1}),
    "simple_spread": (
        "mpe2:parallel/mpe/simple_spread-v4",
        200_000,
        {"n_envs": 24, "hidden": (64, 64), "entropy_weight": 0.0},
    ),
}
EPISODES = 2000


def runs() -> list[dict[str, Any]]:
    seeds = {task: (102, 103, 104) if task == "connect_four" else (101, 102, 103) for task in TASKS}
    return [{"task": task, "seed": seed} for task in TASKS for seed in seeds[task]]


def measure(task: str, seed: int) -> dict[str, Any]:
    env, steps, settings = TASKS[task]
    settings = {**SHARED, "learning_rate": Linear(1e-3, 1e-4, steps), **settings}
    with tfl.PPO(env, seed=seed, **settings) as agent:
        start = time.process_time()
        agent.fit(steps, verbose=0)
        found = {"seconds": round(time.process_time() - start)}
        result = agent.evaluate(episodes=EPISODES, seed=seed)
    if not len(result.outcomes):
        chance = tfl.evaluate("random", env, episodes=EPISODES, seed=seed)
        return {**found, "return": float(result.mean), "random": float(chance.mean)}
    seats = [result.outcomes[result.seats == seat] for seat in (0, 1)]
    won, lost = ([float((sign * own > 0).mean()) for own in seats] for sign in (1, -1))
    return {**found, "won, by seat": won, "lost, by seat": lost}
