"""Scores and films of an agent's policies, with its own settings as the defaults."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tfagents_lite.policies import video
from tfagents_lite.policies.baseline.guided import AnyPolicy
from tfagents_lite.policies.episodes import Episodes, check_cases, episode_count
from tfagents_lite.policies.playing import play
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.settings import checks
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.simulators import AgentSimulator
from tfagents_lite.training.trials import known_costs


def score(
    runtime: Runtime,
    policy: AnyPolicy,
    env: Any = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    max_steps: int | None = None,
    info_keys: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
    cases: Any = None,
    limits: Mapping[str, float] | None = None,
    checks_health: bool = False,
) -> Evaluation:
    """As `agent.evaluate`. With `checks_health`, a score far below training's gets a warning."""
    agent = runtime.agent
    seeds = (agent.seed, runtime.steps) if seed is None else (seed,)
    info_keys = agent.info_keys if info_keys is None else info_keys
    limits = agent.limits if limits is None else limits
    known = known_costs(runtime)
    wanted = Episodes(episodes, seeds, max_steps, info_keys, opponent, cases, limits, known)
    maker = runtime.maker.variant(env, env_kwargs, wrappers)
    result = play(policy, AgentSimulator(runtime, maker), wanted)
    if checks_health and not (max_steps or wanted.cases) and runtime.maker.is_same_task(maker):
        runtime.health.check_greedy(runtime.recorder.history, result.returns)
    return result


def film(
    runtime: Runtime,
    policy: AnyPolicy,
    path: str | os.PathLike[str],
    env: Any,
    episodes: int | None,
    seed: int | None,
    max_steps: int,
    cases: Any,
) -> video.Video:
    """As `agent.record`. It shows the episodes that `evaluate` scores for this seed."""
    target = video.check_destination(path)
    count = episode_count(episodes, checks.checked("cases", cases, check_cases), 1)
    seeds = (runtime.agent.seed, runtime.steps) if seed is None else (seed,)
    max_steps = checks.checked("max_steps", max_steps, checks.integer())
    wanted = Episodes(count, seeds, max_steps, (), cases=cases, is_quiet=True)
    maker = runtime.maker.variant(env)
    try:
        return video.film(policy, AgentSimulator(runtime, maker), wanted, target)
    except video.NoPicture as error:
        try:  # it may set up its drawing only as it is made
            drawing = maker.variant(None, {"render_mode": "rgb_array"})
        except Exception:
            raise error from error.__cause__
    if maker is runtime.maker:
        runtime.warn(
            f"{maker.name} draws only if it is made to, so this films a new one, without any "
            "change that training's have had.",
            'Train with env_kwargs={"render_mode": "rgb_array"}.',
        )
    return video.film(policy, AgentSimulator(runtime, drawing), wanted, target)
