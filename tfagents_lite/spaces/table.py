"""Any action space as one list of actions, for agents that hold a value per action."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.spaces.actions import ActionCodec

MAX_ACTIONS = 4096


class ActionTable:
    """Every combination of choices and grid points, with the last dimension varying fastest."""

    def __init__(self, actions: ActionCodec, grid_points: int) -> None:
        if actions.usage is not None:
            raise SettingError("Q agents cannot serve a CompositeAction; use A2C or PPO.")
        if not actions.bounded:
            raise SettingError(
                f"A grid needs finite bounds, which {actions.space} lacks. Bound the actions, "
                "or use A2C or PPO."
            )
        counts = actions.sizes + [grid_points] * actions.continuous
        self.size = math.prod(counts)
        self._plain = len(counts) == 1 and not actions.continuous
        if any(actions.picks) and not self._plain:
            raise SettingError("Q agents serve a Pick only as the whole action; use A2C or PPO.")
        if self.size > MAX_ACTIONS and not self._plain:
            remedy = "Lower grid_points, or use SAC, PPO" if actions.continuous else "Use PPO"
            raise SettingError(
                f"{actions.space} makes {self.size:,} actions, and a Q agent takes at most "
                f"{MAX_ACTIONS:,} combinations. {remedy} or A2C."
            )
        digits = np.stack(np.unravel_index(np.arange(self.size), counts), axis=1)
        choices = len(actions.sizes)
        step = np.array([1.0] * choices + [2 / (grid_points - 1)] * actions.continuous)
        self._origin = np.array([0] * choices + [-1] * actions.continuous, np.float32)
        self._codes = (digits * step + self._origin).astype(np.float32)
        strides = [math.prod(counts[i + 1 :]) for i in range(len(counts))]
        self._strides, self._step = np.array(strides, np.float32), step.astype(np.float32)
        self._mask_columns = digits[:, :choices] + np.cumsum([0, *actions.sizes])[:choices]

    def codes(self, index: tf.Tensor) -> tf.Tensor:
        if self._plain:
            return tf.cast(index, tf.float32)[..., None]
        return tf.gather(self._codes, index)

    def index(self, codes: tf.Tensor) -> tf.Tensor:
        if self._plain:
            return tf.cast(codes[..., 0], tf.int32)
        digits = tf.round((codes - self._origin) / self._step)  # logged actions lie off the grid
        return tf.cast(tf.reduce_sum(digits * self._strides, -1), tf.int32)

    def legal(self, mask: tf.Tensor | None) -> tf.Tensor | None:
        """A combination is legal if each of its choices is."""
        if mask is None or self._plain:
            return mask
        return tf.reduce_min(tf.gather(mask, self._mask_columns, axis=mask.shape.rank - 1), -1)
