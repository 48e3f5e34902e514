"""From blocks back to observations and masks, in the forms of the environment's spaces."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.spaces import columns, tree
from tfagents_lite.spaces.observations import Codec


def observations(codec: Codec, blocks: Sequence[np.ndarray]) -> Any:
    """As one batch."""
    leaves = {}
    paths = (path for path, _ in tree.leaves(codec.input_space, ""))
    for path, field in zip(paths, codec.fields, strict=True):
        leaves[path] = field.read(blocks[field.block][:, field.columns])
    wanted = tree.leaves(codec.observation_space, "")
    if held := dict(leaf for leaf in wanted if leaf[0] not in leaves):
        leaves |= zip(held, _mask_parts(codec, blocks[0], [*held.values()]), strict=True)
    return columns.join(codec.observation_space, [leaves[path] for path, _ in wanted])


def masks(codec: Codec, floats: np.ndarray) -> Any:
    """With picks, a list of masks as long as their sets."""
    flags = floats[:, codec.mask_columns].astype(np.int8)
    if not any(codec.actions.picks):
        return flags
    pairs = zip(flags, floats, strict=True)
    return [mask[codec.actions.places(codec.counts(row))] for mask, row in pairs]


def rows(codec: Codec, blocks: Sequence[np.ndarray]) -> Iterator[tuple[Any, Any]]:
    """Each observation, with its mask or None."""
    seen = columns.members(codec.observation_space, observations(codec, blocks))
    legal = masks(codec, blocks[0]) if codec.mask_source else itertools.repeat(None)
    return zip(seen, legal, strict=False)


def _mask_parts(codec: Codec, floats: np.ndarray, parts: list[Any]) -> list[Any]:
    """The masks as members of these spaces, of which a `Sequence` is as long as its set."""
    flags = masks(codec, floats)
    if isinstance(flags, np.ndarray):
        pieces = np.split(flags, np.cumsum([np.prod(x.shape, dtype=int) for x in parts]), 1)
        return [
            x.reshape(-1, *p.shape).astype(p.dtype) for x, p in zip(pieces, parts, strict=False)
        ]
    found: list[Any] = [[] for _ in parts]
    for mask, row in zip(flags, floats, strict=True):
        counts = itertools.compress(codec.counts(row), codec.actions.picks)
        sizes = [next(counts) if x.shape is None else np.prod(x.shape, dtype=int) for x in parts]
        pieces = np.split(mask, np.cumsum(sizes[:-1], dtype=int))
        for column, piece in zip(found, pieces, strict=True):
            column.append(piece)
    return found
