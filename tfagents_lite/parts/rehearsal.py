"""What keeps a skill from logged data alive while online learning finds its feet."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.part import Part
from tfagents_lite.parts.state import variable
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.tensors import relay

MOST_STEPS, MOST_BYTES, BATCH_SIZE = 8192, 2**24, 64
LAST_WEIGHT = 0.01


class Rehearsal(Part):
    """A sample of demonstrations, whose imitation loss joins each step of `minimize` and fades.

    It is made of `runs` of `length` steps, and lasts from the agent's step `start` to `end`.
    """

    def __init__(self, context: Context, length: int, runs: int, start: int, end: int) -> None:
        self.part_context, codec = context, context.codec
        if not (length > 0 and 0 < runs <= self.room(context, length) and start < end):
            raise ValueError("its rehearsal has an impossible size")
        self._start, self.end = int(start), int(end)
        self.sizes = [int(length), int(runs), self._start, self.end]
        self._held = {
            "observations": [variable([length, runs, w], dtype=t) for w, t in codec.blocks],
            "actions": variable([length, runs, codec.actions.width]),
            "valid": variable([length, runs]),
            "state": variable([runs, context.blueprint.state_size]),
        }

    @staticmethod
    def room(context: Context, length: int) -> int:
        """How many runs of this length it may hold."""
        step_bytes = 4 * context.codec.float_width + context.codec.byte_width
        return min(MOST_STEPS, max(MOST_BYTES // step_bytes, 128)) // length

    def named_state(self) -> Mapping[str, Any]:
        return self._held

    def fill(self, sample: Rollout) -> None:
        for name, held in self._held.items():
            values = tf.nest.flatten(getattr(sample, name))
            for target, value in zip(tf.nest.flatten(held), values, strict=True):
                target.assign(value)

    def loss(self, imitation_loss: Callable[[Rollout, None], tf.Tensor]) -> tf.Tensor:
        held = self._held
        length, runs = held["valid"].shape
        chosen = self.part_context.random().integers([max(BATCH_SIZE // length, 2)], runs)
        blocks = tuple(tf.gather(block, chosen, axis=1) for block in held["observations"])
        actions, valid = (tf.gather(held[name], chosen, axis=1) for name in ("actions", "valid"))
        batch = demonstration(blocks, actions, valid, tf.gather(held["state"], chosen))
        steps = tf.cast(self.part_context.steps.value - self._start, tf.float32)
        weight = tf.exp(np.log(LAST_WEIGHT) * steps / (self.end - self._start))
        return weight * imitation_loss(batch, None)

    def _relay(self, codec: Codec, old: Codec) -> None:
        held = self._held
        held["observations"] = relay(codec, old, held["observations"], held["valid"].shape)


def demonstration(observations: Any, actions: Any, valid: Any, state: Any) -> Rollout:
    """Arrays or tensors of runs that each lie within one episode, without what they led to."""
    zeros = valid * 0
    return Rollout(observations, actions, zeros, (), zeros, zeros, valid, zeros, zeros, state)
