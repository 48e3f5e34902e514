"""Pure tensor functions: returns, losses, choices, loops and random numbers."""

from tfagents_lite.ops.choices import best, only_legal, softmax_gap, take
from tfagents_lite.ops.distributions import squashed_gaussian
from tfagents_lite.ops.loops import repeat
from tfagents_lite.ops.losses import (
    clipped_surrogate,
    explained_variance,
    gaussian,
    huber,
    policy_gradient,
    quantile_huber,
    squared,
    squashed_error,
    standardize,
    weighted_mean,
)
from tfagents_lite.ops.random import Noise, Random
from tfagents_lite.ops.returns import discounted_returns
from tfagents_lite.ops.soft_policy import SoftPolicy

__all__ = [
    "Noise", "Random", "SoftPolicy", "best", "clipped_surrogate", "discounted_returns",
    "explained_variance", "gaussian", "huber", "only_legal", "policy_gradient", "quantile_huber",
    "repeat", "softmax_gap", "squared", "squashed_error", "squashed_gaussian", "standardize",
    "take", "weighted_mean",
]  # fmt: skip
