"""Seconds from starting Python until the policy that a user would get reaches a fixed score.

A run is a new process with a cold cache. Checks are off the clock, and alike for every library.
Each course has the faster peer for it. The option both_peers races the other too.
"""

from __future__ import annotations

import dataclasses
import os
import statistics
import time
from typing import Any

from benchmarks import tasks, training
from benchmarks.runner import apart
from benchmarks.runner.tables import table, text

SEEDS, EPISODES = (500, 501, 502), 20
GLANCE, HOPELESS = 3, 0.6  # a check ends early if so many episodes earn under this share
PEERS = {"sb3": "SB3", "sbx": "SBX"}
Settings = dict[str, Any]


@dataclasses.dataclass
class Course:
    agent: str
    env: str
    goal: float
    best: Settings  # the peers' best known settings: the RL Zoo's, unless a comment says otherwise
    plain: Settings = dataclasses.field(default_factory=dict)  # what their defaults get
    steps: int = 5_000_000  # a peer's DQN explores for a share of them
    limit: int = 240  # seconds
    peers: tuple[str, str] = ("sbx", "sbx")  # the faster, with `best` and with `plain`

    def entrants(self, has_presets: bool, both_peers: bool) -> dict[str, list[dict[str, Any]]]:
        from tfagents_lite.settings import presets  # the peers' environment lacks it

        own = presets.require(self.agent, self.env, {}).settings if has_presets else {}
        entered = {"Ours": (self.agent, own)}
        settings = self.best if has_presets else self.plain
        for library in PEERS if both_peers else [self.peers[not has_presets]]:
            if (library, self.agent) != ("sbx", "A2C"):  # which it lacks
                entered[PEERS[library]] = f"{library}:{self.agent}", settings
        shared = {"env": self.env, "steps": self.steps, "goal": self.goal, "limit": self.limit}
        return {
            title: [{"agent": agent, **shared, "seed": x, "settings": settings} for x in SEEDS]
            for title, (agent, settings) in entered.items()
        }


_NORMALIZED = {"normalize": True, "gamma": 0.99}
_CART_DQN = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.04,  # the Zoo's 8,000 steps
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
_LANDER_DQN = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.024,  # the Zoo's 12,000 steps
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
_LANDER_PPO = {
    "n_envs": 16,
    "n_steps": 1024,
    "n_epochs": 4,
    "gae_lambda": 0.98,
    "gamma": 0.999,
    "ent_coef": 0.01,
}
_BREAKOUT_PPO = {  # the Zoo has none, so they get our preset's, with constant rates
    "n_envs": 32,
    "n_steps": 32,
    "n_epochs": 2,
    "batch_size": 128,
    "gae_lambda": 0.5,
    "ent_coef": 0.05,
    "learning_rate": 1e-3,
    "convolutions": [[16], 128],
}
COURSES = [
    Course("A2C", "CartPole-v1", 475, {"n_envs": 8}, peers=("sb3", "sb3")),
    Course("DQN", "CartPole-v1", 475, _CART_DQN, steps=200_000, peers=("sbx", "sb3")),
    Course("PPO", "LunarLander-v3", 200, _LANDER_PPO, _NORMALIZED, peers=("sbx", "sb3")),
    Course("DQN", "LunarLander-v3", 200, _LANDER_DQN, steps=500_000),
    # With the Zoo's settings, the hopper learns only to stand.
    Course("PPO", "Hopper-v5", 2000, _NORMALIZED, _NORMALIZED, limit=420),
    # The Zoo's are the defaults, with a longer warm-up.
    Course("SAC", "HalfCheetah-v5", 4000, {}, limit=600),
    Course("PPO", "MinAtar/Breakout-v1", 15, _BREAKOUT_PPO),
]


def runs(both_peers: bool = False) -> list[dict[str, Any]]:
    fields = (course.entrants(x, both_peers) for course in COURSES for x in (True, False))
    every = [run for field in fields for own in field.values() for run in own]
    return [run for index, run in enumerate(every) if run not in every[:index]]


def is_reference(run: dict[str, Any]) -> bool:
    return ":" in run["agent"]


def measure(**run: Any) -> dict[str, Any]:
    return apart.call(lap, {**run, "started": time.time()}, is_reference(run))


def lap(started: float, goal: float, limit: float, **run: Any) -> dict[str, Any]:
    """Train until two checks in a row reach `goal`, or for `limit` seconds."""
    os.environ["TFAGENTS_LITE_CACHE"] = "off"
    env, checks = tasks.make(run["env"]), []

    def has_arrived() -> bool:
        return len(checks) > 1 and min(score for *_, score in checks[-2:]) >= goal

    def check(policy: Any, steps: int) -> bool:
        nonlocal started
        paused, first = time.time(), EPISODES * len(checks)
        score = training.score(policy, env, GLANCE, first)["score"]
        if score >= HOPELESS * goal:
            rest = training.score(policy, env, EPISODES - GLANCE, first + GLANCE)["score"]
            score += (rest - score) * (1 - GLANCE / EPISODES)
        checks.append([round(paused - started, 1), steps, round(score, 1)])
        started += time.time() - paused
        return has_arrived() or checks[-1][0] > limit

    training.train(**run, stop=check)
    return {"arrived": has_arrived(), "seconds": checks[-1][0], "checks": checks}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    found = {}
    for name, has_presets in (("race_presets", True), ("race_defaults", False)):
        rows, ratios = [], []
        for course in COURSES:
            laps = {
                title: [x for x in records if any(run.items() <= x.items() for run in own)]
                for title, own in course.entrants(has_presets, both_peers=True).items()
            }
            row = {"Task": course.env, "Agent": course.agent, "Goal": course.goal}
            row |= {
                title: [*map(_shown, laps.get(title, ()))] for title in ("Ours", *PEERS.values())
            }
            ours, *peers = laps.values()
            if len(ours) == len(SEEDS) == max(map(len, peers)):
                own, other = _median(ours), _median(min(filter(None, peers), key=_clock))
                ratios.append(other["seconds"] / own["seconds"])
                sign = {(True, True): "", (True, False): "> ", (False, True): "< "}
                shown = sign.get((own["arrived"], other["arrived"]), "neither arrived: ")
                rows.append({**row, "Sooner": f"{shown}{ratios[-1]:.1f}"})
        if rows:
            rows.append(
                {"Task": "Geometric mean", "Sooner": f"{statistics.geometric_mean(ratios):.1f}"}
            )
        found[name] = table(rows)
    return found


def _median(laps: list[dict[str, Any]]) -> dict[str, Any]:
    return sorted(laps, key=lambda lap: (not lap["arrived"], lap["seconds"]))[len(laps) // 2]


def _clock(laps: list[dict[str, Any]]) -> tuple[bool, float]:
    return not _median(laps)["arrived"], _median(laps)["seconds"]


def _shown(lap: dict[str, Any]) -> str:
    return ("" if lap["arrived"] else "> ") + text(round(lap["seconds"]))
