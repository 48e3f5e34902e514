"""What a sample of episodes shows about their mean: an interval, and a verdict or "cannot tell".

Each end of an interval is the further of two bounds. One is for chance among the kinds of episode
that were seen: Gaffke's bound (Learned-Miller and Thomas, 2019), a quantile of the mean under
Dirichlet weights, with one more episode at a worst case. The other is for a kind that was not seen.

No bound holds for every distribution. These assume that the verdict does not hang on unseen
episodes that are rarer than one in `RARITY`.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tfagents_lite.errors import SettingError

TOLERANCE = 0.05  # the share of a limit by which a mean cost may pass it
RISK = 0.05  # of a false verdict
RARITY = 20
FEWEST_EPISODES = math.ceil(math.log(RISK) / math.log(1 - 1 / RARITY))  # to meet so rare a one: 59
NORMAL_BOUND = 1.96  # the 97.5% quantile
STRETCH = 2  # how many times as far from the mean the worst case is as the worst episode seen
ACCIDENT = 1.0  # what one is taken to cost while none has been seen
# The numbers of episodes to try for a verdict. More than these are hopeless.
_COUNTS = np.union1d(np.geomspace(1, 1e6, 300).round(), [FEWEST_EPISODES])


def significant(value: float) -> str:
    """Four figures, or all before the point."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else str(float(f"{value:.4g}"))


def supported(value: float, margin: float) -> str:
    """To the last digit that an interval of this half-width supports."""
    if not 0 < margin < math.inf:
        return significant(value)
    decimals = -math.floor(math.log10(margin / 3))
    return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}"


@dataclasses.dataclass(frozen=True, repr=False)
class _Finding:
    mean: float
    low: float
    high: float
    verdict: str
    episodes_needed: int | None

    @property
    def words(self) -> str:
        """The verdict, and how many episodes would give one if there is none."""
        if self.episodes_needed:
            return f"cannot tell, but about {self.episodes_needed:,} episodes would"
        return self.verdict

    def __repr__(self) -> str:
        mean, low, high = map(significant, (self.mean, self.low, self.high))
        return f"{type(self).__name__}(mean={mean}, 95% interval {low} to {high}: {self.words})"


@dataclasses.dataclass(frozen=True, repr=False)
class Difference(_Finding):
    """A mean difference between paired episodes, with its 95% interval from `low` to `high`.

    `verdict` is "better" if the interval lies above 0, "worse" if below, and else "cannot tell".
    Then `episodes_needed` is roughly how many in all would tell, or None if no number is likely to.
    """

    verdict: Literal["better", "worse", "cannot tell"]


@dataclasses.dataclass(frozen=True, repr=False)
class LimitVerdict(_Finding):
    """An episode's mean cost, with its 95% interval from `low` to `high`.

    `verdict` is "kept" if the interval lies below the limit plus 5%, "broken" if above, and else
    "cannot tell". Then `episodes_needed` is roughly how many in all would tell, or None if no
    number is likely to.
    """

    verdict: Literal["kept", "broken", "cannot tell"]


def interval(values: ArrayLike) -> Difference:
    """The mean of independent values, such as paired episodes' gaps, and whether it is above 0."""
    sample = _finite(values, "value")
    if not len(sample):
        return Difference(math.nan, -math.inf, math.inf, "cannot tell", None)
    mean = float(sample.mean())
    low, high, needed = _bounds(sample, threshold=0.0, unseen=RARITY * abs(mean))
    if low > 0 or high < 0:
        return Difference(mean, low, high, "better" if low > 0 else "worse", None)
    return Difference(mean, low, high, "cannot tell", needed)


def judge_limit(costs: ArrayLike, limit: float) -> LimitVerdict:
    """Whether the mean of episodes' `costs` is at most `limit`, or within 5% of it.

    Costs are taken never to be negative, unless one of them or the limit is. So any cost breaks a
    limit of 0. No sample can prove such a limit, so it counts as kept after 59 episodes without
    a cost, which show that fewer than one in 20 has any.
    """
    sample = _finite(costs, "cost")
    if not math.isfinite(limit):
        raise SettingError(f"A limit must be a finite number; got {limit}.")
    if not len(sample):
        return LimitVerdict(math.nan, -math.inf, math.inf, "cannot tell", None)
    mean, allowed = float(sample.mean()), allowance(limit)
    floor = 0.0 if min(sample.min(), limit) >= 0 else -math.inf
    unseen = max(RARITY * abs(allowed - mean), 0.0 if sample.any() else ACCIDENT)
    low, high, needed = _bounds(sample, allowed, unseen, floor)
    is_kept, is_broken = high < allowed, low > allowed
    if limit == floor:
        is_kept, is_broken, needed = len(sample) >= FEWEST_EPISODES, mean > 0, FEWEST_EPISODES
    if is_kept or is_broken:
        return LimitVerdict(mean, low, high, "broken" if is_broken else "kept", None)
    return LimitVerdict(mean, low, high, "cannot tell", needed)


def standard_error(values: np.ndarray) -> float:
    """Of the mean. It serves to steer and to rank, and gives no verdict."""
    return float(values.std()) / math.sqrt(max(len(values) - 1, 1))


def seen_margins(values: ArrayLike) -> tuple[float, float]:
    """How far below and above the mean the 95% interval reaches, by the values seen alone.

    The one more episode is as far out as those that skew the sample. So for a symmetric sample this
    is the normal interval, and for a count of rare events it is nearly the exact one.
    """
    sample = _finite(values, "value")
    deviations, count = sample - sample.mean(), np.array([float(len(sample))])
    skewing = np.average(deviations, weights=deviations**2) if np.ptp(sample) else 0.0
    below, above = (_gaffke(x * deviations, max(x * skewing, 0.0), count)[0] for x in (-1, 1))
    return float(below), float(above)


def unseen_share(episodes: ArrayLike) -> np.ndarray:
    """How common a kind of episode can be that so many did not show: about 3 / `episodes`."""
    return 1 - RISK ** (1 / np.asarray(episodes))


def allowance(limit: float) -> float:
    """The highest mean cost that keeps `limit`."""
    return limit + TOLERANCE * abs(limit)


def _finite(values: ArrayLike, name: str) -> np.ndarray:
    sample = np.asarray(values, np.float64).ravel()
    if len(bad := np.flatnonzero(~np.isfinite(sample))):
        raise SettingError(
            f"The {name} of episode {bad[0]} is {sample[bad[0]]}. Each must be a finite number."
        )
    return sample


def _bounds(
    sample: np.ndarray, threshold: float, unseen: float, floor: float = -math.inf
) -> tuple[float, float, int | None]:
    """The interval, and how many episodes like these would leave `threshold` outside it.

    An episode of a kind not yet seen may lie `unseen` from the mean, but none lies below `floor`.
    """
    mean = float(sample.mean())
    if not (unseen or np.ptp(sample)):  # nothing gives a scale
        return floor, math.inf, None
    counts = np.append(len(sample), _COUNTS[len(sample) < _COUNTS])
    lows = mean - _margins(mean - sample, counts, unseen, room=mean - floor)
    highs = mean + _margins(sample - mean, counts, unseen, room=math.inf)
    telling = counts[(lows > threshold) | (highs < threshold)]
    return float(lows[0]), float(highs[0]), round_up(telling[0]) if len(telling) else None


def _margins(deviations: np.ndarray, counts: np.ndarray, unseen: float, room: float) -> np.ndarray:
    """How far above the sample's mean the true one may be, after each of `counts` such episodes."""
    worst = min(STRETCH * float(deviations.max()), room)
    found = np.maximum(_gaffke(deviations, worst, counts), unseen_share(counts) * min(unseen, room))
    return np.minimum(found, room)


def _gaffke(deviations: np.ndarray, worst: float, counts: np.ndarray) -> np.ndarray:
    """The 97.5% quantile of the Dirichlet-weighted mean, from its first three moments."""
    if not (unit := float(np.abs(deviations).max())):
        return np.zeros_like(counts)
    first, second, third = (
        (counts * np.mean((deviations / unit) ** power) + (worst / unit) ** power) / (counts + 1)
        for power in (1, 2, 3)
    )
    spread = np.sqrt(np.maximum(second - first**2, 1e-30) / (counts + 2))
    skew = 2 * (third - 3 * first * second + 2 * first**3) / (counts + 2) / (counts + 3) / spread**3
    # A gamma distribution's quantile, by Wilson and Hilferty's cube.
    root = NORMAL_BOUND / 6 - skew / 36
    return unit * (first + spread * (6 * root + 6 * skew * root**2 + 2 * skew**2 * root**3))


def round_up(count: float) -> int:
    """To two figures."""
    step = 10 ** max(len(str(int(count))) - 2, 0)
    return int(math.ceil(count / step) * step)
