"""`record`: a film of any policy, on the episodes that `evaluate` plays."""

from __future__ import annotations

import os
import secrets
from collections.abc import Mapping
from typing import Any

from tfagents_lite.policies import video
from tfagents_lite.policies.episodes import Episodes, check_cases, episode_count
from tfagents_lite.policies.players import playable, simulator_for
from tfagents_lite.settings import checks


def record(
    policy: Any,
    env: Any,
    path: str | os.PathLike[str],
    *,
    episodes: int | None = None,
    seed: int | None = 0,
    max_steps: int = 1000,
    explore: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
    cases: Any = None,
) -> video.Video:
    """Film a policy into a `.gif` or `.mp4`. The result plays inline in a notebook.

    It shows one episode unless told otherwise. In a game without an `opponent`, the policy takes
    every seat. The arguments are those of `tfl.evaluate`, and one `seed` gives the same episodes.
    """
    target = video.check_destination(path)
    count = episode_count(episodes, checks.checked("cases", cases, check_cases), 1)
    seeds = [secrets.randbits(31) if seed is None else seed]
    max_steps = checks.checked("max_steps", max_steps, checks.integer())
    wanted = Episodes(count, seeds, max_steps, (), opponent, cases, is_quiet=True)
    played = playable(policy, bool(explore))
    try:
        return video.film(played, simulator_for(policy, env, env_kwargs, wrappers), wanted, target)
    except video.NoPicture as error:
        try:  # it may set up its drawing only as it is made
            drawing = {**(env_kwargs or {}), "render_mode": "rgb_array"}
            simulator = simulator_for(policy, env, drawing, wrappers)
        except Exception:
            raise error from error.__cause__
    return video.film(played, simulator, wanted, target)
