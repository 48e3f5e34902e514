"""Gymnasium spaces that also say what their numbers mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError

MAX_ITEMS = 2**16  # the most rows, nodes or edges of one observed set


def _is_count(value: Any, least: int = 1) -> bool:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_whole and int(value) >= least


class FeaturePlanes(spaces.Box):
    """A map `[height, width, planes]`, or a vector `[planes]`, of named features.

    Args:
        planes: in channel order, each name with its number of categories, or with "scalar"
            for a quantity of 0 or more.
        size: `(height, width)`; leave it out for vector features.
    """

    def __init__(self, planes: Mapping[str, int | str], size: Sequence[int] = ()) -> None:
        if not isinstance(planes, Mapping) or not planes:
            raise EnvError('FeaturePlanes needs a dict such as {"owner": 3, "health": "scalar"}.')
        for name, kind in planes.items():
            if kind != "scalar" and not _is_count(kind, 2):
                raise EnvError(f'Plane {name!r} needs "scalar" or 2 or more categories: {kind!r}.')
        if np.shape(size) not in ((0,), (2,)) or not all(map(_is_count, size)):
            raise EnvError(f"FeaturePlanes needs a size of (height, width) or none, not {size!r}.")
        self.planes = {n: k if isinstance(k, str) else int(k) for n, k in planes.items()}
        self.categories = [0 if isinstance(k, str) else k for k in self.planes.values()]
        highs = np.array([n - 1 if n else np.inf for n in self.categories], np.float32)
        super().__init__(0.0, np.broadcast_to(highs, (*size, len(planes))).copy(), dtype=np.float32)

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        whole = self.np_random.integers(np.maximum(self.categories, 1), size=self.shape)
        return np.where(self.categories, whole, super().sample()).astype(np.float32)

    def __repr__(self) -> str:
        return f"FeaturePlanes({self.planes}, size={self.shape[:-1]})"


class Position(spaces.MultiDiscrete):
    """A `[row, column]` on a map, chosen as one of its `height * width` cells."""

    def __init__(self, height: int, width: int) -> None:
        if not (_is_count(height) and _is_count(width)):
            raise EnvError(
                f"Position needs a height and width of 1 or more: {height!r}, {width!r}."
            )
        super().__init__([height, width])

    def __repr__(self) -> str:
        return f"Position({self.nvec[0]}, {self.nvec[1]})"


class Pick(spaces.Discrete):
    """The index of one row of an observed `Sequence`, or of one node of a `Graph`.

    It is 0 where the set is empty. An action mask has one flag for each row that there is.

    Args:
        field: the set's key in the observation, a tuple of keys if it is nested, or nothing if it
            is the whole observation.
    """

    def __init__(self, field: Any = ()) -> None:
        self.path = tuple(field) if isinstance(field, tuple | list) else (field,)
        if not all(isinstance(key, str | int) for key in self.path):
            raise EnvError(f'Pick needs the key of an observed set, such as "jobs", not {field!r}.')
        super().__init__(MAX_ITEMS)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """By `mask` or `probability`. Without either it cannot know the set's size, and gives 0."""
        weights = np.asarray(probability if mask is None else mask, float)
        if not weights.ndim or not weights.any():
            return np.int64(0)
        return np.int64(self.np_random.choice(len(weights), p=weights / weights.sum()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pick) and other.path == self.path

    def __repr__(self) -> str:
        return f"Pick({self.path[0]!r})" if len(self.path) == 1 else f"Pick({self.path or ''})"


class CompositeAction(spaces.Dict):
    """A function id with arguments, each of which counts only when the function uses it.

    An action is a dict with the key "function" and one key per argument. An action mask covers
    the functions only.

    Args:
        functions: in id order, each function's name with the names of its arguments.
        arguments: each argument's name with its number of options or its `Position`.
    """

    def __init__(
        self, functions: Mapping[str, Sequence[str]], arguments: Mapping[str, int | Position]
    ) -> None:
        if not isinstance(functions, Mapping) or not functions or "function" in arguments:
            raise EnvError(
                'CompositeAction needs a dict of functions, and no argument named "function".'
            )
        self.functions = {
            name: [used] if isinstance(used, str) else list(used)
            for name, used in functions.items()
        }
        for name, used in self.functions.items():
            if unknown := set(used) - set(arguments):
                raise EnvError(f"Function {name!r} uses undeclared arguments {sorted(unknown)}.")
        parts: dict[str, spaces.Space] = {"function": spaces.Discrete(len(functions))}
        for name, kind in arguments.items():
            if not isinstance(kind, Position) and not _is_count(kind):
                raise EnvError(
                    f"Argument {name!r} needs a number of options or a Position, not {kind!r}."
                )
            parts[name] = kind if isinstance(kind, Position) else spaces.Discrete(kind)
        super().__init__(parts)

    def __repr__(self) -> str:
        arguments = {
            name: part if isinstance(part, Position) else int(part.n)
            for name, part in self.spaces.items()
            if name != "function" and isinstance(part, Position | spaces.Discrete)
        }
        return f"CompositeAction({self.functions}, {arguments})"
