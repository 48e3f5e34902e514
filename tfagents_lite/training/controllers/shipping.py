"""Which policy ships: an average of recent weights, or an earlier average that is better."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tfagents_lite.evidence import TOLERANCE, judge_limit, standard_error

# In shares of the run so far: how long the average remembers, how often it takes a sample, and
# how long a score stands.
MEMORY, SAMPLING, TRUSTED = 1 / 6, 1 / 32, 1 / 4
CATCH_UP = 1 / 2  # the share of new weights in the average, once its scores are outdated
LONGEST = 2**21  # steps; a longer run forgets as fast as one of this length
SHORTEST_PERIOD = 256
FEWEST = 4  # episodes that make a score
MARGIN = 1.5  # standard errors, between a mean cost and the limit with its tolerance


class TrainingScore(NamedTuple):
    """Training's mean return at some step."""

    mean: float
    error: float
    at: int


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """Episodes that one policy played at some step."""

    at: int
    returns: np.ndarray
    costs: Mapping[str, np.ndarray]

    def beats(self, old: Trial, limits: Mapping[str, float]) -> bool:
        """By the limits first, and then unless the old one clearly earned more."""
        if (own := self._shortfall(limits)) != (other := old._shortfall(limits)) or own[0]:
            return own <= other
        count = min(len(self.returns), len(old.returns))
        gains = self.returns[:count] - old.returns[:count]
        return bool(gains.mean() >= -standard_error(gains))

    def improves_on(self, rule: Trial, limits: Mapping[str, float], margin: float) -> bool:
        """Whether it earns `margin` standard errors more on the same episodes, at no more cost."""
        if self._shortfall(limits)[0] > rule._shortfall(limits)[0]:
            return False
        gains = self.returns - rule.returns
        is_mended = rule.breaks(limits) and not self.breaks(limits)
        return is_mended or bool(gains.mean() > margin * standard_error(gains))

    def breaks(self, limits: Mapping[str, float]) -> bool:
        return any(judge_limit(self.costs[k], x).verdict == "broken" for k, x in limits.items())

    def _shortfall(self, limits: Mapping[str, float]) -> tuple[float, bool]:
        """How far the costs are over, and whether the evidence that they are not is lacking."""
        excess, is_unproven = 0.0, False
        for key, limit in limits.items():
            costs = self.costs[key]
            # The tolerance is room for a trial's error: a policy that used it up would often fail.
            margin = max(MARGIN * standard_error(costs) - TOLERANCE * abs(limit), 0.0)
            excess += max(float(costs.mean()) + margin - limit, 0.0) / (abs(limit) or 1)
            is_unproven |= judge_limit(costs, limit).verdict != "kept"
        return excess, is_unproven


class RecentReturns(NamedTuple):
    """Evidence from training: its latest episodes, by the step at which each ended."""

    steps: np.ndarray
    returns: np.ndarray


class Contest(NamedTuple):
    """Evidence under limits: a trial of the new average, and a way to try the best one again."""

    trial: Trial
    limits: Mapping[str, float]
    retry: Callable[[np.ndarray], Trial] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Shipping:
    """Weights are vectors of `ModelWeights`. Steps before `since` say nothing of the task."""

    since: int = 0
    sampled: int = 0
    average: np.ndarray | None = None
    worth: float | None = None  # what the weights in it scored in training
    best: np.ndarray | None = None  # an earlier average
    holds: bool = False  # whether users get `best`
    bar: TrainingScore | None = None  # the recent peak of training's returns
    # While returns are clearly below it: the weights in training at the last sample, and which of
    # the `rivals` has won a trial since, if there has been one.
    dipped: np.ndarray | None = None
    winner: str | None = None
    trial: Trial | None = None  # of `best`, under limits
    settled: np.ndarray | None = None  # the winner of a trial against a baseline, since the sample

    @property
    def period(self) -> int:
        """Steps between updates. Powers of two, so that a longer one ends where a shorter would."""
        return 2 ** int(math.log2(max(SAMPLING * self._age(self.sampled), SHORTEST_PERIOD)))

    def choice(self, live: np.ndarray, steps: int) -> np.ndarray:
        """What users get, given the weights in training."""
        if self.settled is not None:
            return self.settled
        if self.best is not None and (self.holds or self.winner == "best"):
            return self.best
        return live if self.winner == "latest" else self.blended(live, steps)

    def rivals(self) -> dict[str, np.ndarray]:
        """In a dip, the policies to try. Bad updates favour the old, and a changed task the new."""
        if self.dipped is None or self.winner:
            return {}
        named = {"average": self.average, "best": self.best, "latest": self.dipped}
        return {name: weights for name, weights in named.items() if weights is not None}

    def blended(self, live: np.ndarray, steps: int) -> np.ndarray:
        """The average, with what has been learnt since its last sample."""
        return _mixed(self.average, live, self._share(steps))

    def update(
        self, live: np.ndarray, steps: int, evidence: RecentReturns | Contest | None = None
    ) -> Shipping:
        sampled = dataclasses.replace(self, average=self.blended(live, steps), sampled=steps)
        sampled = dataclasses.replace(sampled, dipped=None, winner=None, settled=None)
        if isinstance(evidence, RecentReturns):
            return sampled._after_returns(live, self._share(steps), evidence)
        return sampled._after_contest(evidence) if evidence else sampled

    def for_changed_task(self, steps: int) -> Shipping:
        """Earlier scores no longer stand."""
        return dataclasses.replace(
            self, since=steps, bar=None, dipped=None, winner=None, trial=None
        )

    def _age(self, steps: int) -> int:
        return min(steps - self.since, LONGEST)

    def _share(self, steps: int) -> float:
        """Of the weights at this step, in the average."""
        share = (steps - self.sampled) / max(MEMORY * self._age(steps), 1)
        return share if 0 <= share < 1 else 1.0

    def _is_stale(self, at: int) -> bool:
        return self.sampled - at > TRUSTED * self._age(self.sampled)

    def _after_returns(self, live: np.ndarray, share: float, episodes: RecentReturns) -> Shipping:
        now = self.sampled
        if np.count_nonzero(episodes.steps > self.since) < FEWEST:
            return self
        count = np.count_nonzero(episodes.steps > now - 2 * SAMPLING * self._age(now))
        recent = episodes.returns[-max(int(count), FEWEST) :]
        score, bar = TrainingScore(float(recent.mean()), standard_error(recent), now), self.bar
        if bar is None or score.mean >= bar.mean or self._is_stale(bar.at):
            bar = score
        average, worth = self.average, score.mean if self.worth is None else self.worth
        is_dip = bar.mean - score.mean > 2 * math.hypot(score.error, bar.error)
        # A dip may be a changed task, so only a trial can then speak for older weights.
        if is_dip or score.mean - worth > 3 * score.error:
            average, share = _mixed(average, live, CATCH_UP), CATCH_UP
        worth += share * (score.mean - worth)
        scored = dataclasses.replace(self, average=average, worth=worth, bar=bar, holds=False)
        if is_dip:
            return dataclasses.replace(scored, dipped=live)
        return dataclasses.replace(scored, best=average)

    def _after_contest(self, contest: Contest) -> Shipping:
        new, limits, retry = contest
        old = None if self.trial is None or self._is_stale(self.trial.at) else self.trial
        # The task may have changed since `best` was tried. A broken limit may be a sign of that.
        is_suspect = old is None or new.breaks(limits)
        is_beaten = self.trial is not None and new.beats(self.trial, limits)
        if retry and is_suspect and not is_beaten and self.holds and self.best is not None:
            old = retry(self.best)
        if old is None or new.beats(old, limits):
            return dataclasses.replace(self, best=self.average, holds=True, trial=new)
        return dataclasses.replace(self, trial=old)


def _mixed(average: np.ndarray | None, live: np.ndarray, share: float) -> np.ndarray:
    if average is None or share == 1:
        return live
    with np.errstate(invalid="ignore"):  # a weight may be infinite on purpose
        return np.where(live == average, live, average + share * (live - average))
