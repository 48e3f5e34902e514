"""An agent's `inspect`, made callable from NumPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.acting import batching
from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.policy import MAX_VALUES, ROW_VALUES
from tfagents_lite.programs.compiling import compile_call


def view(acting: Acting, name: str, observation: Any, mask: Any, need_mask: bool) -> np.ndarray:
    """What `inspect` gives under this name."""
    need_mask |= acting.codec.items is not None  # which tells the padding
    codec, blocks = acting.codec.fitting(lambda x: x.pack(observation, mask, need_mask))
    return _viewed(acting.at(codec.capacities), name, blocks, 1)[0]


def view_batch(
    acting: Acting, name: str, observations: Any, masks: Any, need_mask: bool
) -> np.ndarray:
    need_mask |= acting.codec.items is not None
    codec, blocks = acting.codec.fitting(lambda x: batching.pack(x, observations, masks, need_mask))
    width = sum(x.shape[1] for x in blocks) + ROW_VALUES * sum(codec.capacities.values())
    return _viewed(acting.at(codec.capacities), name, blocks, min(MAX_VALUES // width + 1, 512))


def _viewed(acting: Acting, name: str, blocks: Sequence[np.ndarray], size: int) -> np.ndarray:
    """In pieces of one `size`, since `inspect` may need to know its batch."""
    if ("views", size) not in acting.serving:
        names, specs = list[str](), acting.specs(size, False)[:-2]
        views = functools.partial(_inspect, acting, names)
        call = compile_call(views, specs, acting.agent.run_eagerly, False, names)
        acting.serving["views", size] = names, call
    (names, call), count = acting.serving["views", size], len(blocks[0])
    found = []
    with acting.as_shipped():
        for start in range(0, max(count, 1), size):
            outputs = call(
                *(np.resize(x[start : start + size], (size, x.shape[1])) for x in blocks)
            )
            if name not in names:
                raise NotImplementedError(
                    f"This {type(acting.agent).__name__} agent has no {name}; it has "
                    f"{', '.join(names) or 'no views'}."
                )
            found.append(outputs[names.index(name)].numpy())
    values, actions = np.concatenate(found)[:count], acting.codec.actions
    if count and any(actions.picks) and values.shape[1:2] == (sum(actions.sizes),):
        counts = [*map(acting.codec.counts, blocks[0])]  # what empty rows give means nothing
        for row, own in zip(values, counts, strict=True):
            row[np.setdiff1d(np.arange(len(row)), actions.places(own))] = np.nan
        return values[:, actions.places(np.max(counts, 0))]
    return values


def _inspect(acting: Acting, names: list[str], *blocks: tf.Tensor) -> list[tf.Tensor]:
    agent = acting.agent
    with acting.reading():
        views = agent.inspect(blocks, tf.zeros([blocks[0].shape[0], agent.state_size]))
    names[:] = views
    return [*views.values()]
