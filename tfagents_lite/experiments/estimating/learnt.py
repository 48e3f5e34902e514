"""Which logged episodes a policy has learnt from, though it be a function around an agent."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfagents_lite.policies.policy import Policy

DEPTH, MOST_OBJECTS = 8, 20_000  # how far a function's references are followed


def fingerprints_of(policy: Any) -> np.ndarray:
    """Those of every agent and `Policy` that it refers to."""
    found, visited, level = [np.zeros(0, np.uint64)], dict[int, Any](), [policy]
    for _ in range(DEPTH):
        following: list[Any] = []
        for value in level[: MOST_OBJECTS - len(visited)]:
            if id(value) not in visited:
                visited[id(value)] = value  # held, so that no other takes its id
                if issubclass(type(value), Policy):
                    found.append(value.learnt_from)
                elif hasattr(type(value), "fit_offline"):  # an agent, whose class needs TensorFlow
                    found.append(value.policy().learnt_from)
                else:
                    following += filter(gc.is_tracked, _references(value))
        level = following
    return functools.reduce(np.union1d, found)


def _references(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType):
        names = [*_names(value.__code__)]
        named = [value.__globals__.get(name) for name in names]
        modules = [vars(x) for x in named if isinstance(x, types.ModuleType)]
        named += [module.get(name) for module in modules for name in names]
        return [*named, value.__closure__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__]
    return [] if isinstance(value, types.ModuleType) else gc.get_referents(value)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
