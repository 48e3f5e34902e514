"""After the race: a play-off, the planner, the final score, and what the hand-over needs."""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfagents_lite.errors import first_line
from tfagents_lite.experiments.explaining.watching import Watched
from tfagents_lite.experiments.running.spending import NOTHING, Account, Budget, Overspent, enforced
from tfagents_lite.experiments.solving import recipe
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.finalists import Finalist, PolicyKind, is_preferred
from tfagents_lite.experiments.solving.probing import quietly
from tfagents_lite.experiments.solving.referee import PLANNERS_TRIAL, Referee, Scoring
from tfagents_lite.experiments.solving.reporting.findings import Variations
from tfagents_lite.experiments.solving.standings import best_first
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.evaluating import evaluate
from tfagents_lite.policies.planning.planner import Planner
from tfagents_lite.policies.players import is_planner, playable
from tfagents_lite.policies.scores import Evaluation

PLAY_OFF_SHARE, VARIATION_SHARE, MOST_VARIATIONS_SHARE = 0.04, 0.04, 0.16  # of the budget
MOST_STRETCH = 2.0  # of a planner's seconds, from its trial to its final score
TIMED = Budget(10, 0.5)  # for timing a few decisions


@dataclasses.dataclass
class Judge:
    """It spends from `account`. Once it `is_stopped`, it leaves out all but the final score."""

    task: Task
    referee: Referee
    account: Account
    variations: Mapping[str, Sequence[Task]]
    has_play_off: bool
    show: Callable[[str], None]
    is_stopped: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    _episode_seconds: float = 1e-9  # of all who played in the latest trial

    @property
    def reserve(self) -> Budget:
        """What it needs beside the referee's."""
        play_off = self.account.budget * PLAY_OFF_SHARE if self.has_play_off else NOTHING
        return play_off + self._for_variations + TIMED

    def challenger(self, entrants: list[Finalist], length: float, is_contest: bool) -> Finalist:
        """The best that is not the baseline, which comes last. Any planner joins `entrants`."""
        thinking, whole = self.referee.thinking(length), self.account.budget
        others = [own for own in entrants if own.kind is not PolicyKind.BASELINE]
        # In a game, a search gains most from a value, which only an agent has.
        playing = entrants if thinking and not is_contest else others
        ranked = self._play_off(playing[::-1], whole * PLAY_OFF_SHARE, 1)
        best = next(own for own in ranked if own in others)
        base = entrants[0] if is_contest else ranked[0]
        if self.is_stopped or not thinking or is_planner(base.policy):
            return best
        entrants.append(planner := self._planner(base, thinking))
        if self._play_off([base, planner], whole * PLANNERS_TRIAL, 2)[0] is not planner:
            return best
        # Forced moves take no time, which leaves more for the others.
        spare = min(self.referee.planners_episode / self._episode_seconds, MOST_STRETCH)
        longer = self._planner(base, thinking * spare)
        entrants[-1] = dataclasses.replace(longer, candidate=planner.candidate)
        return entrants[-1]

    def final(self, policies: Mapping[str, Any], length: float, grace: float) -> Scoring:
        budget = self.account.left - self._for_variations - TIMED
        if self.is_stopped:
            budget = budget.within(self.referee.reserve(length))
        scoring = self.referee.score(policies, length, budget, grace)
        self.is_stopped |= scoring.is_stopped
        return scoring

    def varied(self, winner: Finalist) -> Variations:
        """The winner and its rival under each variation."""
        policies = {"policy": winner.policy, self.task.rival: self.task.rivals[self.task.rival]}
        found: Variations = {name: [] for name in self.variations}
        for name, tasks in self.variations.items():
            for task, value in zip(tasks, self.task.variations[name], strict=True):
                budget, subject = self._for_variations * (1 / self._count), f"{name}={value!r:.60}"
                found[name].append(self._scores(policies, budget, 3, subject, task))
        return found

    def decision_seconds(self, winner: Finalist) -> float | None:
        """The median of an episode's first decisions, of which the very first may compile."""
        if self.is_stopped:
            return None
        watched, task = Watched(playable(winner.policy), None), self.task
        left = self.account.left
        most = Budget(TIMED.steps, 10 * TIMED.seconds).within(Budget(left.steps, left.seconds / 2))
        with (
            contextlib.suppress(Exception, Overspent, KeyboardInterrupt),
            quietly(),
            enforced(most),
        ):
            for _ in range(3):
                evaluate(watched, task.env, episodes=1, max_steps=3, **task.making)
        return statistics.median_low(watched.seconds) if watched.seconds else None

    @property
    def _count(self) -> int:
        return sum(map(len, self.variations.values()))

    @property
    def _for_variations(self) -> Budget:
        share = min(VARIATION_SHARE * self._count, MOST_VARIATIONS_SHARE)
        return self.account.budget * share if share else NOTHING

    def _planner(self, base: Finalist, seconds: float) -> Finalist:
        options: dict[str, Any] = {"seconds": float(f"{seconds:.2g}")}
        options |= {"fully_observed": True} if self.task.fully_observed else {}
        candidate = Candidate(f"a planner on {base.candidate.label}")
        code = recipe.planner(base, options)
        return Finalist(candidate, PolicyKind.PLANNER, Planner(base.policy, **options), code, base)

    def _play_off(self, entrants: list[Finalist], budget: Budget, occasion: int) -> list[Finalist]:
        """The best first. One that comes later has to be ahead to pass an earlier one."""
        policies = {own.candidate.label: own.policy for own in entrants}
        subject = " and ".join(policies)
        if len(entrants) == 1 or not (scores := self._scores(policies, budget, occasion, subject)):
            return entrants
        for own in entrants:
            score = scores[own.candidate.label]
            if not own.candidate.agent:
                own.candidate.score, own.candidate.excess = score.mean, score.excess
            self.show(f"{own.candidate.label}: {score.mean:.4g} in {len(score.returns):,} episodes")
        score_of = {own: scores[own.candidate.label] for own in entrants}
        return best_first(entrants, lambda own, other: is_preferred(score_of[own], score_of[other]))

    def _scores(
        self,
        policies: Mapping[str, Any],
        budget: Budget,
        occasion: int,
        subject: str,
        task: Task | None = None,
    ) -> dict[str, Evaluation] | None:
        """None unless all have played whole episodes. A note then says why."""
        if self.is_stopped:
            return None
        sheet = self.referee.compare(policies, budget, occasion, task)
        if isinstance(sheet.interruption, SystemExit):
            raise sheet.interruption
        self.is_stopped = bool(sheet.interruption)
        if sheet.has_failed:
            problem = f"raised {type(sheet.errors[-1]).__name__}: {first_line(sheet.errors[-1])}"
        elif not sheet.scores or any(map(sheet.is_cut, sheet.batches)):
            problem = "ended before a whole episode had."
        else:
            self._episode_seconds = max(sheet.episode_cost.seconds, 1e-9)
            return sheet.scores
        self.notes.append(f"The trial of {subject} {problem}")
        return None
