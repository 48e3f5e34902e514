"""Candidates train in legs, each of which ends with a trial on the same episodes."""

from __future__ import annotations

import collections
import itertools
import math
import time
from collections.abc import Callable

import numpy as np

from tfagents_lite.errors import LoadError, SettingError, WorkerError, first_line
from tfagents_lite.experiments.running.executors import Executor, Job
from tfagents_lite.experiments.running.runs import Result
from tfagents_lite.experiments.running.spending import NOTHING, Account, Budget, Meter
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.legs import GRACE, Leg
from tfagents_lite.experiments.solving.probing import PATIENCE, Probe
from tfagents_lite.experiments.solving.referee import Referee
from tfagents_lite.experiments.solving.roster import Roster
from tfagents_lite.experiments.solving.series import MOST_EPISODES, Series, batch_size
from tfagents_lite.experiments.solving.standings import Peak, Standings
from tfagents_lite.system import seeding

# Seconds. A kill loses no more than one leg, and each leg takes a few to load and to save.
LONGEST_LEG, SHORTEST_LEG, SHORTEST_REST = 60.0, 12.0, 4.0
FEWEST_LEGS, LEGS_EACH = 6, 3  # for each core, and for each candidate
FINALS = 1 / 3  # of the race, in which nobody starts and only the most promising train
LAST_RATE = 0.1  # of the usual learning rate, as under an agent's own `budget`
LEAST_REST = 0.03  # of the steps, for a last leg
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
        self._standings, self._busy, self._refused = Standings(found.floor), set[str](), set[str]()
        self._whole = self._leg = NOTHING  # these four are fixed as the race starts
        self._cores = self._room = 0
        self._peak: Peak | None = None
        self.errors: list[Exception] = []
        self.notes: list[str] = []

    def trained(self) -> list[Candidate]:
        """Those that have an agent, the best first."""
        entered = (own for own in self._roster.candidates if own.label not in self._refused)
        return self._standings.ranked([*filter(self._roster.has_agent, entered)])

    def available(self) -> Budget:
        return self._account.left - self._referee.reserve(self._length())

    def run(self, executor: Executor, cores: int, room: int) -> None:
        """At most `cores` candidates train at once, and `room` start."""
        self._whole, self._cores, self._room = self.available(), cores, room
        leg = self._whole * (1 / max(FEWEST_LEGS, LEGS_EACH * room / cores))
        self._leg = Budget(leg.steps, float(np.clip(leg.seconds, SHORTEST_LEG, LONGEST_LEG)))
        self._series = self._trial(self._leg)
        try:
            while job := self._next_job(executor):
                jobs = itertools.chain([job], iter(lambda: self._next_job(executor), None))
                for ended, result in executor.attempt(jobs):
                    if interruption := self._take(ended, result, executor):
                        raise interruption
                    self._drop_the_beaten()
        except KeyboardInterrupt:
            for ended, result in executor.recall():
                self._take(ended, result, executor)
            raise
        finally:
            self._undo_a_fall()

    def _next_job(self, executor: Executor) -> Job | None:
        """It is made only as it can start, so it knows the time that is left."""
        left, cores = self.available(), min(self._cores, executor.size)
        is_worth = left.seconds > SHORTEST_REST and left.steps >= LEAST_REST * self._whole.steps > 0
        if len(self._busy) >= cores or not (is_worth or self._awaits_first()):
            return None
        live, waiting = self._field()
        explorers = self._standings.explorers([*live, *waiting])[:cores]
        is_final = bool(self.trained()) and left.affords(self._whole) < FINALS * 1.1
        if is_final and live:
            live, waiting = self._standings.finalists(live, self._legs_left())[:cores], []
        explorer = next((own for own in explorers if own.label not in self._busy), None)
        if not (own := explorer or self._standings.heat(live, waiting, self._busy, cores)):
            return None
        is_alone = not explorer and len(live) + len(waiting) == 1
        # Halfway, its episodes show how long those of the final score will be.
        each = Budget(self._whole.steps / 2, LONGEST_LEG) if is_alone else self._leg
        each = each if left.affords(each) > 1.4 else left
        self._busy.add(own.label)
        has_trial = not is_alone or self._peak is not None
        # An explorer has found nothing yet to settle on.
        return self._job(own, each, has_trial, 1.0 if explorer else self._annealing(left, each))

    def _annealing(self, left: Budget, leg: Budget) -> float:
        """The learning rate's factor at the middle of a leg. It falls over the second half."""
        share_left = left.affords(self._whole) * (1 - 0.5 / left.affords(leg))
        return float(np.interp(share_left, [0, 0.5], [LAST_RATE, 1]))

    def _field(self) -> tuple[list[Candidate], list[Candidate]]:
        """Those that have started and are still in, the best first; and those that may start."""
        roster = self._roster
        able = [own for own in roster.candidates if own.label not in self._refused]
        started = [own for own in able if roster.has_agent(own) or own.label in self._busy]
        able = [x for x in able if not x.is_out and self._fruitless[x.label] < FRUITLESS_LEGS]
        waiting = [own for own in able if own not in started][: max(self._room - len(started), 0)]
        return self._standings.ranked([own for own in able if own in started]), waiting

    def _drop_the_beaten(self) -> None:
        live = self._field()[0]
        for own in live[1:]:
            if own.label not in self._busy:
                own.is_out = self._standings.is_beaten(own, live[0], self._legs_left())
        self._roster.write()

    def _legs_left(self) -> float:
        return max(self.available().affords(self._leg), 0.0)

    def _job(self, own: Candidate, each: Budget, has_trial: bool, annealing: float) -> Job:
        roster, is_timed = self._roster, self._account.budget.seconds < math.inf
        stall = LONGEST_LEG + STALL_STEPS * self._referee.agent_pace.seconds
        trial, trial_budget = self._series if has_trial else (None, NOTHING)
        saved, seconds = roster.saved(own), max(each.seconds, 0)
        leg = Leg(
            roster.cells[own.label],
            roster.seed,
            Budget(each.steps, seconds),
            saved,
            annealing=annealing,
            trial=trial,
            trial_budget=trial_budget.within(each * MOST_TRIAL_SHARE),
            # A candidate that is slow to compile must not be judged before it has trained.
            owed=seconds / 3 if has_trial and saved is None else 0,
            least=PATIENCE if self._awaits_first() else 0,
            latest=self.available().seconds,
            stall=stall if is_timed else math.inf,
        )
        return Job.of(leg, time.monotonic() + leg.most_seconds + GRACE)

    def _trial(self, leg: Budget) -> tuple[Series, Budget]:
        """The episodes on which all are ranked, and what they may cost."""
        found, pace = self._found, self._referee.training_pace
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
        self._busy.discard(own.label)
        if isinstance(result, SettingError | LoadError):  # as SHAC's, where no gradient leads
            self._refused.add(own.label)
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
            if "returns" in result and (not self._peak or self._peak.is_passed_by(result)):
                self._peak = Peak(own, result)
            self._keep(own, result)
            trial = f", score {own.score:.4g}" if "score" in result else ""
            self._show(f"{own.label}: {own.steps:,} steps{trial}")
        return interruption

    def _keep(self, own: Candidate, result: Result) -> None:
        result = dict(result)
        self._standings.note(own, result.pop("returns", None))
        self._roster.keep(own, result)

    def _undo_a_fall(self) -> None:
        peak, trained = self._peak, self.trained()
        if peak and trained and self._standings.has_fallen_from(peak, trained[0]):
            peak.own.is_out = False
            self._keep(peak.own, peak.result)
            earlier = f"{peak.own.label} as it was at step {peak.own.steps:,}"
            self.notes.append(f"Later training scored clearly worse, so the agent is {earlier}.")

    def _awaits_first(self) -> bool:
        """There is no result without an agent, so the first try at one may overrun."""
        return not self.trained() and len(self.errors) == len(self._refused)

    def _length(self) -> float:
        return max((own.length for own in self._roster.candidates if not own.is_out), default=0.0)


def _raised(result: Result) -> Exception | None:
    try:
        if failure := result.pop("failure", None):
            failure.reraise()
    except Exception as error:
        return error
    return None
