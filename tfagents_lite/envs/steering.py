"""Reaching into environments through their wrappers, and giving new ones what the old ones had."""

from __future__ import annotations

import copy
import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfagents_lite.errors import SettingError

# Where NormalizeObservation and NormalizeReward, plain or vector, keep their statistics.
OBSERVATION_STATISTICS, REWARD_STATISTICS = "obs_rms", "return_rms"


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


def owner(env: Any, name: str) -> Any:
    having = [layer for layer in layers(env) if hasattr(layer, name)]
    # PettingZoo's wrappers pass on reading an attribute, but would keep a new value to themselves.
    own = [x for x in having if name in getattr(x, "__dict__", ()) or hasattr(type(x), name)]
    return next(iter(own or having), None)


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


def send_to_all(envs: Sequence[Any], request: Request, first: int = 0) -> tuple[list[Any], bool]:
    """The answers, and whether the request seems to have changed the environments."""
    before = snapshot(envs[0])
    answers = [answer for i, env in enumerate(envs) for answer in send(env, request, first + i)]
    return answers, answers[0] is None or snapshot(envs[0]) != before


def snapshot(env: Any) -> list[tuple[str, Any]]:
    """Differs once an attribute has been given another value."""
    return [
        (name, repr(value) if isinstance(value, float | int | str) else id(value))
        for name, value in _attributes(env)
    ]


def statistics_names(env: Any) -> list[str]:
    # By the class's name, as other libraries have their own copies of it.
    names = [name for name, value in _attributes(env) if type(value).__name__ == "RunningMeanStd"]
    if isinstance(core := layers(env)[-1], AsyncVectorEnv):
        usual = OBSERVATION_STATISTICS, REWARD_STATISTICS
        names += [name for name in usual if all(core.call("has_wrapper_attr", name))]
    return names


def read(env: Any, names: Iterable[str]) -> dict[str, Any]:
    """Attributes of the first copy."""
    return {name: send(env, Request(name))[0] for name in names}


def _attributes(env: Any) -> list[tuple[str, Any]]:
    found = layers(env)
    if isinstance(found[-1], SyncVectorEnv):
        found += layers(found[-1].envs[0])
    return [item for layer in found for item in getattr(layer, "__dict__", {}).items()]


@dataclasses.dataclass
class Acquired:
    """What the training environments have that their factory would not give a new one."""

    changes: list[Request] = dataclasses.field(default_factory=list)
    statistics: dict[str, Any] = dataclasses.field(default_factory=dict)

    def keep(self, change: Request) -> None:
        # An earlier value of the attribute matters only if a call has seen it.
        for index in reversed(range(len(self.changes) if change.values else 0)):
            if not self.changes[index].values:
                break
            if self.changes[index].name == change.name:
                del self.changes[index]
        self.changes.append(change)
        self.statistics.pop(change.name, None)

    def give(self, env: Any, first: int = 0) -> Any:
        if not all(change.values for change in self.changes):
            env.reset(seed=0)  # a method may count on what reset sets up
        for change in self.changes:
            send(env, change, first)
        for name, statistics in self.statistics.items():
            send(env, Request(name, values=[copy.deepcopy(statistics)]))
        return env


class Watch:
    """Notices numbers and text set between rollouts, by a user who kept a factory's products."""

    def __init__(self, acquired: Acquired) -> None:
        self._acquired = acquired
        self.follow(())

    def follow(self, envs: Sequence[Any]) -> None:
        self._envs = envs
        self.accept()

    def accept(self) -> None:
        """What has changed since `look` was the environments' own doing."""
        self._seen = dict(reversed(_attributes(self._envs[0]))) if self._envs else {}

    def look(self) -> None:
        before = self._seen
        self.accept()
        for name, value in self._seen.items():
            if value is not before.get(name) and isinstance(value, numbers.Number | str):
                values = [getattr(owner(env, name), name, value) for env in self._envs]
                self._acquired.keep(Request(name, values=values))
