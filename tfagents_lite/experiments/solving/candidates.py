"""Which agents race, given what is known of the task and the budget."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from tfagents_lite.experiments.running.cells import agent_class
from tfagents_lite.experiments.solving.probing import Probe
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.spaces.actions import ActionCodec

DEAR = 30_000  # steps; with fewer, only agents with replay race
SECONDS_EACH, STEPS_EACH = 75, 15_000  # that make another candidate worth its start
MOST_OPTIONS = 256  # for DQN
TRIALS = 0.25  # about the share of a short run that goes on trying policies against limits
FEWEST_SHOWN, MOST_SHOWN, LONGEST_FADE = 20, 20_000, 50_000  # steps, for a clone of the baseline
SMALL_REPLAY, LARGE_REPLAY, FEWEST_ROWS = 2**26, 2**30, 1000  # bytes, bytes and rows


@dataclasses.dataclass
class Candidate:
    """What to train, and how far it has come. `score` and `excess` are as of `scored_steps`."""

    label: str
    agent: str
    settings: dict[str, Any]
    warm_steps: int = 0  # of the baseline's, to imitate first
    fade_steps: int = LONGEST_FADE  # for which it then holds to them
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
    core_seconds: float
    counted_steps: float  # infinite without a budget of steps
    finalists: int  # how many train to the end
    length: float  # of an episode
    shown: float  # the most steps of the baseline that there is time for


def candidates(task: Task, found: Probe, ahead: Prospects) -> list[Candidate]:
    """They differ in kind, and the likeliest is first."""
    replay, is_dear = _replay_agent(found.actions), ahead.steps < DEAR
    suits_replay = found.is_sparse or found.has_goals or ahead.steps < 4 * DEAR
    first = replay if replay and suits_replay else "PPO"
    # A table with a row for each action may be a set of items, or rows with places of their own.
    guess = {"items": found.items[0]} if found.items and "items" not in task.settings else {}
    needed = [Candidate(first, first, {})]
    if guess:
        needed.append(Candidate(f"{first} with items", first, guess))
    shown = int(min(ahead.steps / (12 if is_dear else 50), ahead.shown, MOST_SHOWN))
    kind, clones = first if is_dear else "PPO", []
    if found.is_plain and shown >= FEWEST_SHOWN:
        clones.append(Candidate(f"{kind} from the baseline", kind, guess, shown))
    if is_dear:
        listed = [*needed, *clones]
    else:
        others = [
            Candidate(name, name, guess) for name in ("PPO", replay) if name and name != first
        ]
        more = [*others, *clones] if first != "PPO" else [*clones, *others]
        room = min(ahead.core_seconds / SECONDS_EACH, ahead.counted_steps / STEPS_EACH, 99)
        listed = [*needed, *more, *_variants(found, ahead, guess)][: max(int(room), len(needed))]
    return [_sized(own, task, found, ahead, len(listed)) for own in listed]


def survivors(count: int, finalists: int) -> list[int]:
    """How many train in each round. About half drop out each time, but no core is left idle."""
    counts = [count]
    while counts[-1] > finalists:
        counts.append(math.ceil(counts[-1] / 2 / finalists) * finalists)
    return counts


def _replay_agent(actions: ActionCodec) -> str | None:
    """DQN wherever there is a choice and a list can hold all actions, with amounts on its grid."""
    has_pick, points = any(actions.picks), agent_class("DQN").declared["grid_points"].default
    if actions.usage is not None or not actions.bounded or (has_pick and actions.width > 1):
        return None
    if actions.sizes and math.prod(actions.sizes) * points**actions.continuous <= MOST_OPTIONS:
        return "DQN"
    return "SAC" if actions.continuous else None


def _variants(found: Probe, ahead: Prospects, guess: dict[str, Any]) -> list[Candidate]:
    longest = found.time_limit or ahead.length * (1 if found.always_ends else 4)
    gamma = 1.0 if found.always_ends else round(1 - 1 / max(4 * longest, 1000), 6)
    listed = [
        Candidate("PPO, far-sighted", "PPO", guess | {"gamma": gamma, "gae_lambda": 0.98}),
        Candidate("PPO with memory", "PPO", guess | {"recurrent": "gru"}),
    ]
    if longest > 20 and not found.is_sparse:
        listed.append(Candidate("PPO, short-sighted", "PPO", guess | {"gamma": 0.9}))
    return listed


def _sized(own: Candidate, task: Task, found: Probe, ahead: Prospects, count: int) -> Candidate:
    """With no schedule that outlasts its steps, and no replay that they could not fill."""
    from tfagents_lite.training.learner.defaults import (
        USUAL_STEPS,  # only now, as it loads TensorFlow
    )

    counts, settings = survivors(count, ahead.finalists), dict(own.settings)
    steps = (ahead.steps - own.warm_steps) * (1 - TRIALS * bool(task.settings.get("limits")))
    rounds = [steps / len(counts) * min(ahead.finalists / live, 1) for live in counts]
    if sum(rounds) < USUAL_STEPS:
        settings["budget"] = max(int(sum(rounds)), 100)
    if own.agent != "PPO":
        settings |= {"hindsight": True} if found.has_goals else {}
        small, large = (size / found.observation_bytes for size in (SMALL_REPLAY, LARGE_REPLAY))
        rows = int(max(min(1.25 * ahead.steps, large), small, FEWEST_ROWS))
        if rows < agent_class(own.agent).declared["buffer_size"].default:
            settings["buffer_size"] = rows
    # A clone is free of its baseline well before it is first judged.
    fade_steps = int(min(max(rounds[0] / 3, 1), LONGEST_FADE))
    return dataclasses.replace(own, settings=settings, fade_steps=fade_steps)
