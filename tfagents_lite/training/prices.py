"""Lagrange multipliers for limits, steered by episodes' costs (after Stooke et al., 2020)."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

TOLERANCE = 0.05  # the share of a limit by which a mean cost may pass it
FIRST_GAIN, LEAST_GAIN, PROPORTIONAL_GAIN = 0.25, 0.05, 0.25
NEGLIGIBLE = 0.01  # the share of the first price that counts as none
MARGIN = 1.5  # standard errors, between a mean cost and the limit with its tolerance


@dataclasses.dataclass
class Price:
    """What a unit of one cost takes off the reward.

    It moves by factors, on an error that is a share of the limit, so no gain has a unit.
    """

    first: float = 0.0  # the returns' range over the costs', when the limit was first passed
    level: float = 0.0  # the integral term
    error: float = 0.0  # smoothed
    crossings: int = 0  # of the limit; each one lowers the gain (Kesten, 1958)
    usual: float | None = None  # the smoothed cost of training episodes
    offset: float = 0.0  # what the greedy policy's cost, with a margin, lies above that

    @property
    def value(self) -> float:
        proportional = math.exp(PROPORTIONAL_GAIN * self.error)
        return max(self.level - NEGLIGIBLE * self.first, 0.0) * proportional

    def calibrate(self, greedy: float, error: float, limit: float) -> None:
        """Aim the greedy cost at the limit, or lower where a trial could not tell that it holds."""
        margin = max((MARGIN + 0.5) * error - TOLERANCE * abs(limit), 0.0)
        change = greedy + margin - (self.usual or 0.0) - self.offset
        change /= 1 if abs(change) > abs(limit) / 2 + 3 * error else 2
        # Once training's episodes cost next to nothing, a higher price teaches nothing more.
        self.offset = min(self.offset + change, 0.8 * abs(limit))

    def steer(self, costs: np.ndarray, limit: float, return_range: float) -> None:
        """From the costs of the latest training episodes."""
        mean = float(costs.mean())
        usual = mean if self.usual is None else self.usual
        self.usual, excess = usual + (mean - usual) / 3, mean + self.offset - limit
        scale = 0.5 * abs(limit) + float(costs.std()) / math.sqrt(len(costs))
        error = min(max(excess / scale, -2.0), 2.0) if scale else 2.0 * float(np.sign(excess))
        smoothed = (self.error + error) / 2
        self.crossings += smoothed * self.error < 0
        self.error = smoothed
        if not self.first:
            if excess > 0:
                self.first = self.level = 0.5 * return_range / max(float(np.ptp(costs)), excess)
            return
        # The integral must not wind up while the cost falls anyway, or once it outweighs all else.
        if excess > 0 and (usual - mean > excess / 4 or self.level * excess > 4 * return_range):
            return
        gain = max(FIRST_GAIN / math.sqrt(1 + self.crossings), LEAST_GAIN)
        self.level = max(self.level * math.exp(gain * error), NEGLIGIBLE * self.first)
