"""The one rule of evaluation and video: play a copy of a live environment, or else borrow it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfagents_lite.envs.copying import NotCopyable, Snapshot, has_own_close
from tfagents_lite.envs.steering import STATISTICS, layers, parts


@contextlib.contextmanager
def lend(env: Any, render: bool, disturb: Callable[[], Any]) -> Iterator[Any]:
    """Calls `disturb` if the episode that `env` is in cannot go on afterwards."""
    try:
        snapshot = Snapshot(env)
        played = snapshot.restore()
    except NotCopyable:
        snapshot, played = None, env.envs[0] if type(env) is SyncVectorEnv else env
        disturb()
    try:
        with staged(played, render):
            yield played  # never closed: a copy has opened nothing
    finally:
        if snapshot and not snapshot.is_faithful():
            disturb()


@contextlib.contextmanager
def staged(env: Any, render: bool, statistics: Mapping[str, Any] = {}) -> Iterator[None]:
    """For a while, `env` draws pictures if asked, and Gymnasium's normalisers stand still."""
    with contextlib.ExitStack() as undo:

        def change(part: Any, name: str, value: Any) -> None:
            undo.callback(setattr, part, name, getattr(part, name, None))
            setattr(part, name, value)

        for part in parts(env):
            if render and len(layers(part)) == 1 and not isinstance(part, VectorEnv):
                with contextlib.suppress(AttributeError):  # a property
                    if getattr(part, "render_mode", None) != "rgb_array":
                        change(part, "render_mode", "rgb_array")
            for name in STATISTICS & getattr(part, "__dict__", {}).keys():
                own, given = vars(part)[name], statistics.get(name)
                if given and np.shape(given.mean) == np.shape(own.mean):
                    change(part, name, copy.deepcopy(given))
                if not is_untrained(part, name):
                    change(part, "update_running_mean", False)
        yield


def is_untrained(part: Any, name: str) -> bool:
    """Whether this is a normaliser that has seen no more than the resets of construction."""
    statistics = getattr(part, "__dict__", {}).get(name)
    return bool(getattr(statistics, "count", np.inf) <= 2 * getattr(part, "num_envs", 1))


def survivor(env: Any) -> Any:
    """What can take the place of `env` once that is closed; None if only a new one can."""
    if not isinstance(env, VectorEnv) and not any(has_own_close(type(x)) for x in parts(env)):
        return env  # Gymnasium's and PettingZoo's `close` shut only windows
    with contextlib.suppress(NotCopyable):
        return Snapshot(env).restore()
    return None
