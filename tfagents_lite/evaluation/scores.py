"""What an evaluation found, and how two compare."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.errors import SettingError
from tfagents_lite.reporting.progress import significant
from tfagents_lite.training.prices import TOLERANCE


@dataclasses.dataclass(frozen=True)
class Difference:
    """A mean difference between paired episodes, with its 95% interval from `low` to `high`."""

    mean: float
    low: float
    high: float

    def __repr__(self) -> str:
        mean, low, high = map(significant, (self.mean, self.low, self.high))
        if self.low == self.high:
            return f"Difference(mean={mean}, identical in all episodes, so there is no interval)"
        return f"Difference(mean={mean}, 95% interval {low} to {high})"


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """For each episode: its raw return, its length, each of `info_keys`, and `reset`'s seed.

    Against an opponent, also the policy's seat and the outcome: 1 for a win, 0 for a draw and -1
    for a loss. Otherwise those are empty. `costs` has each episode's sum of each key in `limits`.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    seeds: tuple[int, ...] = ()
    seats: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    outcomes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    cases: tuple[Mapping[str, Any], ...] = ()
    costs: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    limits: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    @property
    def keeps_limits(self) -> bool:
        """Whether every mean cost is within 5% of its limit, or below it."""
        return all(
            self.costs[key].mean() <= limit + TOLERANCE * abs(limit)
            for key, limit in self.limits.items()
        )

    @property
    def excess(self) -> float:
        """0 if the limits are kept. Otherwise the summed overshoots, each as a share of its limit.

        Over a limit of 0, the mean cost itself counts.
        """
        shares = ((self.costs[k].mean() - x) / (abs(x) or 1) for k, x in self.limits.items())
        return 0.0 if self.keeps_limits else float(sum(max(share, 0) for share in shares))

    @property
    def wins(self) -> int:
        return int((self.outcomes > 0).sum())

    @property
    def draws(self) -> int:
        return int((self.outcomes == 0).sum())

    @property
    def losses(self) -> int:
        return int((self.outcomes < 0).sum())

    def versus(self, other: Evaluation, key: str | None = None) -> Difference:
        """These returns, or the info or costs of `key`, minus `other`'s on the same episodes."""
        if not isinstance(other, Evaluation):
            raise SettingError(f"versus takes what evaluate returned; got {other!r:.80}.")
        is_paired = self.seeds == other.seeds and _are_equal(self.cases, other.cases)
        if len(self.returns) != len(other.returns) or not is_paired:
            raise SettingError(
                "These played different episodes. Give both the same seed=, episodes= and cases=."
            )
        ours, theirs = ({None: e.returns, **e.costs, **e.info} for e in (self, other))
        if key not in ours or key not in theirs:
            raise SettingError(f"Give both evaluations info_keys with {key!r}.")
        gaps = ours[key] - theirs[key]
        return interval(gaps[~np.isnan(gaps)])

    def __repr__(self) -> str:
        mean, std = significant(self.mean), significant(self.std)
        text = f"Evaluation(mean={mean}, std={std}, episodes={len(self.returns)}"
        if len(self.returns) > 1 and not (np.ptp(self.returns) or np.ptp(self.lengths)):
            text += ", all identical in return and length"
        if len(self.outcomes):
            text += f", wins={self.wins}, draws={self.draws}, losses={self.losses}"
        for key, limit in self.limits.items():
            text += f", {key}={significant(float(self.costs[key].mean()))} (limit {limit:g})"
        return f"{text}, keeps_limits={self.keeps_limits})" if self.limits else f"{text})"


def interval(values: np.ndarray) -> Difference:
    """The mean, with its 95% t interval."""
    mean, margin = float(values.mean()) if len(values) else math.nan, math.inf
    if len(values) > 1:
        spread = float(values.std(ddof=1)) if np.ptp(values) else 0.0  # without rounding's dust
        margin = _student_bound(len(values) - 1) * spread / math.sqrt(len(values))
    return Difference(mean, mean - margin, mean + margin)


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ValueError:  # arrays or tables, which compare element by element
        return repr(one) == repr(other)


def _student_bound(degrees: int) -> float:
    """The 97.5% quantile of Student's t. With t = √n tan a, the density of a is cos(a)^(n-1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
