"""Reaching into environments through their wrappers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfagents_lite.errors import SettingError

# Where NormalizeObservation and NormalizeReward, plain or vector, keep their statistics.
OBSERVATION_STATISTICS = "obs_rms"
STATISTICS = {OBSERVATION_STATISTICS, "return_rms"}


class Request(NamedTuple):
    """Call or read `name` or, given `values`, set it: to one value, or to one for each copy."""

    name: str
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = {}
    values: Sequence[Any] = ()


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    inner = getattr(env, "env", None)
    if inner is None:
        inner = getattr(env, "aec_env", None)  # under PettingZoo's parallel form of a game
    return [env, *layers(inner)] if hasattr(inner, "step") and inner is not env else [env]


def parts(env: Any) -> list[Any]:
    """The layers, and those of each member if it is a `SyncVectorEnv`."""
    found = layers(env)
    members = found[-1].envs if isinstance(found[-1], SyncVectorEnv) else ()
    return [*found, *(layer for member in members for layer in layers(member))]


def owner(env: Any, name: str) -> Any:
    having = [layer for layer in layers(env) if hasattr(layer, name)]
    # PettingZoo's wrappers pass on reading an attribute, but would keep a new value to themselves.
    own = [x for x in having if name in getattr(x, "__dict__", ()) or hasattr(type(x), name)]
    return next(iter(own or having), None)


def has(env: Any, name: str) -> bool:
    if isinstance(core := layers(env)[-1], AsyncVectorEnv) and owner(env, name) is None:
        return all(core.call("has_wrapper_attr", name))
    return any(hasattr(part, name) for part in parts(env))


def send(env: Any, request: Request, first: int = 0) -> list[Any]:
    """An answer for each copy in `env`, numbered from `first`. To a set: whether `name` existed."""
    name, arguments, keywords, values = request
    core, holder = layers(env)[-1], owner(env, name)
    size = env.num_envs if isinstance(env, VectorEnv) else 1
    values = [values[(first + i) % len(values)] for i in range(size) if values]
    if isinstance(core, SyncVectorEnv) and (holder is None or owner(core.envs[0], name)):
        return [send(member, request, first + i)[0] for i, member in enumerate(core.envs)]
    if isinstance(core, AsyncVectorEnv):
        # Asked first, because any error ends a member's process.
        exists = all(core.call("has_wrapper_attr", name))
        if values and (exists or holder is None):
            core.set_attr(name, values)
            return [exists] * size
        if exists:
            return list(core.call(name, *arguments, **keywords))
    if values:
        if any(value is not values[0] for value in values):
            raise SettingError(
                f"All copies in this vector environment share {name}; give one value."
            )
        setattr(core if holder is None else holder, name, values[0])
        return [holder is not None] * size
    if holder is None:
        raise AttributeError(f"Neither {type(core).__name__} nor its wrappers have {name!r}.")
    found = getattr(holder, name)
    return [found(*arguments, **keywords) if callable(found) else found] * size


def send_to_all(envs: Sequence[Any], request: Request, first: int = 0) -> list[Any]:
    return [answer for i, env in enumerate(envs) for answer in send(env, request, first + i)]


def replay(changes: Sequence[Request], env: Any, first: int) -> Any:
    """Do to a new environment what was done to the one that it replaces."""
    if not all(change.values for change in changes):
        env.reset(seed=0)  # a method may count on what reset sets up
    for change in changes:
        send(env, change, first)
    return env
