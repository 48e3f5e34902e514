"""The scores of the defaults, beside Stable-Baselines3's. Settings were chosen on seeds below 100.

The option `table` chooses others: presets, traps or costly_traps.
"""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Iterator
from typing import Any

from benchmarks import training
from benchmarks.runner import apart
from benchmarks.runner.tables import table, text
from tfagents_lite.settings import presets

FIRST_SEED = 400


@dataclasses.dataclass
class Row:
    label: str
    agent: str
    env: str
    steps: int
    seeds: int = 5
    episodes: int = 50
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    def runs(self) -> Iterator[dict[str, Any]]:
        """The arguments of `training.run`."""
        shared = {name: getattr(self, name) for name in ("agent", "env", "steps", "episodes")}
        for seed in range(FIRST_SEED, FIRST_SEED + self.seeds):
            yield {**shared, "seed": seed, **self.settings}


Measured = list[tuple[Row, list[dict[str, Any]]]]


def preset(
    agent: str, env: str, label: str = "", seeds: int = 5, episodes: int = 50, **changes: Any
) -> Row:
    steps, settings, env = presets.require(agent, env, changes)
    return Row(label or agent, agent, env, steps, seeds, episodes, settings)


def beside_peer(discrete: list[str], continuous: list[str]) -> list[Row]:
    """Pairs of rows: an agent's defaults, then those of its namesake in Stable-Baselines3."""
    both = discrete + continuous
    budgets = {"PPO": (both, 100_000), "A2C": (both, 100_000), "DQN": (discrete, 50_000)}
    budgets |= dict.fromkeys(("SAC", "TD3"), (continuous, 10_000))
    return [
        Row(agent, library + agent, env, steps, 3, 20)
        for agent, (envs, steps) in budgets.items()
        for env in envs
        for library in ("", "sb3:")
    ]


BITS = {
    "n_envs": 8,
    "train_every": 2,
    "updates_per_train": 4,
    "n_step": 1,
    "batch_size": 128,
    "hidden": [256],
    "gamma": 0.9,
    "epsilon": 0.2,
    "learning_rate": 1e-3,
}
PLAIN = {"quantiles": None, "dueling": False, "prioritized": False, "n_step": 1}

# All of their first returns are alike, so the default pays a bonus.
TRAPS = [
    ("PPO", "MountainCar-v0", 100_000),
    ("PPO", "MiniGrid-DoorKey-6x6-v0", 100_000),
    ("DQN", "MiniGrid-DoorKey-6x6-v0", 300_000),
    ("PPO", "FrozenLake8x8-v1", 200_000),
    ("PPO", "MiniGrid-Unlock-v0", 100_000),
    ("A2C", "MiniGrid-Empty-16x16-v0", 100_000),
]
# Trying costs more than doing nothing, so the bonus is given by hand.
COSTLY_TRAPS = [
    ("DQN", "bsuite/deep_sea/20", 100_000),
    ("DQN", "bsuite/deep_sea/30", 100_000),
    ("PPO", "bsuite/deep_sea/14", 140_000),
    ("DQN", "bsuite/swingup", 200_000),
    ("PPO", "bsuite/swingup", 300_000),
    ("A2C", "CliffWalking-v1", 100_000),
    ("PPO", "MountainCarContinuous-v0", 100_000),
    ("SAC", "MountainCarContinuous-v0", 15_000),
    ("TD3", "MountainCarContinuous-v0", 15_000),
]


def ablated(
    cases: list[Any], seeds: tuple[int, int], episodes: int, on: Any = None, **off: Any
) -> list[Row]:
    """Pairs of rows: the defaults or the settings in `on`, and then without one mechanism."""
    return [
        Row(agent, agent, env, steps, count, episodes, settings)
        for agent, env, steps in cases
        for count, settings in zip(seeds, (on or {}, off), strict=True)
    ]


ABLATED = {
    "traps": ablated(TRAPS, (3, 3), 50, curiosity=0),
    "costly_traps": ablated(COSTLY_TRAPS, (3, 3), 10, {"curiosity": 10}, curiosity=0),
}
TABLES = {
    "presets": [
        preset("DQN", "ALE/Pong-v5", seeds=3, episodes=20),
        preset("PPO", "MinAtar/Breakout-v1", seeds=3, episodes=100),
        preset("NStepQ", "MinAtar/Breakout-v1", seeds=3, episodes=100),
        preset("PPO", "Hopper-v5", seeds=3, episodes=20),
        preset("PPO", "HalfCheetah-v5", episodes=20),
        preset("SAC", "HalfCheetah-v5", seeds=3, episodes=20),
        preset("SAC", "BipedalWalker-v3", seeds=3),
        preset("PPO", "LunarLander-v3"),
        preset("DQN", "LunarLander-v3"),
        preset("A2C", "LunarLander-v3"),
        preset("TD3", "Pendulum-v1"),
        preset("TD3", "MountainCarContinuous-v0"),
        Row("DQN, hindsight", "DQN", "bits", 30_000, 3, 200, {**BITS, "hindsight": True}),
        Row("DQN", "DQN", "bits", 30_000, 3, 200, BITS),
        preset("SAC", "gymnasium_robotics:FetchReach-v4", "SAC, hindsight", 3),
        preset("DQN", "tfl/CueRecall-v0", "DQN, GRU"),
        preset("DQN", "popgym:popgym-RepeatPreviousEasy-v0", "DQN, GRU", 3),
        preset("DQN", "MinAtar/Breakout-v1", "DQN, Rainbow", 3),
        preset("DQN", "MinAtar/Breakout-v1", "DQN, plain", 3, **PLAIN),
        preset("TD3", "Hopper-v5", seeds=3),
    ],
}
PAIRED = {
    "tuned_on": beside_peer(
        ["LunarLander-v3", "MountainCar-v0", "MiniGrid-DoorKey-5x5-v0", "CliffWalking-v1"],
        ["Hopper-v5"],
    ),
    "set_aside": beside_peer(["MinAtar/SpaceInvaders-v1"], ["InvertedDoublePendulum-v5"]),
}


def runs(table: str | None = None) -> list[dict[str, Any]]:
    every = TABLES | PAIRED | ABLATED
    names = [table] if table else PAIRED
    return [run for name in names for row in every[name] for run in row.runs()]


def is_reference(run: dict[str, Any]) -> bool:
    return ":" in run["agent"]


def measure(**run: Any) -> dict[str, Any]:
    if is_reference(run):
        return apart.call(training.run, run, is_peer=True)
    return training.run(**run)


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    def measured(rows: list[Row]) -> Measured:
        return [(row, [record for record in records if _is_of(record, row)]) for row in rows]

    return {
        **{name: _one_by_one(measured(rows)) for name, rows in TABLES.items()},
        **{name: _side_by_side(measured(rows)) for name, rows in PAIRED.items()},
        **{name: _with_and_without(measured(rows)) for name, rows in ABLATED.items()},
    }


def is_ahead(these: list[float], those: list[float]) -> bool:
    return min(these) > statistics.median(those) and statistics.median(these) > max(those)


def _is_of(record: dict[str, Any], row: Row) -> bool:
    return {key: record[key] for key in record.keys() - training.RESULTS} in row.runs()


def _summary(scores: list[float]) -> str:
    return f"{text(statistics.median(scores))} ({text(min(scores))})"


def _one_by_one(measured: Measured) -> str:
    lines = []
    for row, found in measured:
        if found:
            line = {"Task": row.env.rpartition(":")[2], "Agent": row.label, "Steps": row.steps}
            line["Score"] = _summary([record.get("success", record["score"]) for record in found])
            seconds = round(statistics.median(record["seconds"] for record in found))
            lines.append({**line, "Seconds": seconds})
    return table(lines)


def _with_and_without(measured: Measured) -> str:
    scores = [[record["score"] for record in found] for _, found in measured]
    lines = []
    for (row, _), own, without in zip(measured[::2], scores[::2], scores[1::2], strict=True):
        if own:
            line = {"Task": row.env, "Agent": row.label, "Steps": row.steps, "Score": _summary(own)}
            lines.append({**line, "Without": statistics.median(without) if without else None})
    return table(lines)


def _side_by_side(measured: Measured) -> str:
    """Of rows that take turns: ours, then the peer's."""
    lines: dict[str, dict[str, str]] = {}
    scores = [[record["score"] for record in found] for _, found in measured]
    for (row, _), ours, theirs in zip(measured[::2], scores[::2], scores[1::2], strict=True):
        if len(ours) == len(theirs) == row.seeds:
            sign = ">" if is_ahead(ours, theirs) else "**<**" if is_ahead(theirs, ours) else "≈"
            cell = f"{_summary(ours)} {sign} {text(statistics.median(theirs))}"
            lines.setdefault(row.env, {"Task": row.env})[row.label] = cell
    return table(list(lines.values()))
