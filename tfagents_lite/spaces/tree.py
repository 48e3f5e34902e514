"""Nested spaces as a flat list of leaves, in an order that ignores the order of dict keys."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces.declared import CompositeAction

LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
SETS = (spaces.Sequence, spaces.Graph)  # leaves too, whose rows have leaves of their own
MAX_WHOLE = 2**24  # float32 holds every whole number up to this
LARGE = 2**20  # from here on, it rounds to eighths or worse


def children(space: Any) -> list[tuple[Any, Any]]:
    if isinstance(space, CompositeAction):
        return sorted(space.items(), key=lambda item: (item[0] != "function", item[0]))
    if isinstance(space, spaces.Dict):
        return sorted(space.items(), key=lambda item: str(item[0]))
    if isinstance(space, spaces.OneOf):
        return [("which", spaces.Discrete(len(space.spaces))), *enumerate(space.spaces)]
    return list(enumerate(space.spaces))


def leaves(space: Any, root: str, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], Any]]:
    """Each leaf space with its path."""
    if isinstance(space, LEAVES + SETS):
        return [(path, space)]
    if isinstance(space, spaces.OneOf) and has_part(space, SETS):
        raise EnvError(f"{label(root, path)} is a OneOf with a set in it; use a Dict or Tuple.")
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        return [leaf for key, part in children(space) for leaf in leaves(part, root, (*path, key))]
    if type(space).__module__.startswith("gym."):
        raise EnvError(f"{label(root, path)} is an old Gym space; use gymnasium.spaces.")
    if not isinstance(space, spaces.Space):
        raise EnvError(f"The {root} space must come from gymnasium.spaces, but is {space!r:.80}.")
    raise EnvError(
        f"{label(root, path)} is a {type(space).__name__} space, which agents cannot read. Wrap "
        "the environment so that it uses Box, Discrete, MultiDiscrete or MultiBinary, alone or in "
        "a Dict, Tuple, OneOf, Sequence or Graph."
    )


def observation_leaves(space: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """As `leaves`, and a refusal of some fields says how to keep the others."""
    try:
        return leaves(space, "observation")
    except EnvError as error:
        usable = []
        for key, part in children(space) if isinstance(space, spaces.Dict | spaces.Tuple) else ():
            with contextlib.suppress(EnvError):
                usable += [key] * bool(leaves(part, "observation"))
        if not usable:
            raise
        raise EnvError(
            f"{error} Or drop it: wrappers=[lambda env: "
            f"gymnasium.wrappers.FilterObservation(env, {usable})]."
        ) from None


def require_enumerable(where: str, options: float) -> None:
    if options > MAX_WHOLE:
        raise EnvError(
            f"{where} has {options:,.0f} options, and a network takes at most {MAX_WHOLE:,}. "
            "Use a Box, or a MultiDiscrete of smaller parts."
        )


def label(root: str, path: tuple[Any, ...]) -> str:
    """A leaf as a user would index it: `observation['arm'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)


def keys(paths: list[tuple[Any, ...]], root: str) -> list[str]:
    """Distinct names for leaves, as Keras inputs and exported signatures use them: `arm_0`."""
    names: list[str] = []
    for path in paths:
        name = "_".join(map(str, path)) or root
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in name)
        while name in names:
            name += "_"
        names.append(name)
    return names


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """A leaf's least and greatest values, in its own shape."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int64), np.ones(space.shape, np.int64)
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    start = np.asarray(space.start, np.int64)
    return start, np.asarray(start + np.asarray(count, np.int64) - 1)


def as_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind != "O":
        return array
    array = np.array(array.tolist())  # mixed numbers and bools, as in a pandas row
    is_exact = array.dtype.kind == "O" and all(isinstance(x, Number | np.bool_) for x in array.flat)
    return array.astype(np.float64) if is_exact else array  # Decimal, as databases give


def member(value: Any, shape: tuple[int, ...], where: str) -> np.ndarray:
    """A leaf's value as numbers. A single one may come in any shape."""
    try:
        array = as_array(value)
    except ValueError:
        raise EnvError(f"{where} is ragged; expected shape {shape}") from None
    if array.dtype.kind not in "fiub":
        raise EnvError(f"{where} is not numeric: {value!r:.80}")
    if array.shape != shape and not array.size == 1 == math.prod(shape):
        raise EnvError(f"{where} has shape {array.shape}, but its space has {shape}")
    return array


def flags(mask: Any, leading: int = 0) -> np.ndarray:
    """A mask, flat or nested as for `Space.sample`, flat after its `leading` axes."""
    if type(mask) is np.ndarray and mask.ndim == leading + 1 and not mask.dtype.hasobject:
        return mask
    if isinstance(mask, Mapping):
        # Beside each key of an info, a vector environment puts `_key`: the rows that have it.
        mask = tuple(mask[key] for key in sorted(mask.keys() - {f"_{k}" for k in mask}, key=str))
    if isinstance(mask, tuple if leading else list | tuple) and mask and not np.isscalar(mask[0]):
        parts = [flags(part, leading) for part in mask if part is not None]
        return np.concatenate(parts, -1) if parts else np.zeros(0)
    array = as_array(mask)
    return array.reshape(*array.shape[:leading], -1)


def split(space: Any, value: Any, where: str) -> list[Any]:
    """A member of `space` as one value per leaf."""
    if isinstance(space, LEAVES + SETS):
        return [value]
    if isinstance(space, spaces.OneOf):
        return _split_one_of(space, value, where)
    parts = children(space)
    if isinstance(space, spaces.Dict):
        if not hasattr(value, "keys"):  # a pandas row will do
            raise EnvError(f"{where} should be a dict, not {type(value).__name__}")
        if missing := [key for key, _ in parts if key not in value]:
            raise EnvError(f"{where} has no key {missing[0]!r}")
    elif not isinstance(value, tuple | list | np.ndarray) or len(value) != len(parts):
        raise EnvError(f"{where} should be a tuple of {len(parts)} items")
    return [leaf for key, part in parts for leaf in split(part, value[key], f"{where}[{key!r}]")]


def _split_one_of(space: spaces.OneOf, value: Any, where: str) -> list[Any]:
    if not isinstance(value, tuple | list) or len(value) != 2 or value[0] not in range(len(space)):
        raise EnvError(f"{where} should be (index below {len(space)}, value)")
    values = [value[0]]
    for index, part in enumerate(space.spaces):
        if index == value[0]:
            values += split(part, value[1], f"{where}[1]")
        else:
            values += [np.clip(0, *bounds(leaf)) for _, leaf in leaves(part, where)]
    return values


def join(space: Any, values: Iterator[Any]) -> Any:
    """The inverse of `split`."""
    if isinstance(space, LEAVES + SETS):
        return next(values)
    parts = {key: join(part, values) for key, part in children(space)}
    if isinstance(space, spaces.Dict):
        return {key: parts[key] for key in space.spaces}
    if isinstance(space, spaces.OneOf):
        return parts["which"], parts[int(parts["which"])]
    return tuple(parts.values())


def has_part(space: Any, kind: Any) -> bool:
    """Whether a space of this kind lies anywhere inside `space`."""
    parts = [part for _, part in children(space)] if hasattr(space, "spaces") else []
    return any(isinstance(part, kind) or has_part(part, kind) for part in parts)


def has_one_of(space: Any) -> bool:
    return isinstance(space, spaces.OneOf) or has_part(space, spaces.OneOf)
