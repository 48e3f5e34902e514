"""What an evaluation found, and how two compare."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tfagents_lite.errors import SettingError
from tfagents_lite.reporting.progress import significant


@dataclasses.dataclass(frozen=True)
class Difference:
    """A mean difference between paired episodes, with its 95% interval from `low` to `high`."""

    mean: float
    low: float
    high: float

    def __repr__(self) -> str:
        mean, low, high = map(significant, (self.mean, self.low, self.high))
        return f"Difference(mean={mean}, 95% interval {low} to {high})"


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """For each episode: its raw return, its length, each of `info_keys`, and `reset`'s seed.

    Against an opponent, also the policy's seat and the outcome: 1 for a win, 0 for a draw and -1
    for a loss. Otherwise those are empty.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    seeds: tuple[int, ...] = ()
    seats: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    outcomes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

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
        """These returns, or `info[key]`, minus those of `other` on the same episodes."""
        if not isinstance(other, Evaluation):
            raise SettingError(f"versus takes what evaluate returned; got {other!r:.80}.")
        if len(self.returns) != len(other.returns) or self.seeds != other.seeds:
            raise SettingError(
                "These played different episodes. Give both the same seed= and episodes=."
            )
        if key is not None and not (key in self.info and key in other.info):
            raise SettingError(f"Give both evaluations info_keys with {key!r}.")
        gaps = self.returns - other.returns if key is None else self.info[key] - other.info[key]
        gaps = gaps[~np.isnan(gaps)]
        mean, margin = float(gaps.mean()) if len(gaps) else math.nan, math.inf
        if len(gaps) > 1:
            margin = _student_bound(len(gaps) - 1) * float(gaps.std(ddof=1)) / math.sqrt(len(gaps))
        return Difference(mean, mean - margin, mean + margin)

    def __repr__(self) -> str:
        mean, std = significant(self.mean), significant(self.std)
        text = f"Evaluation(mean={mean}, std={std}, episodes={len(self.returns)}"
        tally = f", wins={self.wins}, draws={self.draws}, losses={self.losses}"
        return f"{text}{tally if len(self.outcomes) else ''})"


def _student_bound(degrees: int) -> float:
    """The 97.5% quantile of Student's t. With t = √n tan a, the density of a is cos(a)^(n-1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
