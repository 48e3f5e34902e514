"""What an evaluation found, and how two compare."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import SettingError
from tfagents_lite.evidence import (
    TOLERANCE,
    Difference,
    LimitVerdict,
    allowance,
    interval,
    judge_limit,
    significant,
)
from tfagents_lite.settings import checks

__all__ = ["TOLERANCE", "Difference", "Evaluation", "interval"]


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """For each episode: its raw return, its length, each of `info_keys`, and `reset`'s seed.

    Against an opponent, also the policy's seat, the best of the other seats' returns, and the
    outcome: 1 for a win, 0 for a draw and -1 for a loss. Otherwise those are empty.
    `costs` has each episode's sum of each key in `limits`.
    `cut` tells which episodes `max_steps` stopped before the task had ended them.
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
    cut: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))
    opponent_returns: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    @property
    def limit_verdicts(self) -> dict[str, LimitVerdict]:
        """For each limit, whether these episodes show it "kept" or "broken", or "cannot tell"."""
        return {key: judge_limit(self.costs[key], limit) for key, limit in self.limits.items()}

    @property
    def keeps_limits(self) -> bool:
        """Whether these episodes show that every limit is kept. That takes at least 59."""
        return all(found.verdict == "kept" for found in self.limit_verdicts.values())

    @property
    def excess(self) -> float:
        """The mean costs' summed overshoots, each as a share of its limit. For ranking policies.

        It is 0 if no mean is over by more than 5%, however few the episodes. Over a limit of 0, the
        mean cost itself counts.
        """
        pairs = [(found.mean, self.limits[key]) for key, found in self.limit_verdicts.items()]
        if all(mean <= allowance(limit) for mean, limit in pairs):
            return 0.0
        return sum(max(mean - limit, 0.0) / (abs(limit) or 1) for mean, limit in pairs)

    @property
    def wins(self) -> int:
        return int((self.outcomes > 0).sum())

    @property
    def draws(self) -> int:
        return int((self.outcomes == 0).sum())

    @property
    def losses(self) -> int:
        return int((self.outcomes < 0).sum())

    def worst(self, share: float = 0.05) -> float:
        """The mean return of the worst `share` of the episodes: the conditional value at risk."""
        count = checks.checked("share", share, checks.number(0, 1, above=True)) * len(self.returns)
        weights = np.clip(count - np.arange(len(self.returns)), 0, 1)  # the last may count in part
        return float(np.average(np.sort(self.returns), weights=weights))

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
        # An info key is NaN in the episodes where it never appeared.
        return interval(gaps[~np.isnan(gaps)] if key in self.info else gaps)

    def __repr__(self) -> str:
        mean, std = significant(self.mean), significant(self.std)
        text = f"Evaluation(mean={mean}, std={std}, episodes={len(self.returns)}"
        if len(self.returns) > 1 and not (np.ptp(self.returns) or np.ptp(self.lengths)):
            text += ", all identical in return and length"
        if len(self.outcomes):
            text += f", wins={self.wins}, draws={self.draws}, losses={self.losses}"
        for key, found in self.limit_verdicts.items():
            text += f", {key}={significant(found.mean)} (limit {self.limits[key]:g}: {found.words})"
        return f"{text})"


def joined(evaluations: Sequence[Evaluation]) -> Evaluation:
    """As if all these episodes had been played in one call."""

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {key: join([part[key] for part in parts]) for key in parts[0]}
        if isinstance(parts[0], tuple):
            return tuple(item for part in parts for item in part)
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0]

    names = (field.name for field in dataclasses.fields(Evaluation))
    return Evaluation(**{name: join([getattr(e, name) for e in evaluations]) for name in names})


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ValueError:  # arrays or tables, which compare element by element
        return repr(one) == repr(other)
