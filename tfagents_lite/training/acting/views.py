"""An agent's `inspect`, made callable from NumPy."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.policies import batching
from tfagents_lite.policies.policy import Viewer, most_rows
from tfagents_lite.programs.compiling import Call
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.acting.choosing import Choosing, Values
from tfagents_lite.training.acting.weights import HeldCall, ModelWeights

# A batch is padded to one of these, since `inspect` may need to know its size.
FEW_ROWS, MOST_ROWS = 16, 512

Inspect = tuple[list[str], Call]  # the names of the outputs, and the call
# (weights, codec, blocks): completes observations with what a baseline does in them
Advise = Callable[[np.ndarray, Codec, Sequence[np.ndarray]], None]


class Views:
    """What `inspect` gives under a name, with any `weights` of the layout of `ModelWeights`."""

    def __init__(self, choosing: Choosing, layout: ModelWeights, advise: Advise) -> None:
        self._choosing, self._layout, self._advise = choosing, layout, advise
        self._programs: dict[Hashable, tuple[list[str], HeldCall]] = {}
        self._latest: tuple[np.ndarray, Viewer] | None = None
        known = {*map(id, layout.variables)}
        self._others = [weight for weight in choosing.weights if id(weight) not in known]

    def one(
        self, name: str, weights: np.ndarray, observation: Any, mask: Any, need_mask: bool
    ) -> np.ndarray:
        own = self._choosing.codec
        need_mask |= own.items is not None  # which tells the padding
        codec, blocks = own.fitting(lambda x: x.pack(observation, mask, need_mask))
        return self._viewed(name, weights, codec, blocks)[0]

    def batch(
        self, name: str, weights: np.ndarray, observations: Any, masks: Any, need_mask: bool
    ) -> np.ndarray:
        own = self._choosing.codec
        need_mask |= own.items is not None
        codec, blocks = own.fitting(lambda x: batching.pack(x, observations, masks, need_mask))
        return self._viewed(name, weights, codec, blocks)

    def frozen(self, weights: np.ndarray, vector: np.ndarray) -> Viewer:
        """For the policy that has this `vector`, with the exploration that it holds."""

        def values() -> Values:
            held = {id(variable): value for variable, value in self._choosing.values(vector)}
            return [*self._layout.values(weights), *((w, held[id(w)]) for w in self._others)]

        return self._viewer(values)

    def _viewed(
        self, name: str, weights: np.ndarray, codec: Codec, blocks: Sequence[np.ndarray]
    ) -> np.ndarray:
        if not (latest := self._latest) or latest[0] is not weights:
            given = [*self._layout.values(weights), *((w, w.numpy()) for w in self._others)]
            latest = self._latest = weights, self._viewer(lambda: given)
        count = len(blocks[0])
        self._advise(weights, codec, blocks)
        views = latest[1](codec, blocks, np.zeros((count, self._choosing.state_size), np.float32))
        if name not in views:
            raise NotImplementedError(
                f"This {type(self._choosing.agent).__name__} agent has no {name}; it has "
                f"{', '.join(views) or 'no views'}."
            )
        values, actions = views[name], codec.actions
        if count and any(actions.picks) and values.shape[1:2] == (sum(actions.sizes),):
            counts = [*map(codec.counts, blocks[0])]  # what empty rows give means nothing
            for row, own in zip(values, counts, strict=True):
                row[np.setdiff1d(np.arange(len(row)), actions.places(own))] = np.nan
            return values[:, actions.places(np.max(counts, 0))]
        return values

    def _viewer(self, values: Callable[[], Values]) -> Viewer:
        calls: dict[Hashable, Inspect] = {}

        def view(codec: Codec, blocks: Sequence[np.ndarray], state: np.ndarray) -> Any:
            rows = len(state)
            size = 1 if rows == 1 else FEW_ROWS if rows <= 4 * FEW_ROWS else MOST_ROWS
            size = min(size, most_rows(codec))
            if (key := self._choosing.name(codec, "views", size)) not in calls:
                if key not in self._programs:
                    self._programs[key] = self._compile(key, codec, size)
                names, program = self._programs[key]
                calls[key] = names, program.holding(values())
            return _in_pieces(calls[key], [*blocks, state], size)

        return view

    def _compile(self, key: Hashable, codec: Codec, size: int) -> tuple[list[str], HeldCall]:
        choosing, names = self._choosing, list[str]()

        def inspect(*inputs: tf.Tensor) -> list[tf.Tensor]:
            with choosing.agent.part_context.encoder.reading(codec):
                views = choosing.agent.inspect(inputs[:-1], inputs[-1])
            names[:] = views
            return [*views.values()]

        specs = choosing.specs(codec, size, False)[:-1]
        variables = [*self._layout.variables, *self._others]
        return names, HeldCall(choosing.compiler, key, inspect, specs, variables, False, names)


def _in_pieces(inspect: Inspect, inputs: list[np.ndarray], size: int) -> dict[str, np.ndarray]:
    (names, call), count, found = inspect, len(inputs[0]), []
    for start in range(0, max(count, 1), size):
        pieces = (np.resize(x[start : start + size], (size, x.shape[1])) for x in inputs)
        found.append([output.numpy() for output in call(*pieces)])
    outputs = zip(names, zip(*found, strict=True), strict=True)
    return {name: np.concatenate(parts)[:count] for name, parts in outputs}
