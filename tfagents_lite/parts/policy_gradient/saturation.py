"""Keeps a Gaussian policy where its actions make a difference.

Past a bound, or past what the system can do, all actions are alike. Wide noise pushes the mean
there, since there the noise costs nothing, and no gradient leads back once the noise has shrunk.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.parts.part import Part
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.actions import ActionCodec


class Saturation(Part):
    """Penalties on the means of continuous actions, and a quicker pace for their spread."""

    bound_weight: float = setting(
        default=0.0,
        help="penalty on a continuous action's mean for passing its bounds",
        check=checks.number(),
    )
    action_decay: float | Schedule = setting(
        default=0.0,
        help="penalty on the mean of a bounded action with two signs, for its distance from 0",
        check=checks.rate(),
    )
    std_speed: float = setting(
        default=1.0,
        help="multiplies the optimizer's steps on the log standard deviation",
        check=checks.number(),
    )

    def penalty(self, policy: ActionDistribution, rollout: Rollout) -> tf.Tensor | float:
        """What the two weights add to the loss."""
        context = self.part_context
        if not context.codec.actions.continuous:
            return 0.0
        is_bounded, is_signed, zero = _ranges(context.codec.actions)
        if context.codec.advice:  # the means are corrections, of which 0 follows the rule
            is_signed, zero = np.ones_like(is_signed), np.zeros_like(zero)
        beyond = is_bounded * tf.square(tf.nn.relu(tf.abs(policy.means) - 1.0))
        penalties = self.bound_weight * beyond
        if not context.is_skilled:  # a clone starts where its teacher acts
            decay = context.current(self.action_decay)
            penalties += decay * is_signed * tf.square(policy.means - zero)
        return rollout.mean(tf.reduce_mean(penalties, [-2, -1]))

    @contextlib.contextmanager
    def pacing(self, log_std: keras.Variable | None) -> Iterator[None]:
        """Multiplies the block's change to `log_std`.

        Adam moves every weight about equally far. A mean has thousands and a spread has one, which
        would lag far behind.
        """
        if log_std is None or self._equals("std_speed", 1):
            yield
            return
        start = log_std.value.read_value()
        yield
        log_std.assign(start + tf.cast(self.std_speed, start.dtype) * (log_std.value - start))


def _ranges(actions: ActionCodec) -> np.ndarray:
    """For each continuous value: whether it has bounds, whether 0 is between them, and 0's code."""
    columns = []
    for leaf in (leaf for leaf in actions.leaves if not leaf.sizes):
        is_signed = leaf.bounded & (leaf.low < 0) & (leaf.high > 0)
        zero = leaf.encode(np.zeros((1, *leaf.space.shape))).ravel() * is_signed.ravel()
        columns.append([leaf.bounded.ravel(), is_signed.ravel(), zero])
    return np.concatenate(columns, axis=1, dtype=np.float32)
