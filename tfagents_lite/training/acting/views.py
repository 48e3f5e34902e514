"""An agent's `inspect`, made callable from NumPy."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.policies import batching
from tfagents_lite.policies.policy import most_rows
from tfagents_lite.programs.compiling import Call
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.acting.choosing import Choosing
from tfagents_lite.training.acting.weights import HeldCall, ModelWeights

MOST_ROWS = 512


class Views:
    """What `inspect` gives under a name, with any `weights` of the layout of `ModelWeights`."""

    def __init__(self, choosing: Choosing, layout: ModelWeights) -> None:
        self._choosing, self._layout = choosing, layout
        self._programs: dict[Hashable, tuple[list[str], HeldCall]] = {}
        self._latest: dict[Hashable, tuple[np.ndarray, Call]] = {}

    def one(
        self, name: str, weights: np.ndarray, observation: Any, mask: Any, need_mask: bool
    ) -> np.ndarray:
        own = self._choosing.codec
        need_mask |= own.items is not None  # which tells the padding
        codec, blocks = own.fitting(lambda x: x.pack(observation, mask, need_mask))
        return self._viewed(name, weights, codec, blocks, 1)[0]

    def batch(
        self, name: str, weights: np.ndarray, observations: Any, masks: Any, need_mask: bool
    ) -> np.ndarray:
        own = self._choosing.codec
        need_mask |= own.items is not None
        codec, blocks = own.fitting(lambda x: batching.pack(x, observations, masks, need_mask))
        return self._viewed(name, weights, codec, blocks, min(most_rows(codec), MOST_ROWS))

    def _viewed(
        self, name: str, weights: np.ndarray, codec: Codec, blocks: Sequence[np.ndarray], size: int
    ) -> np.ndarray:
        """In pieces of one `size`, since `inspect` may need to know its batch."""
        (names, call), count, found = self._call(weights, codec, size), len(blocks[0]), []
        for start in range(0, max(count, 1), size):
            pieces = (np.resize(x[start : start + size], (size, x.shape[1])) for x in blocks)
            outputs = call(*pieces)
            if name not in names:
                raise NotImplementedError(
                    f"This {type(self._choosing.agent).__name__} agent has no {name}; it has "
                    f"{', '.join(names) or 'no views'}."
                )
            found.append(outputs[names.index(name)].numpy())
        values, actions = np.concatenate(found)[:count], codec.actions
        if count and any(actions.picks) and values.shape[1:2] == (sum(actions.sizes),):
            counts = [*map(codec.counts, blocks[0])]  # what empty rows give means nothing
            for row, own in zip(values, counts, strict=True):
                row[np.setdiff1d(np.arange(len(row)), actions.places(own))] = np.nan
            return values[:, actions.places(np.max(counts, 0))]
        return values

    def _call(self, weights: np.ndarray, codec: Codec, size: int) -> tuple[list[str], Call]:
        if (key := self._choosing.name(codec, "views", size)) not in self._programs:
            self._programs[key] = self._compile(key, codec, size)
        names, program = self._programs[key]
        held, call = self._latest.get(key, (None, None))
        if call is None or held is not weights:
            call = program.holding(self._layout.values(weights))
            self._latest[key] = weights, call
        return names, call

    def _compile(self, key: Hashable, codec: Codec, size: int) -> tuple[list[str], HeldCall]:
        choosing, names = self._choosing, list[str]()

        def inspect(*blocks: tf.Tensor) -> list[tf.Tensor]:
            with choosing.agent.part_context.encoder.reading(codec):
                views = choosing.agent.inspect(blocks, tf.zeros([size, choosing.state_size]))
            names[:] = views
            return [*views.values()]

        specs, variables = choosing.specs(codec, size, False)[:-2], self._layout.variables
        return names, HeldCall(choosing.compiler, key, inspect, specs, variables, False, names)
