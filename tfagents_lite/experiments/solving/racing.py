"""Candidates train in rounds, and after each round the worse half drops out."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from tfagents_lite.data.dataset import Dataset
from tfagents_lite.errors import WorkerError, first_line
from tfagents_lite.experiments.running.executors import Executor, Job
from tfagents_lite.experiments.running.runs import Result
from tfagents_lite.experiments.running.spending import NOTHING, Account, Budget, Meter
from tfagents_lite.experiments.solving.candidates import Candidate, survivors
from tfagents_lite.experiments.solving.legs import GRACE, Leg
from tfagents_lite.experiments.solving.probing import PATIENCE, Probe
from tfagents_lite.experiments.solving.referee import Referee
from tfagents_lite.experiments.solving.roster import Roster
from tfagents_lite.experiments.solving.series import MOST_EPISODES, Series, batch_size
from tfagents_lite.system import seeding

LONGEST_LEG, SHORTEST_LEG = 60.0, 4.0  # seconds; a kill loses no more than one leg
TRIAL_SHARE, MOST_TRIAL_SHARE = 0.08, 0.25  # of a leg; more where it takes that for two episodes
STALL_STEPS = 10_000  # a rollout that takes a leg and the time of these has hung
FRUITLESS_LEGS = 2  # in a row, after which a candidate is given no more


class Race:
    """It spends what the `account` has, but for what the referee will need."""

    def __init__(
        self,
        roster: Roster,
        found: Probe,
        referee: Referee,
        account: Account,
        show: Callable[[str], None],
    ) -> None:
        self._roster, self._found, self._referee = roster, found, referee
        self._account, self._show = account, show
        self._fruitless = collections.Counter[str]()
        self.demonstrations: Dataset | None = None
        self.errors: list[Exception] = []
        self.notes: list[str] = []

    def ranked(self) -> list[Candidate]:
        """Limits come before returns, and among equals the likelier kind."""
        floor = self._found.floor  # one that still searches is no worse than one that does nothing
        return sorted(
            self._roster.candidates,
            key=lambda own: (own.is_out, own.excess, -max(own.score, floor)),
        )

    def live(self) -> list[Candidate]:
        entered = (own for own in self.ranked() if not own.is_out)
        return [own for own in entered if self._fruitless[own.label] < FRUITLESS_LEGS]

    def leader(self) -> Candidate | None:
        return next(filter(self._roster.has_agent, self.ranked()), None)

    def available(self) -> Budget:
        return self._account.left - self._referee.reserve(self._length())

    def run(self, executor: Executor, finalists: int) -> None:
        try:
            while len(counts := survivors(len(self.live()), finalists)) > 1:
                self._round(executor, self.available() * (1 / len(counts)), may_overrun=True)
                for own in self.live()[counts[1] :]:
                    own.is_out = True
                self._roster.write()
            # Halfway, their episodes show how long those of the final score will be.
            if self.available().seconds > 6 * SHORTEST_LEG:
                self._round(executor, self.available() * 0.5)
            self._round(executor, self.available())
        except KeyboardInterrupt:
            for leg, result in executor.recall():
                self._take(leg, result, executor)
            raise

    def _round(self, executor: Executor, budget: Budget, may_overrun: bool = False) -> None:
        """Legs for all who are still in, until next to nothing is left of the time or the steps."""
        account = Account(budget)
        while live := self.live():
            left, turns = (
                account.left.within(self.available()),
                math.ceil(len(live) / executor.size),
            )
            is_worth = left.seconds > SHORTEST_LEG * turns and left.steps >= 0.1 * budget.steps > 0
            if self._is_late() or (self.leader() and not is_worth):
                return
            each = Budget(left.steps / len(live), min(left.seconds / turns, LONGEST_LEG))
            for leg, result in executor.attempt(self._jobs(live, each, account, may_overrun)):
                if interruption := self._take(leg, result, executor):
                    raise interruption

    def _jobs(
        self, live: list[Candidate], each: Budget, account: Account, may_overrun: bool
    ) -> Iterator[Job]:
        roster, is_timed = self._roster, self._account.budget.seconds < math.inf
        stall = LONGEST_LEG + STALL_STEPS * self._referee.agent_pace.seconds
        trial, trial_budget = self._trial(each) if len(live) > 1 else (None, NOTHING)
        for own in live:  # each is made only as it can start, so it knows the time that is left
            left, saved = account.left.seconds, roster.saved(own)
            # A candidate that is slow to compile must not drop out before it has trained.
            is_owed = may_overrun and saved is None and left + each.seconds > 0
            seconds = each.seconds if is_owed else min(each.seconds, left)
            if self._is_late() or (seconds <= 0 and self.leader()):
                continue
            leg = Leg(
                roster.cells[own.label],
                roster.seed,
                Budget(each.steps, max(seconds, 0)),
                saved,
                demonstrations=self.demonstrations if own.warm_steps and saved is None else None,
                fade_steps=own.fade_steps,
                trial=trial,
                trial_budget=trial_budget,
                owed=seconds / 3 * is_owed,
                least=PATIENCE if self._awaits_first() else 0,
                latest=self.available().seconds,
                stall=stall if is_timed else math.inf,
            )
            yield Job.of(leg, time.monotonic() + leg.most_seconds + GRACE)

    def _trial(self, leg: Budget) -> tuple[Series, Budget]:
        """The episodes on which all are ranked, and what they may cost."""
        found, pace = self._found, self._referee.agent_pace
        episode = pace * (self._referee.length(self._length()) + 1)
        count = max((leg * TRIAL_SHARE).affords(episode), 2, found.batch)
        budget = (episode * count).within(leg * MOST_TRIAL_SHARE)
        size = batch_size(count, found.batch)
        cap = int(np.clip(budget.affords(pace * size), 1, 2**31))
        seed = seeding.derive(self._roster.seed, 1)
        episodes = int(min(count, MOST_EPISODES)) // size * size
        return Series(seed, episodes, size, cap, found.time_limit, found.players), budget

    def _take(
        self, leg: Leg, result: Result | Exception, executor: Executor
    ) -> BaseException | None:
        """Keep what a leg achieved. Gives the interruption that ended it, if one did."""
        own = next(own for own in self._roster.candidates if own.label == leg.cell.label)
        if isinstance(result, Exception):
            is_lost = isinstance(result, WorkerError) and leg.budget.steps < math.inf
            result = {"error": result, "used": leg.budget.steps if is_lost else 0}
        if not executor.is_here:
            Meter.used += int(result["used"])
        if error := result.pop("error", None) or _raised(result):
            self.errors.append(error)
            self.notes.append(f"{own.label} raised {type(error).__name__}: {first_line(error)}")
        interruption, steps = result.pop("interruption", None), result.get("trained_steps", 0)
        self._fruitless[own.label] = 0 if steps > own.steps else self._fruitless[own.label] + 1
        if "agent" in result and (steps or not error):
            self._roster.keep(own, result)
            trial = f", score {own.score:.4g}" if "score" in result else ""
            self._show(f"{own.label}: {own.steps:,} steps{trial}")
        return interruption

    def _awaits_first(self) -> bool:
        """There is no result without an agent, so the first try at one may overrun."""
        return not (self.leader() or self.errors)

    def _is_late(self) -> bool:
        return self.available().seconds <= 0 and not self._awaits_first()

    def _length(self) -> float:
        return max((own.length for own in self._roster.candidates if not own.is_out), default=0.0)


def _raised(result: Result) -> Exception | None:
    try:
        if failure := result.pop("failure", None):
            failure.reraise()
    except Exception as error:
        return error
    return None
