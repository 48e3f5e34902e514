"""What a short random run shows of a task."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.players import games
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.experiments.running.spending import (
    Account,
    Budget,
    OutOfSteps,
    Overspent,
    enforced,
)
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.collecting import collect
from tfagents_lite.policies.evaluating import evaluate
from tfagents_lite.policies.planning.futures import resamplers
from tfagents_lite.spaces import sets
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.env_check import check_env

PROBE_SHARE, FEWEST_STEPS, MOST_STEPS = 0.02, 10, 2000  # for the random run, and for `check_env`
PATIENCE = 20.0  # seconds that anything may take which has to compile first, however few are left
TENSOR_BATCH = 64  # episodes of a TensorFlow environment, which cost little more than one
# Of `check_env`'s findings: those that `solve` settles itself, and those of what did not happen.
_SETTLED = re.compile("No episode ended|items=")
_ABSENCES, TELLING_STEPS = re.compile(r"\d (random )?steps|never changed|Every mask"), 500

T = TypeVar("T")


@dataclasses.dataclass
class Probe:
    name: str
    actions: ActionCodec
    items: list[str]  # the tables that may be sets
    has_goals: bool
    has_amounts: bool  # actions that are all in bounded Boxes
    has_vectors: bool  # observations with no picture, map or set
    can_plan: bool
    is_plain: bool  # one Gymnasium environment, which `collect` can record
    is_compiled: bool
    time_limit: int | None
    observation_bytes: int
    players: int
    batch: int  # the fewest episodes that are worth playing together
    step_seconds: float = 0.0
    is_contest: bool = False  # a game whose players are scored against each other
    always_ends: bool = False  # by itself, after a fixed number of steps
    is_sparse: bool = False
    never_paid: bool = False  # random play seldom or never got a positive reward
    floor: float = -math.inf  # what doing nothing earns, where rewards are sparse
    findings: list[str] = dataclasses.field(default_factory=list)


def probe(task: Task, account: Account) -> Probe:
    """A first few steps show what more would cost."""
    found = persistently(lambda: _run(task, _read(task), FEWEST_STEPS), account)
    share = account.budget * PROBE_SHARE
    count = int(np.clip(share.affords(Budget(1, found.step_seconds)), FEWEST_STEPS, MOST_STEPS))
    checked = count // 30 * 10 or 3  # it plays its episodes three times or more

    def check() -> list[str]:
        with contextlib.suppress(Overspent), enforced(Budget(count, max(2 * share.seconds, 2))):
            return check_env(task.env, steps=checked, **task.making)
        return []

    found.findings = [
        f"{found.name}: {text}"
        for text in persistently(check, account)
        if not (_SETTLED.search(text) or (checked < TELLING_STEPS and _ABSENCES.search(text)))
    ]
    if count > FEWEST_STEPS:
        persistently(lambda: _run(task, found, count), account)
    return found


def persistently(work: Callable[[], T], account: Account) -> T:
    """Work that `solve` cannot do without. A simulator that fails or hangs gets a second try."""
    left = account.left
    first = Budget(left.steps / 4, max(left.seconds / 4, PATIENCE / 4))
    with contextlib.suppress(Exception, Overspent), quietly(), enforced(first):
        return work()
    try:
        with quietly(), enforced(Budget(first.steps, max(account.left.seconds, PATIENCE))):
            return work()
    except OutOfSteps:
        problem = "steps are too few for wrappers that take several at a time. Allow more."
    except Overspent:
        problem = "A few random steps took all of minutes. Allow more, unless the simulator hangs."
    raise SettingError(problem)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For episodes that `solve` cuts short itself, of which a warning would mislead."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)
        yield


def _maker(task: Task) -> EnvMaker:
    return EnvMaker(task.env, *map(task.settings.get, ("env_kwargs", "wrappers")))


def _read(task: Task) -> Probe:
    """What needs no step."""
    maker = _maker(task)
    first: Any = maker.first_product()
    is_plain = isinstance(first, gymnasium.Env)
    has_goals = is_plain and first.has_wrapper_attr("compute_reward")
    is_single = is_plain or maker.tensor_env is not None or maker.game == games.TURNS
    can_plan = is_single and (task.fully_observed or bool(resamplers(first)))
    with contextlib.ExitStack() as stack:
        envs = maker.tensor_env or stack.enter_context(contextlib.closing(maker.only_batch()))
        space, actions = envs.observation_space, ActionCodec(envs.action_space)
        codec = Codec(space, envs.action_space, None)
    has_pictures = any(field.kind in ("image", "planes") for field in codec.fields)
    return Probe(
        maker.name,
        actions,
        items=[] if has_pictures else sets.padded_tables(space, actions),
        has_goals=has_goals and "achieved_goal" in getattr(space, "spaces", ()),
        has_amounts=actions.bounded and all(type(x.space) is Box for x in actions.leaves),
        has_vectors=not (has_pictures or codec.sets),
        can_plan=can_plan,
        is_plain=is_plain,
        is_compiled=maker.tensor_env is not None,
        time_limit=getattr(getattr(first, "spec", None) or first, "max_episode_steps", None),
        observation_bytes=4 * codec.float_width + codec.byte_width,
        players=maker.players,
        batch=TENSOR_BATCH if maker.tensor_env else max(maker.players, maker.fixed_size or 1),
        is_contest=maker.players > 1 and (maker.game == games.TURNS or _is_zero_sum(task)),
    )


def _is_zero_sum(task: Task) -> bool:
    """Whether a parallel game has winners, and pays its players the same in all each time."""
    options = {"episodes": 8, "max_steps": MOST_STEPS, **task.making}
    if np.ptp(evaluate("random", task.env, **options).returns) > 1e-6:
        return False
    return bool(evaluate("random", task.env, opponent="random", **options).outcomes.any())


def _run(task: Task, found: Probe, steps: int) -> Probe:
    if found.is_compiled:
        return found
    maker = _maker(task)
    with contextlib.ExitStack() as stack:
        env = maker.first_product()
        if maker.factory and hasattr(env, "close"):
            stack.callback(env.close)
        account = Account(Budget())  # only now, as making an environment is no part of a step
        if not found.is_plain:
            played = evaluate(
                "random", env, episodes=max(steps // 100, 2), max_steps=min(steps, 100)
            )
            found.step_seconds = account.spent.seconds / max(played.lengths.sum(), 1)
            return found
        data = collect("random", env, steps, seed=task.seed)
        found.step_seconds, logs = account.spent.seconds / steps, data.to_arrays()
    lengths, rewards = data.episode_lengths[:-1], logs["rewards"]
    is_fixed = len(lengths) > 0 and not np.ptp(lengths)
    found.always_ends = bool(is_fixed and logs["terminations"].sum() >= len(lengths))
    found.never_paid = bool(np.mean(rewards > 0) < 0.01)
    found.is_sparse = found.never_paid and len(np.unique(rewards)) <= 3
    found.floor = 0.0 if found.is_sparse and rewards.max() >= 0 else -math.inf
    return found
