"""Gymnasium spaces that also say what their numbers mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError


class FeaturePlanes(spaces.Box):
    """A map `[height, width, planes]`, or a vector `[planes]`, of named features.

    Args:
        planes: in channel order, each name with its number of categories, or with "scalar"
            for a quantity of 0 or more.
        size: `(height, width)`; leave it out for vector features.
    """

    def __init__(self, planes: Mapping[str, int | str], size: Sequence[int] = ()) -> None:
        self.planes = {n: k if isinstance(k, str) else int(k) for n, k in planes.items()}
        for name, kind in self.planes.items():
            if kind != "scalar" and (isinstance(kind, str) or kind < 2):
                raise EnvError(f'Plane {name!r} needs "scalar" or 2 or more categories: {kind!r}.')
        if not planes or len(size) not in (0, 2):
            raise EnvError("FeaturePlanes needs planes, and a size of (height, width) or none.")
        self.categories = [0 if isinstance(k, str) else k for k in self.planes.values()]
        highs = np.array([n - 1 if n else np.inf for n in self.categories], np.float32)
        super().__init__(0.0, np.broadcast_to(highs, (*size, len(planes))).copy())

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        whole = self.np_random.integers(np.maximum(self.categories, 1), size=self.shape)
        return np.where(self.categories, whole, super().sample()).astype(np.float32)

    def __repr__(self) -> str:
        return f"FeaturePlanes({self.planes}, size={self.shape[:-1]})"


class Position(spaces.MultiDiscrete):
    """A `[row, column]` on a map, chosen as one of its `height * width` cells."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__([height, width])

    def __repr__(self) -> str:
        return f"Position({self.nvec[0]}, {self.nvec[1]})"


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
        self.functions = {name: list(used) for name, used in functions.items()}
        if not functions or "function" in arguments:
            raise EnvError('CompositeAction needs functions, and no argument named "function".')
        for name, used in self.functions.items():
            if unknown := set(used) - set(arguments):
                raise EnvError(f"Function {name!r} uses undeclared arguments {sorted(unknown)}.")
        parts: dict[str, spaces.Space] = {"function": spaces.Discrete(len(functions))}
        for name, kind in arguments.items():
            parts[name] = kind if isinstance(kind, Position) else spaces.Discrete(kind)
        super().__init__(parts)
