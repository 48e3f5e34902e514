"""Q-learning with a mean and a variance per action, which explores by sampling."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.agents.nstep_q import NStepQ
from tfagents_lite.schedules import InverseTime, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting

# Standard deviations stay between about 0.02 and 400. Unbounded, a variance that falls to zero
# would blow up the gradient of its mean.
LOG_VARIANCE_RANGE = (-8.0, 12.0)


class GaussianQ(NStepQ):
    """NStepQ under a Gaussian likelihood. Its spread is the targets' noise, not a posterior."""

    learning_rate: float | Schedule = InverseTime(2e-3, 50_000)
    temperature: float | Schedule = setting(
        default=0.1,
        help="act on one draw per action, with the learnt standard deviation times this",
        check=checks.rate(),
    )

    supports_natural_gradient = False
    q_heads = ("q", "log_variance")
    soft_tau = 0.1

    def q_stds(self, observation: Any) -> np.ndarray:
        """The learnt standard deviation of each action's target, in reward units."""
        return self.inspected("q_stds", observation)

    def q_losses(self, taken: dict[str, tf.Tensor], targets: tf.Tensor) -> tf.Tensor:
        """(μ − y)² / σ² + log σ²."""
        return ops.gaussian(taken["q"], _log_variance(taken), targets)

    def q_spreads(self, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return tf.exp(0.5 * _log_variance(outputs))


def _log_variance(outputs: dict[str, tf.Tensor]) -> tf.Tensor:
    """Bounded smoothly, because a hard clip has no gradient to come back by."""
    low, high = LOG_VARIANCE_RANGE
    middle, radius = (high + low) / 2, (high - low) / 2
    return middle + radius * tf.tanh((outputs["log_variance"] - middle) / radius)
