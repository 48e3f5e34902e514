"""Self-play on tic-tac-toe and Connect Four, and a shared policy on simple_spread.

Needs PettingZoo and pygame, and for simple_spread: pip install mpe2
"""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any

from absl import app, flags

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
TASK = flags.DEFINE_enum("task", "tictactoe", list(TASKS), "the game")
SEEDS = flags.DEFINE_list("seeds", "101,102,103", "one agent for each")
STEPS = flags.DEFINE_integer("steps", None, "in place of the task's own", lower_bound=1)
SETTINGS = flags.DEFINE_string("settings", "{}", "a JSON object of settings to change")
EPISODES = flags.DEFINE_integer("episodes", 2000, "games to score on", lower_bound=2)
PARTS = flags.DEFINE_integer("parts", 1, "score after each of this many parts", lower_bound=1)


def describe(result: Any, env: str, seed: int) -> str:
    if not len(result.outcomes):
        chance = tfl.evaluate("random", env, episodes=EPISODES.value, seed=seed)
        return f"return {result.mean:.1f}, random {chance.mean:.1f}, {result.versus(chance)}"
    seats = (result.outcomes[result.seats == seat] for seat in (0, 1))
    return "; ".join(
        f"seat {seat} wins {(found > 0).mean():.1%}, loses {(found < 0).mean():.1%}"
        for seat, found in enumerate(seats)
    )


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected arguments: {' '.join(arguments[1:])}")
    env, steps, settings = TASKS[TASK.value]
    steps = STEPS.value or steps
    rate = Linear(1e-3, 1e-4, steps)
    settings = {**SHARED, "learning_rate": rate, **settings, **json.loads(SETTINGS.value)}
    for seed in map(int, SEEDS.value):
        with tfl.PPO(env, seed=seed, **settings) as agent:
            seconds = 0.0
            for _ in range(PARTS.value):
                start = time.process_time()
                agent.fit(steps // PARTS.value, verbose=0)
                seconds += time.process_time() - start
                score = describe(agent.evaluate(episodes=EPISODES.value, seed=seed), env, seed)
                print(f"seed {seed}, {agent.steps:,} steps, {seconds:.0f} s: {score}", flush=True)


if __name__ == "__main__":
    app.run(main)
