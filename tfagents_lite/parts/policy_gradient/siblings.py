"""A control variate for advantages, from environments that have met the same luck."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.layout import SIBLINGS
from tfagents_lite.ops import weighted_mean
from tfagents_lite.parts.state import Kind, Stateful, variable

HORIZON = 20_000  # steps that the regression remembers


class SiblingBaseline(Stateful):
    """Takes from each advantage what the mean of its siblings', at the same step, predicts of it.

    Neither that mean nor the coefficient, which comes from earlier rollouts, depends on the step's
    own action, so the policy gradient stays unbiased. Unshared luck leaves it near 0.
    """

    kind = Kind.PER_ENV

    def __init__(self) -> None:
        self._sums = variable([2])  # the covariance of own and siblings', and the latter's variance

    def named_state(self) -> Mapping[str, Any]:
        return {"sums": self._sums}

    def coefficient(self) -> tf.Tensor:
        return tf.clip_by_value(tf.math.divide_no_nan(self._sums[0], self._sums[1]), 0.0, 1.0)

    def __call__(self, advantages: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
        """Of `[T, B]` advantages. It also brings the regression up to date."""
        advantages = tf.stop_gradient(advantages)
        others = _sibling_means(advantages, valid)
        corrected = advantages - self.coefficient() * others
        own, others = (x - weighted_mean(x, valid) for x in (advantages, others))
        covariance, variance, spread = (
            weighted_mean(x, valid) for x in (own * others, others * others, own * own)
        )
        # Each rollout counts alike, however large its advantages are.
        moments = tf.math.divide_no_nan(tf.stack([covariance, variance]), spread + variance)
        self._sums.assign(self._sums * np.exp(-np.prod(valid.shape) / HORIZON) + moments)
        return corrected


def _sibling_means(values: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """Over the others in each one's group; 0 where there are none."""
    length, size = values.shape

    def over_others(x: tf.Tensor) -> tf.Tensor:
        groups = tf.reshape(tf.pad(x, [[0, 0], [0, -size % SIBLINGS]]), [length, -1, SIBLINGS])
        others = tf.reduce_sum(groups, -1, keepdims=True) - groups
        return tf.reshape(others, [length, -1])[:, :size]

    return tf.math.divide_no_nan(over_others(values * valid), over_others(valid))
