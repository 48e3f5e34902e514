"""The probability that each collected action had, where the player's probabilities are known."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfagents_lite.data.steps import Steps
from tfagents_lite.policies.players import Evaluable
from tfagents_lite.spaces import tree


def of(policy: Any, explore: bool, steps: Steps, rows: np.ndarray) -> np.ndarray | None:
    """None for a function, and for an agent that explores with memory or continuous noise."""
    actions = steps.codec.actions
    is_random = isinstance(policy, str) and policy == "random"
    if tree.has_one_of(actions.space) or not (is_random or isinstance(policy, Evaluable)):
        return None
    taken = actions.encode([leaf[rows] for leaf in steps.actions])
    taken = taken[:, : len(actions.sizes)].astype(int)
    starts = np.cumsum([0, *actions.sizes])[:-1]
    if is_random:
        if not actions.bounded:
            return None
        each = (
            1 / np.maximum(np.add.reduceat(_legal(steps, rows), starts, 1), 1)
            if actions.sizes
            else taken
        )
    elif actions.continuous or (explore and policy.state_size):
        return None
    elif not explore:
        return np.ones(len(rows))
    elif (probabilities := _probabilities(policy, steps, rows)) is None:
        return None
    elif probabilities[0].sum() < 1.5:  # one for each combination, not each option of each choice
        return probabilities[np.arange(len(rows)), np.ravel_multi_index(taken.T, actions.sizes)]
    else:
        each = np.take_along_axis(probabilities, taken + starts, 1)
    if actions.usage is not None:  # an argument that the function ignores does not count
        each[:, 1:] **= actions.usage[taken[:, 0]]
    ranges = [2 * x.radius[x.radius > 0] + x.integral for x in actions.leaves if not x.sizes]
    return each.prod(1) / np.prod([part.prod() for part in ranges])


def _legal(steps: Steps, rows: np.ndarray) -> np.ndarray:
    """A flag for each option of each choice. A set's empty rows are no options."""
    codec, floats = steps.codec, steps.observations[0][rows]
    legal = np.ones((len(rows), sum(codec.actions.sizes)))
    if any(codec.actions.picks):
        for flags, row in zip(legal, floats, strict=True):
            flags[:] = np.isin(np.arange(len(flags)), codec.actions.places(codec.counts(row)))
    masks = floats[:, codec.mask_columns]
    legal[:, : masks.shape[1]] *= masks
    return legal


def _probabilities(policy: Any, steps: Steps, rows: np.ndarray) -> np.ndarray | None:
    codec = steps.codec
    masks = steps.read_masks(rows) if codec.mask_source == "info" else None
    try:
        found = policy.action_probabilities_batch(steps.read_observations(rows), action_masks=masks)
    except NotImplementedError:
        return None
    if not any(codec.actions.picks):
        return found
    counts = np.max([*map(codec.counts, steps.observations[0][rows])], 0)
    probabilities = np.zeros((len(rows), sum(codec.actions.sizes)))
    probabilities[:, codec.actions.places(counts)] = np.nan_to_num(found)
    return probabilities
