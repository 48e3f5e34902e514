"""How much intrinsic reward is paid: a novelty bonus lasts until episodes beat a baseline."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

AUTO = "auto"
PERIOD = 1024  # steps between updates
FEWEST, WINDOW = 4, 128  # episodes that give a baseline; those that count as recent
AUTO_SIZE = 1.0  # in typical rewards
ZERO_UNIT = 1e-3  # stands for a typical reward of 0: so small that the first prize outweighs it
BAIT = 3.0  # times the first positive returns: what taking all of a bait may come to
LONGEST = 500_000  # steps, of a bonus given by hand to an agent with no budget


class Earnings(NamedTuple):
    """All of training's episodes, and the mean reward of each that is under way."""

    returns: np.ndarray
    lengths: np.ndarray
    running: np.ndarray


@dataclasses.dataclass(frozen=True)
class Curiosity:
    """The bonus starts when no recent episode beats the baseline, and ends when half of them do.

    Under `AUTO` there is a baseline only if most episodes tie for the lowest return, and a return
    below it ends the bonus for good. A size given by hand starts it whatever the returns are.
    """

    setting: float | str | None = AUTO  # the one that all of this is for
    is_open: bool = True  # whether a bonus may yet be paid
    began: int = 0  # the step at which `unit` was measured
    unit: float | None = None  # a typical reward before any bonus, with its sign
    baseline: float | None = None
    weight: float = 0.0  # of the bonus, in the rewards' units

    def under(self, setting: float | str | None) -> Curiosity:
        """Another size starts afresh. `AUTO` needs a run's first episodes, so it comes too late."""
        if setting == self.setting:
            return self
        return Curiosity(setting, is_open=bool(setting) and setting != AUTO)

    def update(self, episodes: Earnings, steps: int, budget: int | None = None) -> Curiosity:
        if not self.is_open:
            return self
        if isinstance(self.setting, float | int):
            return self._by_hand(episodes, steps, self.setting, budget or LONGEST)
        return self._by_evidence(episodes)

    def _by_evidence(self, episodes: Earnings) -> Curiosity:
        if len(episodes.returns) < FEWEST:
            return self
        baseline = _tie(episodes) if self.baseline is None else self.baseline
        if baseline is None or episodes.returns.min() < baseline:
            return Curiosity(is_open=False)
        unit = self.unit or _typical_reward(episodes)
        weight = AUTO_SIZE * abs(unit) * _share(episodes, baseline, is_on=self.weight > 0)
        return Curiosity(unit=unit, baseline=baseline, weight=weight)

    def _by_hand(self, episodes: Earnings, steps: int, size: float, span: int) -> Curiosity:
        began, baseline = steps if self.unit is None else self.began, self.baseline
        if (left := 1 - (steps - began) / span) <= 0:
            return Curiosity(size, is_open=False)
        is_on, unit = self.weight > 0 or self.unit is None, self.unit or _typical_reward(episodes)
        if baseline is None and len(episodes.returns) >= FEWEST:
            # Doing nothing saves every cost and taking a bait is easy, so neither is progress.
            easy = BAIT * max(unit, 0.0) * float(np.median(episodes.lengths[:WINDOW]))
            baseline = easy if (tie := _tie(episodes)) is None else tie
        share = 1.0 if baseline is None else _share(episodes, baseline, is_on)
        return Curiosity(size, True, began, unit, baseline, size * abs(unit) * share * left)


def _tie(episodes: Earnings) -> float | None:
    """The lowest return, if most episodes have it and it leaves nothing to learn from."""
    lowest = float(episodes.returns.min())
    is_tied = episodes.returns == lowest
    # The same cost after more steps is a difference, since rewards are discounted.
    is_alike = lowest == 0 or (lowest < 0 and not np.ptp(episodes.lengths[is_tied]))
    return lowest if is_alike and is_tied.mean() > 0.5 else None


def _share(episodes: Earnings, baseline: float, is_on: bool) -> float:
    better = int(np.sum(episodes.returns[-WINDOW:] > baseline))
    return max(1 - 2 * better / WINDOW, 0.0) if is_on or not better else 0.0


def _typical_reward(episodes: Earnings) -> float:
    """Of the first episodes, which explored the most. A median, which one prize does not move."""
    means = episodes.returns[:WINDOW] / episodes.lengths[:WINDOW]
    return float(np.median(means if len(means) else episodes.running)) or -ZERO_UNIT
