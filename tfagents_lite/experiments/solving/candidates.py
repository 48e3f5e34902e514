"""The table of agents that may race, given what the user has and what a probe has shown."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tfagents_lite.experiments.running.cells import agent_class
from tfagents_lite.experiments.solving.probing import Probe
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.spaces.actions import ActionCodec

FEW_STEPS = 30_000  # with fewer, only agents that use each step many times are worth a try
MANY_STEPS = 750_000  # with these, PPO can afford to explore for longer
SECONDS_EACH, STEPS_EACH = 75, 15_000  # that make another candidate worth its start
MOST_OPTIONS = 256  # for DQN
CURIOSITY = 10
TRIALS = 0.25  # about the share of a short run that goes on trying policies against limits
WINNERS_SHARE = 0.6  # of the steps, about, where candidates take turns
SMALL_REPLAY, LARGE_REPLAY, FEWEST_ROWS = 2**26, 2**30, 1000  # bytes, bytes and rows


@dataclasses.dataclass
class Candidate:
    """What to train, and how far it has come. `score` and `excess` are as of `scored_steps`.

    A rule or a planner is not trained, and has no `agent`.
    """

    label: str
    agent: str = ""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    on_baseline: bool = False
    is_needed: bool = False  # whether it starts however small the budget is
    is_out: bool = False
    steps: int = 0
    scored_steps: int = 0
    score: float = -math.inf
    excess: float = math.inf
    length: float = 0.0  # of its last episodes in training
    curve: list[list[float]] = dataclasses.field(default_factory=lambda: [[], []])
    is_improving: bool = False
    warnings: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Prospects:
    """What training can count on."""

    steps: float  # for one core, as far as can be told
    seconds: float
    counted_steps: float  # infinite without a budget of steps
    cores: int  # how many candidates train at once
    length: float  # of an episode

    def room(self, listed: list[Candidate]) -> int:
        """How many of these start at most."""
        paid = min(self.cores * self.seconds / SECONDS_EACH, self.counted_steps / STEPS_EACH)
        return int(max(min(paid, len(listed)), sum(own.is_needed for own in listed), 1))


def candidates(task: Task, found: Probe, ahead: Prospects, has_rule: bool) -> list[Candidate]:
    """In the order in which they start. `has_rule` says whether an agent can build on one."""
    replay, are_few = _replay_agent(found.actions), ahead.steps < FEW_STEPS
    suits_replay = found.is_sparse or found.has_goals or ahead.steps < 4 * FEW_STEPS
    first, second = (replay, "PPO") if replay and suits_replay else ("PPO", replay or "")
    learns_model = are_few and found.has_amounts and found.has_vectors and not found.has_goals
    # A table with a row for each action may be a set of items, or rows with places of their own.
    items = {"items": found.items[0]} if found.items and "items" not in task.settings else {}
    longest = found.time_limit or ahead.length * (1 if found.always_ends else 4)
    far = 1.0 if found.always_ends else round(1 - 1 / max(4 * longest, 1000), 6)
    is_curious = found.never_paid and not (found.has_goals or task.settings.get("limits"))
    curious = {"curiosity": CURIOSITY}
    # With many steps and dense rewards, longer returns only add the task's noise to its targets.
    one_step = {"n_step": 1} if second == "DQN" else {}
    # PPO's own noise narrows soon. That starts fast, and then stays in the nearest local optimum.
    is_long = first == "PPO" and found.actions.continuous and ahead.steps >= MANY_STEPS
    noisy = {"initial_std": 0.6, "std_speed": 0.3} if is_long else {}
    needed: list[tuple[Any, ...]] = [
        # when, label, agent, settings
        (found.is_compiled and found.has_amounts, "SHAC", "SHAC", {}),
        (learns_model, "SHAC on a learnt model", "SHAC", {"model": "learnt"}),
        (True, first, first, noisy),
        (items, f"{first} with items", first, items | noisy),
        (has_rule, f"{first} on the baseline", first, items, True),
    ]
    further: list[tuple[Any, ...]] = [
        (is_curious and found.is_sparse, f"{first} with curiosity", first, items | curious),
        (second, second, second, items | one_step),
        (is_curious, "PPO with curiosity", "PPO", items | curious),
        (True, "PPO with memory", "PPO", items | {"recurrent": "gru"}),
        (True, "PPO, far-sighted", "PPO", items | {"gamma": far, "gae_lambda": 0.98}),
        (longest > 20 and not found.is_sparse, "PPO, short-sighted", "PPO", items | {"gamma": 0.9}),
    ]
    rows = {row[0]: Candidate(*row) for when, *row in needed + further * (not are_few) if when}
    listed = [*rows.values()]
    # A model needs all of a few steps, so the others start only if it fails.
    for own in listed[: 1 if learns_model else sum(bool(row[0]) for row in needed)]:
        own.is_needed = True
    share = 1.0 if ahead.room(listed) <= ahead.cores else WINNERS_SHARE
    return [_sized(own, task, found, ahead.steps * share) for own in listed]


def _replay_agent(actions: ActionCodec) -> str | None:
    """DQN wherever there is a choice and a list can hold all actions, with amounts on its grid."""
    has_pick, points = any(actions.picks), agent_class("DQN").declared["grid_points"].default
    if actions.usage is not None or not actions.bounded or (has_pick and actions.width > 1):
        return None
    if actions.sizes and math.prod(actions.sizes) * points**actions.continuous <= MOST_OPTIONS:
        return "DQN"
    return "SAC" if actions.continuous else None


def _sized(own: Candidate, task: Task, found: Probe, steps: float) -> Candidate:
    """With no schedule that outlasts its steps, and no replay that they could not fill."""
    from tfagents_lite.training.learner import defaults  # only now, as it loads TensorFlow

    settings, has_limits = dict(own.settings), bool(task.settings.get("limits"))
    if (trained := steps * (1 - TRIALS * has_limits)) < defaults.USUAL_STEPS:
        settings["budget"] = max(int(trained), 100)
    if own.on_baseline and not has_limits:  # the final score compares it with the rule anyway
        settings["shipped"] = "latest"
    if own.agent in ("DQN", "SAC"):
        settings |= {"hindsight": True} if found.has_goals and not own.on_baseline else {}
        small, large = (size / found.observation_bytes for size in (SMALL_REPLAY, LARGE_REPLAY))
        rows = int(max(min(2 * steps, large), small, FEWEST_ROWS))
        if rows < agent_class(own.agent).declared["buffer_size"].default:
            settings["buffer_size"] = rows
    return dataclasses.replace(own, settings=settings)
