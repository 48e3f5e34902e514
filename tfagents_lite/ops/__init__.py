"""Pure tensor functions: returns, losses, distributions, random numbers, conjugate gradient."""

from tfagents_lite.ops.losses import weighted_mean
from tfagents_lite.ops.random import Noise, Random
from tfagents_lite.ops.returns import discounted_returns

__all__ = ["Noise", "Random", "discounted_returns", "weighted_mean"]
