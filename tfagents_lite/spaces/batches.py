"""Many observations and their masks, from a vector environment or a log, as checked arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import columns
from tfagents_lite.spaces.observations import MASK_KEY, Codec
from tfagents_lite.spaces.sets import SetField


def observations(codec: Codec, value: Any, where: str, blanks: bool = False) -> dict[str, Any]:
    """As `columns.split`, with each set as its columns. Raises `Outgrown`."""
    found = columns.split(codec.input_space, value, where, blanks=blanks)
    for (label, members), field in zip(found.items(), codec.fields, strict=True):
        if isinstance(field, SetField):
            found[label] = field.tabulate(members, label, blanks)
    return found


def own_masks(codec: Codec, value: Any, where: str, blanks: bool = False) -> tuple[Any, ...]:
    """The parts of the masks that observations hold."""
    holder = spaces.Dict({MASK_KEY: codec.observation_space[MASK_KEY]})
    return tuple(columns.split(holder, value, where, blanks=blanks).values())


def masks(
    codec: Codec, value: Any, leaves: Sequence[np.ndarray], where: str, blanks: bool = False
) -> np.ndarray:
    """As `columns.masks`. Those of picks are as long as their sets, which are among `leaves`."""
    if not any(codec.actions.picks):
        return columns.masks(codec.actions.mask_sizes, value, where, blanks)
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value, key=str) if not str(key).startswith("_"))
    parts, floats = value if isinstance(value, tuple) else (value,), _sets(codec, leaves)
    if any(not hasattr(part, "__len__") or len(part) != len(floats) for part in parts):
        raise EnvError(f"{where} needs one mask for each of the {len(floats)} observations.")
    flags = np.full((len(floats), sum(codec.actions.sizes)), np.nan, np.float32)
    for index, (row, *mask) in enumerate(zip(floats, *parts, strict=True)):
        if blanks and any(np.isscalar(part) or part is None for part in mask):
            continue
        try:
            flags[index] = codec.actions.flatten_mask(mask, codec.counts(row))
        except EnvError as error:
            raise EnvError(f"{where}, row {index}: {error}.") from None
    return flags


def existing(codec: Codec, leaves: Sequence[np.ndarray]) -> np.ndarray | None:
    """Flags for the options that these observations' sets have, if there are picks."""
    return codec.legal(_sets(codec, leaves)) if any(codec.actions.picks) else None


def _sets(codec: Codec, leaves: Sequence[np.ndarray]) -> np.ndarray:
    """A first block that holds only the sets, and forbids nothing."""
    pairs = [pair for pair in zip(codec.fields, leaves, strict=True) if pair[0].kind == "set"]
    floats = np.ones((min(len(leaf) for _, leaf in pairs), codec.float_width), np.float32)
    for field, leaf in pairs:
        floats[:, field.columns] = np.nan_to_num(leaf[: len(floats)])
    return floats
