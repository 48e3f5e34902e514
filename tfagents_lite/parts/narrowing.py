"""Learning at the usual size of a set, once a rare large one has widened every observation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfagents_lite.ops.loops import Metrics
from tfagents_lite.parts.context import Context
from tfagents_lite.spaces.observations import Codec

Steps = TypeVar("Steps")  # a rollout or a batch
FACT = "usual_capacities"
LEAST_JUMP = 4  # in capacity; below it, a second update is not worth compiling


def note_growth(context: Context, usual: Codec, wide: Codec) -> None:
    """The layout is about to be `wide`, though `usual` holds nearly all sets so far."""
    if sum(wide.capacities.values()) >= LEAST_JUMP * sum(usual.capacities.values()):
        context.blueprint.facts[FACT] = dict(usual.capacities)


def narrowly(context: Context, learn: Callable[[Steps], Metrics], steps: Any) -> Metrics:
    """`learn(steps)`, in the usual layout if all of their sets fit it."""
    usual, wide = context.blueprint.facts.get(FACT), context.codec
    # Memory and rehearsal bring further observations of their own.
    if not usual or context.blueprint.state_size or context.has_rehearsal:
        return learn(steps)
    narrow = wide.resized(usual)
    columns = narrow.relay([np.arange(wide.float_width)], wide)[0]
    both = {"observations": steps.observations, "next_observations": steps.next_observations}
    counts = [table.columns.start for table in wide.tables.values()]
    held = tf.stack([tf.gather(blocks[0], counts, axis=-1) for blocks in both.values()])

    def in_narrow_layout() -> Metrics:
        cut = {name: (tf.gather(x[0], columns, axis=-1), *x[1:]) for name, x in both.items()}
        with context.encoder.reading(narrow):
            return learn(steps._replace(**cut))

    fits = tf.reduce_all(held <= [float(usual[key]) for key in wide.tables])
    return tf.cond(fits, in_narrow_layout, lambda: learn(steps))
