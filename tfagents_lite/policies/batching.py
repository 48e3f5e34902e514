"""Observations, masks and actions in the batched forms of a Gymnasium vector environment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import batches, columns, tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import Codec


def pack(
    codec: Codec, observations: Any, masks: Any, need_mask: bool = True
) -> tuple[np.ndarray, ...]:
    """A user's batch as blocks, checked as the columns of a data set are."""
    if masks is not None and not codec.mask_source:
        raise EnvError("Got action_masks, but this agent's environment has no masks.")
    if _is_reset_result(observations) and not isinstance(codec.input_space, spaces.Tuple):
        raise EnvError("reset() returns (observations, info); pass only the observations.")
    found = batches.observations(codec, observations, "observations")
    leaves = [*found.values()]
    if codec.mask_source and len(leaves[0]) and (need_mask or masks is not None):
        found["action_masks"] = _legal_options(codec, observations, masks, leaves)
    if len({len(batch) for batch in found.values()}) > 1:
        counts = ", ".join(f"{label} has {len(batch)} rows" for label, batch in found.items())
        raise EnvError(f"A batch needs one row for each action, but {counts}.")
    blocks = codec.empty(len(leaves[0]))
    for field, leaf in zip(codec.fields, leaves, strict=True):
        blocks[field.block][:, field.columns] = field.stored(leaf)
    blocks[0][:, codec.mask_columns] = found.get("action_masks", 1)
    return blocks


def join(space: Any, leaves: Iterator[np.ndarray]) -> Any:
    """What a vector environment's `step` takes, from one batch of values per leaf."""
    if isinstance(space, tree.LEAVES):
        return next(leaves)
    if isinstance(space, spaces.OneOf):  # Gymnasium batches these as a tuple of members
        return tuple(ActionCodec(space).assemble([next(leaves) for _ in tree.leaves(space, "")]))
    parts = {key: join(part, leaves) for key, part in tree.children(space)}
    if isinstance(space, spaces.Dict):
        return {key: parts[key] for key in space.spaces}
    return tuple(parts.values())


def _legal_options(codec: Codec, observations: Any, masks: Any, leaves: list[Any]) -> np.ndarray:
    masks = list(masks) if isinstance(masks, tuple) else masks  # as `envs.call` gives rows
    if masks is None and codec.mask_source == "observation":
        masks = batches.own_masks(codec, observations, "observations")
    if masks is None:
        raise EnvError("This environment's actions are masked. Pass action_masks=, one a row.")
    flags = batches.masks(codec, masks, leaves, "action_masks")
    columns.require(
        codec.actions.has_options(flags),
        "action_masks, row {row}, leaves no legal action. If that episode has ended, give the row "
        "a mask of ones.",
    )
    return flags


def _is_reset_result(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
    return is_pair and not (isinstance(value[0], Mapping) and value[0].keys() == value[1].keys())
