"""Q-learning with a mean and a variance per action, which explores by sampling."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.agents.nstep_q import NStepQ
from tfagents_lite.ops import Noise, losses
from tfagents_lite.schedules import Exponential, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.tensors import Observations

# Standard deviations stay between about 0.02 and 400. Unbounded, a variance that falls to zero
# would blow up the gradient of its mean.
LOG_VARIANCE_RANGE = (-8.0, 12.0)


class GaussianQ(NStepQ):
    """NStepQ under a Gaussian likelihood. Its spread is the targets' noise, not a posterior."""

    learning_rate: float | Schedule = Exponential(2e-3, 1e-4, 500_000)
    epsilon: float | Schedule = 0.04
    temperature: float | Schedule = setting(
        default=0.3,
        help="act on one draw per action, with the learnt standard deviation times this",
        check=checks.rate(),
    )

    _has_output_distance = False
    _soft_tau = 0.1
    _heads = ("q", "log_variance")

    def q_stds(self, observation: Any) -> np.ndarray:
        """The learnt standard deviation of each action's target, in reward units."""
        return self._runtime.view("q_stds", observation, None, need_mask=False)

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        views = super().inspect(observations, state)
        del views["action_probabilities"]  # the largest of several Gaussians has no closed form
        stds = tf.exp(0.5 * _log_variance(self.forward(self.network, observations)))
        return {**views, "q_stds": stds * self._reward_scale()}

    def _perturbation(self, outputs: dict[str, tf.Tensor], noise: Noise) -> tf.Tensor:
        return tf.exp(0.5 * _log_variance(outputs)) * noise.normal(self._table.size)

    def _losses(self, taken: dict[str, tf.Tensor], targets: tf.Tensor) -> tf.Tensor:
        return losses.gaussian(taken["q"], _log_variance(taken), targets)


def _log_variance(outputs: dict[str, tf.Tensor]) -> tf.Tensor:
    """Bounded smoothly, because a hard clip has no gradient to come back by."""
    low, high = LOG_VARIANCE_RANGE
    middle, radius = (high + low) / 2, (high - low) / 2
    return middle + radius * tf.tanh((outputs["log_variance"] - middle) / radius)
