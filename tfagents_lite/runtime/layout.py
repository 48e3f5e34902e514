"""A rollout as one float32 array, plus one uint8 array if there are pixels.

Handing a tensor to TensorFlow or to another process costs more than filling it, so there are few.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.spaces.observations import Codec

# The outcome columns; logged info values follow them.
REWARD, TERMINATED, TRUNCATED, VALID, FIRST, INFO = range(6)


class Layout:
    """Float columns are: observation, next observation, action, policy state, outcome."""

    def __init__(self, codec: Codec, state_size: int, info_keys: Sequence[str]) -> None:
        self.codec, self.state_size, self.info_keys = codec, state_size, tuple(info_keys)
        self.outcome_width = INFO + len(info_keys)
        widths = (2 * codec.float_width, codec.actions.width, state_size, self.outcome_width)
        edges = list(itertools.accumulate(widths))
        self.action, self.state, self.outcome = itertools.starmap(slice, itertools.pairwise(edges))
        self.arrays = [(edges[-1], "float32")]
        if codec.byte_width:
            self.arrays.append((2 * codec.byte_width, "uint8"))
        self.bytes_per_step = 4 * edges[-1] + 2 * codec.byte_width

    def empty(self, length: int, n_envs: int) -> list[np.ndarray]:
        return [np.zeros((length, n_envs, width), dtype) for width, dtype in self.arrays]

    def observations(self, rows: Sequence[Any], following: bool = False) -> tuple[Any, ...]:
        """The observation blocks within arrays or tensors of rows."""
        return tuple(
            rows[dtype == "uint8"][..., width * following : width * (following + 1)]
            for width, dtype in self.codec.blocks
        )
