"""A constraint's Lagrange multiplier, steered by episodes' costs (after Stooke et al., 2020)."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tfagents_lite.evidence import TOLERANCE, standard_error

FIRST_GAIN, LEAST_GAIN, PROPORTIONAL_GAIN = 0.25, 0.05, 0.25
NEGLIGIBLE = 0.01  # the share of the first multiplier that counts as none
AIM = 2.0  # standard errors, between the greedy policy's cost and the limit with its tolerance


@dataclasses.dataclass(frozen=True)
class Multiplier:
    """What a unit of one cost takes off the reward.

    It moves by factors, on an error that is a share of the limit, so no gain has a unit.
    """

    first: float = 0.0  # the returns' range over the costs', when the limit was first passed
    level: float = 0.0  # the integral term
    error: float = 0.0  # smoothed
    crossings: int = 0  # of the limit; each one lowers the gain (Kesten, 1958)
    usual: float | None = None  # the smoothed cost of training episodes
    offset: float = 0.0  # what the greedy policy's cost, with a margin, lies above that
    limit: float | None = None  # that of the last update

    @property
    def value(self) -> float:
        proportional = math.exp(PROPORTIONAL_GAIN * self.error)
        return max(self.level - NEGLIGIBLE * self.first, 0.0) * proportional

    def update(
        self, costs: np.ndarray, limit: float, return_range: float, greedy: np.ndarray | None = None
    ) -> Multiplier:
        """From the costs of the latest training episodes, and those of a `greedy` trial."""
        mean = float(costs.mean())
        before = mean if self.usual is None else self.usual
        usual, excess = before + (mean - before) / 3, mean + self.offset - limit
        scale = 0.5 * abs(limit) + float(costs.std()) / math.sqrt(len(costs))
        error = min(max(excess / scale, -2.0), 2.0) if scale else 2.0 * float(np.sign(excess))
        smoothed = (self.error + error) / 2
        crossings = self.crossings * (self.limit == limit) + (smoothed * self.error < 0)
        first, level = self.first, self.level
        # The integral must not wind up while the cost falls anyway, or once it outweighs all else.
        is_waiting = excess > 0 and (
            before - mean > excess / 4 or level * excess > 4 * return_range
        )
        if not first and excess > 0:
            first = level = 0.5 * return_range / max(float(np.ptp(costs)), excess)
        elif first and not is_waiting:
            gain = max(FIRST_GAIN / math.sqrt(1 + crossings), LEAST_GAIN)
            level = max(level * math.exp(gain * error), NEGLIGIBLE * first)
        offset = self.offset if greedy is None else self._calibrated(greedy, usual, limit)
        return Multiplier(first, level, smoothed, int(crossings), usual, offset, limit)

    def _calibrated(self, greedy: np.ndarray, usual: float, limit: float) -> float:
        """Aim the greedy cost at the limit, or lower where a trial could not tell that it holds."""
        error = standard_error(greedy)
        margin = max(AIM * error - TOLERANCE * abs(limit), 0.0)
        change = float(greedy.mean()) + margin - usual - self.offset
        change /= 1 if abs(change) > abs(limit) / 2 + 3 * error else 2
        # Once training's episodes cost next to nothing, a higher multiplier teaches nothing more.
        return min(self.offset + change, 0.8 * abs(limit))
