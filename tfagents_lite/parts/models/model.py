"""What every model offers: a policy unrolled through it, with gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Noise
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.tensors import Observations

STEEPEST = 1e12  # so that a gradient's squared norm is finite

# From a batch of observations, and noise or None, to amounts `[B, width]` between -1 and 1.
Actor = Callable[[Observations, Noise | None], tf.Tensor]
Update = Callable[[Any], Metrics]


class Model(Part):
    """The base of `EnvironmentModel` and `LearntModel`, which unroll for `rollout_length` steps.

    A model takes actions as amounts, on which −1 and 1 are the bounds, for whole numbers too.
    """

    model: str | None = setting(
        default=None,
        help="'environment' for a TensorFlowEnv's own gradient, or 'learnt'; None goes by the task",
        check=checks.optional(checks.one_of("environment", "learnt")),
        live=False,
    )

    def __init__(self, agent: Owner, **settings: Any) -> None:
        super().__init__(agent, **settings)
        codec, name = self.part_context.codec, type(agent).__name__
        actions, self.horizon = codec.actions, getattr(agent, "rollout_length", 32)
        if not all(isinstance(leaf.space, spaces.Box) for leaf in actions.leaves):
            raise SettingError(
                f"{name} needs actions that are amounts, in a Box, and no gradient leads to a "
                f"choice in {actions.space}. Use PPO, or DQN or SAC for fewer steps."
            )
        if codec.mask_source:
            raise SettingError(f"{name} cannot keep to an action mask. Use PPO, DQN or SAC.")
        if not actions.bounded:
            raise SettingError(
                f"{name} needs finite bounds, which {actions.space} lacks. Bound the actions, or "
                "use A2C or PPO."
            )
        # A Box of few whole numbers has their indices as its codes, and those come first.
        self._halves = (np.array(actions.sizes, np.float32) - 1) / 2
        zeros = actions.encode([np.zeros((1, *leaf.space.shape)) for leaf in actions.leaves])
        self.idle = np.clip(self.amounts(zeros), -1, 1)  # the amounts that are nearest to 0

    def repeat(self, rollout: Rollout, update: Update) -> Metrics:
        """Take in a rollout, and call `update` with each start of a window that is now due."""
        raise NotImplementedError

    def unroll(self, actor: Actor, start: Any) -> Rollout:
        """A window of steps from `start`, whose rewards and next observations have gradients.

        Its actions are amounts, and `first` marks the steps that no earlier one leads to.
        """
        raise NotImplementedError

    def codes(self, amounts: tf.Tensor) -> tf.Tensor:
        """What `choose` returns to take these amounts."""
        if not (count := len(self._halves)):
            return amounts
        indices = tf.round((amounts[..., :count] + 1.0) * self._halves)
        is_all = count == amounts.shape[-1]
        return indices if is_all else tf.concat([indices, amounts[..., count:]], -1)

    def amounts(self, codes: tf.Tensor) -> tf.Tensor:
        """The inverse of `codes`."""
        count = len(self._halves)
        spread = (codes[..., :count] - self._halves) / np.maximum(self._halves, 0.5)
        return tf.concat([spread, codes[..., count:]], -1)


def scan(step: Callable[[tf.Tensor, Any], tuple[Any, Any]], start: Any, length: int) -> Any:
    """The outputs of `step(t, state) -> (state, outputs)`, stacked over `length` steps."""
    layout: list[Any] = []

    def body(t: tf.Tensor, state: Any, rows: tf.TensorArray) -> tuple[Any, ...]:
        state, outputs = step(t, tf.nest.map_structure(guarded, state))
        layout[:] = [tf.nest.map_structure(tf.TensorSpec.from_tensor, outputs)]
        flat = [tf.cast(x, tf.float32) for x in tf.nest.flatten(outputs)]
        row = tf.concat([x if x.shape.rank == 2 else x[:, None] for x in flat], -1)
        return t + 1, state, rows.write(t, row)

    begin = tf.constant(0), start, tf.TensorArray(tf.float32, length)
    *_, rows = tf.while_loop(lambda t, *_: t < length, body, begin, maximum_iterations=length)
    specs = tf.nest.flatten(layout[0])
    widths = [spec.shape[1:].num_elements() for spec in specs]
    stacked = tf.reshape(rows.stack(), [length, specs[0].shape[0], sum(widths)])
    parts = zip(tf.split(stacked, widths, -1), specs, strict=True)
    return tf.nest.pack_sequence_as(
        layout[0], [tf.reshape(part, [length, *spec.shape]) for part, spec in parts]
    )


def guarded(values: tf.Tensor) -> tf.Tensor:
    """The same values. Where the gradient is not finite, as that of √x is at 0, it becomes 0."""

    @tf.custom_gradient
    def identity(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        def backwards(slope: tf.Tensor) -> tf.Tensor:
            slope = tf.convert_to_tensor(slope)
            tame = tf.clip_by_value(slope, -STEEPEST, STEEPEST)
            return tf.where(tf.math.is_finite(slope), tame, tf.zeros_like(slope))

        return tf.identity(x), backwards

    return identity(values) if values.dtype.is_floating else values
