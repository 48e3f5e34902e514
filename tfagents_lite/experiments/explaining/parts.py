"""The parts of an observation that a policy may go by, with the names that its user knows."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.spaces import tree
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.spaces.ranges import MOST_ELEMENTS


@dataclasses.dataclass(frozen=True, eq=False)
class ObservedPart:
    """The leaf at `path` or, given an `index`, one element of it."""

    path: tuple[Any, ...]
    space: Any
    index: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or self.code

    @property
    def code(self) -> str:
        """A Python expression for it."""
        index = "" if self.index is None else f"[{', '.join(map(str, self.index))}]"
        return tree.label("observation", self.path) + index

    def of(self, observation: Any) -> Any:
        leaf = functools.reduce(operator.getitem, self.path, observation)
        return leaf if self.index is None else np.asarray(leaf)[self.index]

    def elements(self) -> list[ObservedPart]:
        """Its numbers, of which a set or a OneOf has none."""
        if self.index is not None or getattr(self.space, "shape", None) == ():
            return [self]
        indices = np.ndindex(self.space.shape or ()) if isinstance(self.space, tree.LEAVES) else ()
        return [dataclasses.replace(self, index=index) for index in indices]

    def shuffled(self, observation: Any, seen: Sequence[Any], random: np.random.Generator) -> Any:
        """With this part as it was in another of the observations that were `seen`."""

        value = self.of(seen[int(random.integers(len(seen)))])
        own = functools.reduce(operator.getitem, self.path, observation)
        if self.index is not None:
            own = np.array(own)
            own[self.index], value = value, own
        elif isinstance(self.space, tree.SETS):
            value = _with_other_rows(self.space, own, value, random)
        return _replaced(observation, self.path, value)


def parts_of(space: Any) -> list[ObservedPart]:
    """Each field, or each element of a lone array. The action mask is none of them."""
    found = [part for part in _fields(space, ()) if part.path[:1] != (MASK_KEY,)]
    elements = found[0].elements() if isinstance(space, tree.LEAVES) else []
    return elements if 0 < len(elements) <= MOST_ELEMENTS else found


def _fields(space: Any, path: tuple[Any, ...]) -> Iterator[ObservedPart]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in tree.children(space):
            yield from _fields(part, (*path, key))
    else:
        yield ObservedPart(path, space)


def _replaced(whole: Any, path: tuple[Any, ...], value: Any) -> Any:
    if not path:
        return value
    key, part = path[0], _replaced(whole[path[0]], path[1:], value)
    if hasattr(whole, "keys"):
        return {**whole, key: part}
    return *whole[:key], part, *whole[key + 1 :]


def _with_other_rows(space: Any, own: Any, other: Any, random: np.random.Generator) -> Any:
    """As many rows as there were, so that every pick stays possible."""
    if isinstance(space, spaces.Graph):
        rows = spaces.Sequence(space.node_space, stack=True)
        return spaces.GraphInstance(_with_other_rows(rows, own[0], other[0], random), *own[1:])
    if not space.stack:
        return tuple(other[random.integers(len(other))] for _ in own) if len(other) else own
    ours, theirs = (tree.split(space.feature_space, rows, "observation") for rows in (own, other))
    if not len(theirs[0]):
        return own
    drawn = random.integers(len(theirs[0]), size=len(ours[0]))
    return tree.join(space.feature_space, (np.asarray(column)[drawn] for column in theirs))
