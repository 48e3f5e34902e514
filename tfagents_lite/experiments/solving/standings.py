"""Who trains next, and who drops out, by the candidates' trials on shared episodes."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from tfagents_lite.evidence import standard_error
from tfagents_lite.experiments.running.runs import Result
from tfagents_lite.experiments.solving.candidates import Candidate

FIELD = 3  # candidates that start before any has had a second leg
FEWEST_LEGS = 2  # that a candidate gets before it is judged, and before one more starts
FEWEST_EPISODES = 4  # of a trial that puts a candidate out, or that undoes training
CLEAR = 2.0  # standard errors

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Peak:
    """The leg with the best trial so far. Its agent is kept, as more training can ruin a policy."""

    own: Candidate
    result: Result

    def is_passed_by(self, result: Result) -> bool:
        if result["excess"] != self.result["excess"]:
            return result["excess"] < self.result["excess"]
        return _gain(result["returns"], self.result["returns"])[0] >= 0


class Standings:
    """Returns under `floor` count as that, so one that still explores is not the worse for it."""

    def __init__(self, floor: float) -> None:
        self._floor = floor
        self._trials = collections.defaultdict[str, list[np.ndarray]](list)
        self._legs = collections.Counter[str]()
        self._latest = ""

    def ranked(self, entered: Sequence[Candidate]) -> list[Candidate]:
        """Limits come before returns, and where trials cannot tell, the table's order stands."""
        return best_first(entered, self._passes)

    def note(self, own: Candidate, returns: Sequence[float] | None) -> None:
        """After a leg, with the returns of its trial if it had one."""
        self._legs[own.label] += 1
        self._latest = own.label
        if returns is not None:
            is_low = np.mean(returns) < self._floor
            self._trials[own.label].append(np.where(is_low, self._floor, returns))

    def is_beaten(self, own: Candidate, leader: Candidate, legs_left: float) -> bool:
        """Whether it would stay clearly behind, even at its last leg's pace to the very end."""
        ours, theirs = self._trials[own.label], self._trials[leader.label]
        if len(ours) < FEWEST_LEGS or not theirs or own.excess < leader.excess:
            return False
        return _least_gain(theirs[-1], ours[-1]) > self._pace(own) * legs_left

    def has_fallen_from(self, peak: Peak, leader: Candidate) -> bool:
        """Whether the leader is now clearly worse than that earlier agent."""
        earlier, trials = peak.result["returns"], self._trials[leader.label]
        if not trials or leader.excess < peak.result["excess"]:
            return False
        return _least_gain(earlier, trials[-1]) > 0

    def explorers(self, field: Sequence[Candidate]) -> list[Candidate]:
        """Those with an intrinsic reward, for as long as nobody does better than doing nothing.

        Trials cannot rank candidates until then, and turns would leave each too few steps to find
        a reward.
        """
        is_unrewarded = self._floor > -np.inf and all(own.score <= self._floor for own in field)
        have_started = all(own.steps for own in field if own.is_needed)
        curious = [own for own in field if "curiosity" in own.settings]
        return curious if is_unrewarded and have_started else []

    def heat(
        self,
        live: Sequence[Candidate],
        waiting: Sequence[Candidate],
        busy: Collection[str],
        cores: int,
    ) -> Candidate | None:
        """The leader while it improves, and else the one that has had the fewest legs.

        `live` have started, and are in the order of `ranked`. On one core the leader takes turns.
        """
        free = [own for own in live if own.label not in busy]
        may_lead = free and free[0] is live[0] and (cores > 1 or self._latest != free[0].label)
        if may_lead and self._is_improving(free[0]):
            return free[0]
        is_judged = all(self._legs[own.label] >= FEWEST_LEGS for own in free)
        if waiting and (len(live) < FIELD or is_judged):
            return waiting[0]
        return min(free, key=lambda own: self._legs[own.label], default=None)

    def finalists(self, live: Sequence[Candidate], legs_left: float) -> list[Candidate]:
        """The leader, and then the others by where their pace would take them."""

        def prospect(own: Candidate) -> tuple[float, float]:
            return own.excess, -max(own.score, self._floor) - self._pace(own) * legs_left

        return [*live[:1], *sorted(live[1:], key=prospect)]

    def _passes(self, own: Candidate, other: Candidate) -> bool:
        if (own.is_out, own.excess) != (other.is_out, other.excess):
            return (own.is_out, own.excess) < (other.is_out, other.excess)
        ours, theirs = self._trials[own.label], self._trials[other.label]
        # A folder keeps only the means, and any reward at all is better than doing nothing.
        if ours and theirs and min(own.score, other.score) > self._floor:
            return is_ahead(ours[-1], theirs[-1])
        return own.score > max(other.score, self._floor)

    def _pace(self, own: Candidate) -> float:
        trials = self._trials[own.label]
        return max(_gain(trials[-1], trials[-2])[0], 0.0) if len(trials) > 1 else 0.0

    def _is_improving(self, own: Candidate) -> bool:
        trials = self._trials[own.label]
        return len(trials) < FEWEST_LEGS or is_ahead(trials[-1], trials[-3:][0])


def best_first(entered: Sequence[T], passes: Callable[[T, T], bool]) -> list[T]:
    """Each goes before the first earlier one that it `passes`, or else after them all."""
    ranked: list[T] = []
    for own in entered:
        passed = (place for place, other in enumerate(ranked) if passes(own, other))
        ranked.insert(next(passed, len(ranked)), own)
    return ranked


def is_ahead(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """By more than a standard error, on the episodes that both have played."""
    gain, error = _gain(ours, theirs)
    return gain > error


def _least_gain(ours: np.ndarray, theirs: np.ndarray) -> float:
    """What the shared episodes clearly show. A handful of them show nothing."""
    if min(len(ours), len(theirs)) < FEWEST_EPISODES:
        return -np.inf
    gain, error = _gain(ours, theirs)
    return gain - CLEAR * error


def _gain(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    gaps = ours[: len(theirs)] - theirs[: len(ours)]
    return float(gaps.mean()), standard_error(gaps)
