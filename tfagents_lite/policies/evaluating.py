"""`evaluate`: any policy on the episodes that an agent gets. Only a tf/ task loads TensorFlow."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import Any

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.policies.episodes import Episodes
from tfagents_lite.policies.players import is_agent, playable
from tfagents_lite.policies.playing import play
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.policies.simulator import Simulator


def evaluate(
    policy: Any,
    env: Any = None,
    *,
    episodes: int | None = None,
    seed: int | None = 0,
    explore: bool = False,
    max_steps: int | None = None,
    info_keys: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
    cases: Any = None,
    limits: Mapping[str, float] | None = None,
) -> Evaluation:
    """Play whole episodes. One `seed` gives every policy the same ones.

    Args:
        policy: an agent, a `Planner`, an exported policy or its path, "random", or a function of
            the observation. That gets the action mask if it has a second parameter for one, and
            its `reset()`, if any, is called before each episode.
        env: as for an agent, which alone can do without.
        episodes: 10, unless there are `cases`.
        explore: whether an agent explores. Other policies act as they were made to.
        opponent: in a PettingZoo game, whatever `policy` may be, for the other seats. By default
            "random" in a turn-based game, and in a parallel one `policy` takes every seat.
        cases: a dict for each episode, which `reset` gets as `options`. Results keep this order.
        limits: for a key of `info`, the most that an episode's sum may be on average.
    """
    if is_agent(policy):
        return policy.evaluate(
            env,
            episodes=episodes,
            seed=seed,
            explore=explore,
            max_steps=max_steps,
            info_keys=info_keys,
            env_kwargs=env_kwargs,
            wrappers=wrappers,
            opponent=opponent,
            cases=cases,
            limits=limits,
        )
    seeds = [secrets.randbits(31) if seed is None else seed]
    wanted = Episodes(episodes, seeds, max_steps, info_keys, opponent, cases, limits)
    return play(playable(policy), Simulator(EnvMaker(env, env_kwargs, wrappers)), wanted)
