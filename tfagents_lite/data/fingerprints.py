"""Hashes by which an agent knows the episodes that it has learnt from, in any data set."""

from __future__ import annotations

import numpy as np

from tfagents_lite.data.steps import FINAL, Steps
from tfagents_lite.spaces import columns
from tfagents_lite.system import seeding

NEIGHBOURS = 32


def record(steps: Steps) -> np.ndarray:
    """What to remember of each episode.

    Where equal episodes are common, as in small tables, new logs would repeat them by chance.
    Then an episode is known by those before it too.
    """
    own = _contents(steps)
    return own if len(np.unique(own)) > 0.99 * len(own) else places(steps)


def are_in(steps: Steps, records: np.ndarray) -> np.ndarray:
    if not len(records):
        return np.zeros(len(steps.episodes()[0]), bool)
    return np.isin(_contents(steps), records) | np.isin(places(steps), records)


def places(steps: Steps) -> np.ndarray:
    """For each episode, a hash of it and of those before it in the log that it came from."""
    if steps.places is not None:
        return steps.places
    found = own = _contents(steps)
    for shift in range(1, NEIGHBOURS):
        found = _mixed(found)
        found[shift:] += own[:-shift]
    return found


def _contents(steps: Steps) -> np.ndarray:
    """Of observations, actions and nothing else, so that revised rewards hide no episode."""
    rows = np.zeros(len(steps.kinds), np.uint64)
    for salt, array in enumerate([*steps.observations, *steps.actions]):
        table = array.reshape(len(array), -1)
        factors = _mixed(np.arange(table.shape[1], dtype=np.uint64) + np.uint64(salt << 32))
        for piece in columns.pieces(*table.shape):
            bits = (table[piece].astype(np.float32) + 0).view(np.uint32)  # + 0 unsigns a zero
            rows[piece] += _mixed(bits + factors).sum(1)
    starts, lengths = steps.episodes()
    times = np.arange(len(rows)) - np.repeat(starts, lengths + 1)
    return np.add.reduceat(_mixed(rows + times.astype(np.uint64)) * (steps.kinds != FINAL), starts)


def _mixed(values: np.ndarray) -> np.ndarray:
    """Saved agents hold its results, so it must never change."""
    return seeding.scramble(values + seeding.POSITION_STRIDE, np.bitwise_xor, np.right_shift)
