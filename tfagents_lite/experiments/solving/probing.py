"""What a short random run shows of a task, and the candidates that follow from it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.evaluation.collecting import collect
from tfagents_lite.evaluation.evaluating import evaluate
from tfagents_lite.experiments.cells import agent_class
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.spaces import sets
from tfagents_lite.spaces.actions import ActionCodec

DEAR = 30_000  # steps; with fewer, one replay agent gets them all
MOST_OPTIONS = 256  # for DQN
TRIALS = 0.25  # about the share of a short run that goes on trying policies against limits
ENDLESS = 1000  # the steps that are scored where no episode was seen to end


@dataclasses.dataclass
class Probe:
    name: str
    actions: ActionCodec
    items: list[str]
    has_goals: bool
    is_plain: bool  # one Gymnasium environment, which `collect` can record
    longest: int  # an episode's steps, as far as can be told
    step_seconds: float
    always_ends: bool = False  # by itself, after a fixed number of steps
    is_sparse: bool = False
    floor: float = -math.inf  # what doing nothing earns, where rewards are sparse


@dataclasses.dataclass
class Candidate:
    """Plain values, as a folder keeps them."""

    label: str
    agent: str
    settings: dict[str, Any]
    warm_steps: int = 0  # of the baseline's, to imitate first
    is_out: bool = False
    steps: int = 0
    score: float = -math.inf
    excess: float = math.inf
    curve: list[list[float]] = dataclasses.field(default_factory=list)
    is_improving: bool = False
    warnings: list[str] = dataclasses.field(default_factory=list)


def probe(task: Task, steps: int) -> Probe:
    """Takes at most that many steps."""
    maker = EnvMaker(task.env, *map(task.settings.get, ("env_kwargs", "wrappers")))
    first: Any = maker.first_product()
    limit = getattr(getattr(first, "spec", None) or first, "max_episode_steps", None)
    is_plain = isinstance(first, gymnasium.Env)
    has_goals = is_plain and first.has_wrapper_attr("compute_reward")
    with contextlib.ExitStack() as stack:
        envs = maker.tensor_env or stack.enter_context(contextlib.closing(maker.only_batch()))
        space, actions = envs.observation_space, ActionCodec(envs.action_space)
    has_goals = has_goals and "achieved_goal" in getattr(space, "spaces", ())
    facts = maker.name, actions, sets.padded_tables(space, actions), has_goals, is_plain
    began = time.perf_counter()
    if not is_plain:
        lengths = evaluate("random", task.env, episodes=2, max_steps=steps, **task.making).lengths
        seconds = 0.0 if maker.tensor_env else (time.perf_counter() - began) / lengths.sum()
        return Probe(*facts, limit or int(4 * lengths.max()), seconds)
    data = collect("random", task.env, steps, seed=task.seed, **task.making)
    seconds, logs = (time.perf_counter() - began) / steps, data.to_arrays()
    lengths = data.episode_lengths[:-1]
    is_fixed = len(lengths) > 0 and not np.ptp(lengths)
    longest = limit or (lengths.max() * (1 if is_fixed else 4) if len(lengths) else ENDLESS)
    always_ends = is_fixed and logs["terminations"].sum() >= len(lengths)
    is_sparse = len(np.unique(logs["rewards"])) <= 3 and np.mean(logs["rewards"] > 0) < 0.01
    floor = 0.0 if is_sparse and logs["rewards"].max() >= 0 else -math.inf
    return Probe(*facts, int(longest), seconds, bool(always_ends), bool(is_sparse), floor)


def _replay_agent(actions: ActionCodec) -> str | None:
    """DQN wherever there is a choice and a list can hold all actions, with amounts on its grid."""
    has_pick, points = any(actions.picks), agent_class("DQN").declared["grid_points"].default
    if actions.usage is not None or not actions.bounded or (has_pick and actions.width > 1):
        return None
    if actions.sizes and math.prod(actions.sizes) * points**actions.continuous <= MOST_OPTIONS:
        return "DQN"
    return "SAC" if actions.continuous else None


def candidates(task: Task, found: Probe, steps: float, room: int) -> list[Candidate]:
    """Up to `room` that differ in kind, the likeliest first. `steps` is what all may expect."""
    replay = _replay_agent(found.actions)
    # A padded table may be a set, or a grid whose rows have places of their own.
    shared = {"items": found.items[0]} if found.items and "items" not in task.settings else {}
    goals = {"hindsight": True} if found.has_goals else {}
    can_warm = task.baseline is not None and found.is_plain
    if steps < DEAR:
        warm_steps = int(steps / 6) * can_warm
        own = (steps - warm_steps) * (1 - TRIALS * bool(task.settings.get("limits")))
        settings = {**shared, **(goals if replay else {}), "budget": int(own)}
        name = replay or "PPO"
        return [
            Candidate(f"{name} from the baseline" if can_warm else name, name, settings, warm_steps)
        ]
    gamma = 1.0 if found.always_ends else round(1 - 1 / max(4 * found.longest, 1000), 6)
    far, short = {"gamma": gamma, "gae_lambda": 0.98}, {"gamma": 0.9}
    listed = [Candidate("PPO", "PPO", shared)]
    if can_warm:
        warm_steps = int(min(steps / 50, 20_000))
        listed.append(Candidate("PPO from the baseline", "PPO", shared, warm_steps))
    if replay:
        is_first = found.is_sparse or found.has_goals or steps < 4 * DEAR
        listed.insert(0 if is_first else len(listed), Candidate(replay, replay, shared | goals))
    if shared:
        listed.append(Candidate("PPO without items", "PPO", {}))
    listed.append(Candidate("PPO, far-sighted", "PPO", shared | far))
    listed.append(Candidate("PPO with memory", "PPO", shared | {"recurrent": "gru"}))
    if found.longest > 20 and not found.is_sparse:
        listed.append(Candidate("PPO, short-sighted", "PPO", shared | short))
    return listed[:room]
