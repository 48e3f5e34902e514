"""The final score: what it will cost, and whether its episodes can bear a verdict."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.evidence import FEWEST_EPISODES
from tfagents_lite.experiments.running.spending import NOTHING, Budget
from tfagents_lite.experiments.solving.probing import Probe
from tfagents_lite.experiments.solving.series import (
    ENDLESS,
    MOST_EPISODES,
    Contestant,
    Series,
    Sheet,
    batch_size,
)
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.evaluating import evaluate
from tfagents_lite.policies.players import is_agent, is_planner
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.system import seeding

NAMES = {
    "policy": "The policy",
    "challenger": "The best other candidate",
    "standalone": "The standalone agent",
    "baseline": "The baseline",
    "random": "Random play",
}
# Shares of the budget: for each policy's score, and the most that all get for a verdict's sake.
USUAL_SHARE, TELLING_SHARE = 0.04, 0.4
# For each rival's first episodes, and the most that they all get to finish one.
REHEARSAL_SHARE, FIRST_EPISODE_SHARE, REHEARSED_BATCHES = 0.005, 0.2, 8
ACTING = Budget(0, 1e-4)  # what an agent adds to a step
COMPILED = Budget(0, 1e-5)  # a step of an agent on a TensorFlow environment
MOST_TENSOR_COPIES = 256
LEAST_SECONDS = 3.0  # for a first batch, however few are left
# A planner's shares of the time, in its trial and in the final score; and what it needs for that.
PLANNERS_TRIAL, PLANNERS_SCORE = 0.05, 0.2
FEWEST_SIMULATIONS, COPY_SECONDS = 8, 2e-4
PLANNERS_BATCH = 8  # episodes of a TensorFlow environment, since it decides for one at a time
SPARE = 1.25  # for episodes that vary in length


@dataclasses.dataclass
class Scoring:
    """`doubt` is why these `scores` allow no verdict, if they do not."""

    scores: dict[str, Evaluation]
    doubt: str = ""
    notes: list[str] = dataclasses.field(default_factory=list)
    is_stopped: bool = False


class Referee:
    """Its episodes take no part in the race. The rivals' first few are played as it is made."""

    def __init__(
        self, task: Task, found: Probe, cases: Sequence[Mapping[str, Any]], seed: int, whole: Budget
    ) -> None:
        self._task, self._found, self._whole = task, found, whole
        most = whole * (FIRST_EPISODE_SHARE / len(task.rivals))
        cap = Budget(most.steps, most.seconds / 2).affords(self._probed_pace() * found.batch)
        batches = 1 if found.is_compiled else REHEARSED_BATCHES
        count = min(batches * found.batch, len(cases) or MOST_EPISODES)
        self._series = Series(
            seed,
            count,
            found.batch,
            int(np.clip(cap, 1, 2**31)),
            found.time_limit,
            found.players,
            cases,
        )
        most = Budget(most.steps, max(most.seconds, LEAST_SECONDS))
        self._rehearsals = {name: self._rehearse(name, most) for name in task.rivals}
        self.rehearsed = {n: s.scores[n] for n, s in self._rehearsals.items() if s.batches[n]}
        self._whole_rivals = [n for n in self.rehearsed if not self._rehearsals[n].is_cut(n)]
        if cases and (needed := len(cases) * self._row(0).steps) > 2 * TELLING_SHARE * whole.steps:
            raise SettingError(
                f"Scoring {len(task.rivals) + 1} policies on {len(cases)} cases takes about "
                f"{needed:,.0f} of steps={whole.steps:,}. Allow more steps, or give fewer cases."
            )

    def pace(self, name: str) -> Budget | None:
        """What a rival's step costs. None if it finished no episode."""
        if name not in self.rehearsed:
            return None
        cost = sum((batch.cost for batch in self._rehearsals[name].batches[name]), NOTHING)
        return cost * (1 / max(int(self.rehearsed[name].lengths.sum()), 1))

    @property
    def agent_pace(self) -> Budget:
        """What an agent's step costs in a score, where a game has the rival as its opponent."""
        rehearsed = self.pace("random") if self._found.is_contest else None
        return rehearsed + ACTING if rehearsed else self.training_pace

    @property
    def training_pace(self) -> Budget:
        """The rehearsal also paid for opening each batch, so the probe may have been faster."""
        if self._found.is_compiled:
            return COMPILED
        pace = self.pace("random") or self._probed_pace()
        return pace.within(Budget(seconds=self._found.step_seconds)) + ACTING

    def length(self, trained: float) -> float:
        """What to expect of a policy's episodes, where its last in training had this length."""
        seen = max((self._length(name) for name in self.rehearsed), default=1.0)
        if trained > SPARE * (self._length("random") if "random" in self.rehearsed else seen):
            return self._found.time_limit or max(2 * trained, seen)  # and it is still learning
        return max(trained, seen)

    def reserve(self, trained: float) -> Budget:
        """What to keep for the final score."""
        row = self._row(trained)
        varies = any(np.ptp(score.lengths) for score in self.rehearsed.values())
        telling = self._rounded(FEWEST_EPISODES * (SPARE if varies else 1))
        count = (self._whole * USUAL_SHARE * (1 + len(self._whole_rivals))).affords(row)
        if (self._whole * TELLING_SHARE).affords(row) >= self._rounded(FEWEST_EPISODES):
            count = max(count, telling)
        if self._task.rival not in self._whole_rivals and not self._task.settings.get("limits"):
            count = 1  # more would tell nothing
        count = len(self._series.cases) or int(np.clip(count, self._found.batch, MOST_EPISODES))
        needed = row * count + Budget(count + 1, 0)
        if self.thinking(trained):
            planning = self._whole.seconds * (PLANNERS_TRIAL + PLANNERS_SCORE)
            needed = Budget(needed.steps, planning + (row * telling).seconds)
        return needed.within(self._whole * (2 * TELLING_SHARE if self._series.cases else 0.5))

    @property
    def planners_episode(self) -> float:
        """The seconds for each, so that a planner plays enough of them for a verdict."""
        episodes = self._rounded(1.1 * (len(self._series.cases) or FEWEST_EPISODES))
        return PLANNERS_SCORE * self._whole.seconds / episodes

    def thinking(self, trained: float) -> float:
        """The seconds that a planner may take for a decision, or 0 if none can be tried."""
        if not self._found.can_plan or self._task.settings.get("limits"):
            return 0.0
        length = self.length(trained)
        seconds = self.planners_episode / length
        rollout = (
            0
            if self._found.is_contest
            else length / 2 * max(self.agent_pace.seconds, ACTING.seconds)
        )
        is_enough = seconds > FEWEST_SIMULATIONS * (COPY_SECONDS + rollout)
        # A copy's steps would count against a budget of them.
        return seconds if is_enough and self._whole.steps == np.inf else 0.0

    def compare(
        self, policies: Mapping[str, Any], budget: Budget, occasion: int, task: Task | None = None
    ) -> Sheet:
        """On other episodes than the final score's, of this `task` or else of the stated one."""
        contestants = {name: self._contestant(x, task) for name, x in policies.items()}
        is_slow = self._found.is_compiled and any(map(is_planner, policies.values()))
        size = PLANNERS_BATCH if is_slow else self._found.batch
        series = dataclasses.replace(
            self._series,
            seed=seeding.derive(self._series.seed, 0, occasion),
            episodes=MOST_EPISODES,
            size=size,
            first_cap=ENDLESS,
            cases=(),
        )
        most = Budget(budget.steps, max(2 * budget.seconds, LEAST_SECONDS))
        return series.play(contestants, budget, most)

    def score(
        self, policies: Mapping[str, Any], trained: float, budget: Budget, grace: float
    ) -> Scoring:
        """The "policy", any others and the rivals, on as many episodes as `budget` allows."""
        task, found, rivals = self._task, self._found, self._whole_rivals
        entrants = {**policies, **{name: task.rivals[name] for name in rivals}}
        contestants = {name: self._contestant(policy) for name, policy in entrants.items()}
        is_duel = found.is_contest and task.rival in rivals
        # The same games show both players' returns, but only one's costs.
        is_mirrored = is_duel and found.players == 2 and not task.settings.get("limits")
        if is_mirrored:
            del contestants[task.rival]
        elif is_duel:
            against = policies["policy"]
            contestants[task.rival] = functools.partial(contestants[task.rival], opponent=against)
        cases = self._series.cases
        affordable = min(budget.affords(self._row(trained)), len(cases) or MOST_EPISODES)
        affordable = 1 if is_planner(policies["policy"]) else affordable
        size, episodes = batch_size(affordable, found.batch), len(cases) or MOST_EPISODES
        if found.is_compiled:  # where each batch is traced anew
            size = episodes = max(int(min(affordable / SPARE, MOST_TENSOR_COPIES)), found.batch)
        played = {}
        if size == found.batch and not found.is_contest:
            played = {name: self._rehearsals[name].batches[name][0] for name in rivals}
        share = (budget * (1 / (len(contestants) - len(played)))).affords(self.agent_pace * size)
        cap = max(share, 2 * self.length(trained)) if budget.steps == np.inf else share
        if any(self._rehearsals[name].is_cut(name) for name in self.rehearsed) and not rivals:
            cap = min(cap, self._series.first_cap)  # so that the figures compare
        series = dataclasses.replace(
            self._series,
            episodes=episodes,
            size=size,
            first_cap=int(np.clip(cap, 1, max(ENDLESS, (found.time_limit or 0) + 1))),
        )
        budget = Budget(budget.steps, max(budget.seconds, LEAST_SECONDS / 3))
        most = Budget(budget.steps, max(budget.seconds + grace, LEAST_SECONDS))
        sheet = series.play(contestants, budget, most, played)
        if isinstance(sheet.interruption, SystemExit):
            raise sheet.interruption
        errors = (e for own in (*self._rehearsals.values(), sheet) for e in own.errors)
        notes = [f"Scoring raised {type(error).__name__}: {first_line(error)}" for error in errors]
        is_stopped = bool(sheet.interruption)
        notes += ["The final score was stopped early."] * is_stopped
        scores = sheet.scores
        mirrored = {task.rival: _mirrored(scores["policy"])} if is_mirrored and scores else {}
        if doubt := self._doubt(sheet):
            return Scoring(self.rehearsed | scores | mirrored, doubt, notes, is_stopped)
        # Beside a baseline, random play that never ends is no reason for doubt, and has no score.
        whole = {name: score for name, score in scores.items() if not sheet.is_cut(name)}
        return Scoring(whole | mirrored, "", notes, is_stopped)

    def _doubt(self, sheet: Sheet) -> str:
        rival, cases = self._task.rival, self._series.cases
        for name, own in ((rival, self._rehearsals[rival]), (rival, sheet), ("policy", sheet)):
            if name in own.batches and own.is_cut(name):
                return (
                    f"an episode of {NAMES[name].lower()} was cut after "
                    f"{own.scores[name].lengths.max():,} steps. Allow a larger budget or, if "
                    "episodes never end, add a TimeLimit"
                )
        if rival not in self.rehearsed:
            return f"{NAMES[rival].lower()} finished no episode in its share of the budget"
        if sheet.has_failed:
            return "the final score failed twice on the same episodes"
        if sheet.is_overspent:  # to leave it out would favour short episodes
            return "an episode had not ended when the budget did"
        if "policy" not in sheet.scores:
            return "it was stopped before the policy had finished an episode"
        if (count := len(sheet.scores["policy"].returns)) < len(cases):
            return f"only {count} of the {len(cases)} cases were played"
        return ""

    def _rehearse(self, name: str, most: Budget) -> Sheet:
        """Also so that a baseline's mistake shows before any training."""
        contestant = self._contestant(self._task.rivals[name])
        sheet = self._series.play({name: contestant}, self._whole * REHEARSAL_SHARE, most)
        if sheet.interruption or sheet.has_failed:
            raise sheet.interruption or sheet.errors[-1]
        return sheet

    def _contestant(self, policy: Any, varied: Task | None = None) -> Contestant:
        task = varied or self._task
        opponent = task.rivals[task.rival] if self._found.is_contest else None
        if is_agent(policy) and policy is not task.baseline and not varied:  # it has the task
            return functools.partial(policy.evaluate, opponent=opponent)
        return functools.partial(evaluate, policy, task.env, opponent=opponent, **task.scoring)

    def _row(self, trained: float) -> Budget:
        """What one episode of everyone costs."""
        costs = ((self.pace(name) or NOTHING) * self._length(name) for name in self._whole_rivals)
        return sum(costs, self.agent_pace * self.length(trained))

    def _length(self, name: str) -> float:
        return max(float(self.rehearsed[name].lengths.mean()), 1.0)

    def _rounded(self, episodes: float) -> int:
        """Up to whole batches."""
        size = batch_size(episodes, self._found.batch)
        return int(-(-episodes // size) * size)

    def _probed_pace(self) -> Budget:
        return Budget(1, self._found.step_seconds or COMPILED.seconds)


def _mirrored(score: Evaluation) -> Evaluation:
    """The same games for two, as the opponent played them. The lengths are the policy's."""
    return dataclasses.replace(
        score,
        returns=score.opponent_returns,
        opponent_returns=score.returns,
        outcomes=-score.outcomes,
        seats=1 - score.seats,
        info={},
    )
