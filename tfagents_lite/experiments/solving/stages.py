"""The stages of one call of `solve`, which spend from one account."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.experiments.rules.rule_tuning import tune_rule
from tfagents_lite.experiments.running.cells import loaded
from tfagents_lite.experiments.running.executors import Executor, free_on_ray
from tfagents_lite.experiments.running.spending import Account, Budget, Overspent, enforced
from tfagents_lite.experiments.solving import candidates, probing, recipe
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.finalists import Finalist, PolicyKind, is_preferred
from tfagents_lite.experiments.solving.judging import Judge
from tfagents_lite.experiments.solving.probing import PATIENCE
from tfagents_lite.experiments.solving.racing import Race
from tfagents_lite.experiments.solving.referee import Referee, Scoring
from tfagents_lite.experiments.solving.reporting import advice
from tfagents_lite.experiments.solving.reporting.solution import Solution
from tfagents_lite.experiments.solving.roster import Roster
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.players import is_agent, is_planner
from tfagents_lite.system import limits, seeding
from tfagents_lite.training.trials import OVER_LIMITS, UNPROVEN

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent
    from tfagents_lite.experiments.rules.rule_space import RuleSpace

TUNING_STEPS, TUNING_TIME = 0.25, 0.08  # shares of the budget, for the rule's parameters
FEWEST_TUNING_EPISODES = 50
FEWEST_RULE_CALLS = 10_000  # that must fit in the time, as saving and loading each take hundreds
CLOSING_SECONDS = 4.0  # for ending processes and loading the winner


class Stages:
    """Making it looks at the task."""

    def __init__(
        self,
        stated: Task,
        tunable: RuleSpace | None,
        cases: Sequence[Mapping[str, Any]],
        folder: Path | None,
        account: Account,
        is_loud: bool,
    ) -> None:
        self._stated, self._tunable, self._account = stated, tunable, account
        self._is_loud, self._is_counted = is_loud, account.budget.steps < math.inf
        self._task = task = self._metered(stated)
        self._roster = Roster(stated, task, folder, account)
        self._found = found = probing.probe(task, account)
        # A second call gets other episodes, so that it is not the first one's luck again.
        seed = seeding.derive(task.seed, 2, sum(own.steps for own in self._roster.candidates))
        self._referee = referee = Referee(task, found, cases, seed, account.budget)
        varied = {name: [*map(self._metered, x)] for name, x in stated.varied().items()}
        closing = Budget(0, min(CLOSING_SECONDS, account.budget.seconds / 4))
        has_play_off = bool(tunable or referee.thinking(0))
        self._judge = Judge(task, referee, account, varied, has_play_off, self._show)
        spendable = Account(account.left - closing - self._judge.reserve)
        self._race = Race(self._roster, found, referee, spendable, self._show)
        self._notes, self._tuned = [*found.findings], list[Finalist]()

    def tune_the_rule(self) -> None:
        """A folder's agents have built on the parameters that it keeps, so those stay."""
        if not (tunable := self._tunable):
            return
        space, kept = repr(tunable.given), self._roster.tuned
        parameters = kept["parameters"] if kept.get("space") == space else self._search(tunable)
        if repr(parameters) != repr(tunable.untuned):
            rule, code = tunable.policy(parameters), recipe.rule(tunable, parameters)
            candidate = Candidate("the tuned rule", settings=parameters)
            self._tuned = [Finalist(candidate, PolicyKind.TUNED_RULE, rule, code)]
            self._roster.build_on(rule, {"space": space, "parameters": parameters})

    def race(self, processes: int | None, backend: str) -> None:
        roster, race, on_ray = self._roster, self._race, backend == "ray"
        if on_ray:  # a candidate that waits for a CPU loses its leg
            processes = processes or max(free_on_ray(), 1)
        # Time is spent on every core anyway, but steps are better spent one leg at a time.
        cores = 1 if processes == 0 or self._is_counted else processes or limits.cores()
        left, length = race.available(), self._referee.length(0)
        steps = max(left.affords(self._referee.training_pace), 100)
        ahead = candidates.Prospects(steps, self._account.budget.seconds, left.steps, cores, length)
        if self._account.budget.steps < candidates.FEW_STEPS and not on_ray:
            processes = 0
        if not roster.candidates:
            has_rule = self._can_build(is_here=processes == 0)
            roster.enter(candidates.candidates(self._task, self._found, ahead, has_rule))
        room = ahead.room(roster.candidates)
        processes = 0 if room == 1 and not on_ray else processes
        try:
            with Executor(processes, backend, [*roster.cells.values()]) as executor:
                race.run(executor, cores, room)
        except KeyboardInterrupt:
            if not race.trained():
                raise
            self._judge.is_stopped = True
            self._notes.append("It was stopped before its budget was spent.")
        if not race.trained():
            problem = "No agent could start within the budget. Allow more."
            raise race.errors[-1] if race.errors else SettingError(problem)
        self._notes += race.notes

    def conclude(self, budget: Mapping[str, Any]) -> Solution:
        trained, judge = self._race.trained(), self._judge
        plain = next((own for own in trained if not own.on_baseline), None)
        best, length = trained[0], trained[0].length
        scored = self._load(best, self._task)
        agent = self._load(best, self._stated) if self._is_counted else scored
        agent = agent or loaded(self._saved(best), **self._roster.rule_of(best))
        standalone = agent if plain is best else self._load(plain, self._stated) if plain else None
        entrants = [self._finalist(best, scored or agent), *self._tuned, *self._baseline()]
        winner, scoring = entrants[0], Scoring(self._referee.rehearsed, "no agent could be played")
        if scored:
            winner = judge.challenger(entrants, length, self._found.is_contest)
            policies = {"policy": winner.policy}
            if standalone and winner.kind is not PolicyKind.AGENT and not self._is_counted:
                policies["standalone"] = standalone
            scoring = judge.final(policies, length, grace=CLOSING_SECONDS / 4)
        challenger = winner
        winner = self._unless_behind(challenger, entrants, scoring)
        judge.is_stopped |= not scored
        variations, seconds = judge.varied(winner), judge.decision_seconds(winner)
        # The final score has the last word on limits.
        outdated = (OVER_LIMITS, UNPROVEN) if "policy" in scoring.scores else ()
        from_training = [text for text in best.warnings if not text.startswith(outdated)]
        notes = [*self._notes, *from_training, *judge.notes, *scoring.notes]
        untrained = [own.candidate for own in entrants[1:]]
        return Solution(
            policy=agent.policy() if winner is entrants[0] else winner.policy,
            agent=agent,
            standalone=standalone,
            name=self._found.name,
            winner=winner.candidate,
            candidates=[*filter(self._roster.has_agent, self._roster.candidates), *untrained],
            scores=scoring.scores,
            doubt=scoring.doubt,
            variations=variations,
            decision_seconds=seconds,
            warnings=[*dict.fromkeys(notes)],
            budget=budget,
            seconds=self._account.spent.seconds,
            steps=int(self._account.spent.steps) if self._is_counted else None,
            _task=self._stated,
            _winner=winner,
            _challenger=challenger,
            _ideas=advice.ideas(self._stated, self._found, best, entrants, bool(self._tunable)),
        )

    def _unless_behind(
        self, challenger: Finalist, entrants: list[Finalist], scoring: Scoring
    ) -> Finalist:
        """A baseline that has a score stays, unless the challenger's is ahead of that."""
        scores = scoring.scores
        baseline = next((own for own in entrants if own.kind is PolicyKind.BASELINE), None)
        own, rule = scores.get("policy"), scores.get("baseline")
        if not (baseline and rule) or (own and own.seeds == rule.seeds and is_preferred(own, rule)):
            return challenger
        scores |= {"challenger": own, "policy": rule} if own else {"policy": rule}
        return baseline

    def _metered(self, task: Task) -> Task:
        return task.metered() if self._is_counted else task

    def _search(self, tunable: RuleSpace) -> dict[str, Any]:
        task, whole, pace = self._task, self._account.budget, self._referee.pace("baseline")
        share = Budget(TUNING_STEPS * whole.steps, TUNING_TIME * whole.seconds)
        if not pace or share.affords(pace * self._referee.length(0)) < FEWEST_TUNING_EPISODES:
            self._notes.append("The budget holds too few episodes to tune the rule's parameters.")
            return tunable.untuned
        with warnings.catch_warnings(record=True) as caught:
            tuned = tune_rule(
                tunable.rule,
                task.env,
                space=tunable.given,
                steps=int(share.steps) if self._is_counted else None,
                minutes=share.seconds / 60 if share.seconds < math.inf else None,
                seed=seeding.derive(task.seed, 3) % 2**31,
                opponent=task.baseline if self._found.is_contest else None,
                **task.only("env_kwargs", "wrappers", "limits"),
            )
        if tuned.is_stopped:
            raise KeyboardInterrupt
        self._notes += [f"Tuning the rule: {warning.message}" for warning in caught]
        self._show(f"the tuned rule: {tuned.parameters}")
        return tuned.parameters

    def _can_build(self, is_here: bool) -> bool:
        """Whether an agent can build on the baseline, in this process or else in another."""
        rule = self._task.baseline
        if rule is None or is_planner(rule) or (isinstance(rule, str) and rule == "random"):
            return False
        if self._found.is_contest and self._referee.thinking(0):
            return False  # the tree search would have to ask the rule at every node
        own, usual = self._referee.pace("baseline"), self._referee.training_pace
        if not own or self._account.budget.seconds < FEWEST_RULE_CALLS * (own - usual).seconds:
            self._notes.append("No candidate built on the baseline, as it is too slow for that.")
            return False
        with contextlib.suppress(Exception):
            return is_here or bool(cloudpickle.dumps(rule))
        kind = "an agent" if is_agent(rule) else "it"
        self._notes.append(
            f"No candidate built on the baseline, as {kind} cannot be sent to another process. "
            "Pass the path of an export, or processes=0."
        )
        return False

    def _finalist(self, own: Candidate, agent: Agent) -> Finalist:
        task = dataclasses.replace(self._stated, seed=self._roster.seed)
        kind = PolicyKind.AGENT_ON_RULE if own.on_baseline else PolicyKind.AGENT
        rule = [*self._tuned, *self._baseline()][0] if own.on_baseline else None
        return Finalist(own, kind, agent, recipe.agent(task, own, rule))

    def _baseline(self) -> list[Finalist]:
        if (rule := self._stated.baseline) is None:
            return []
        tunable = self._tunable
        code = recipe.rule(tunable, {}) if tunable else recipe.baseline(rule)
        return [Finalist(Candidate("the baseline"), PolicyKind.BASELINE, rule, code)]

    def _saved(self, own: Candidate) -> bytes:
        saved = self._roster.saved(own)
        assert saved
        return saved

    def _load(self, own: Candidate, task: Task) -> Agent | None:
        """Closed, as a simulator may allow one instance. None if it fails twice."""
        saved, settings = self._saved(own), {**task.settings, **self._roster.rule_of(own)}
        for patience in (PATIENCE / 2, PATIENCE / 4):
            try:
                most = Budget(seconds=max(self._account.left.seconds, patience))
                with enforced(most), loaded(saved, task.env, **settings) as agent:
                    return agent
            except (Exception, Overspent, KeyboardInterrupt) as error:
                problem = f"{type(error).__name__}: {first_line(error)}"
        self._notes.append(f"The agent has no environment, since opening one raised {problem}")
        return None

    def _show(self, text: str) -> None:
        if self._is_loud:
            print(f"[{self._account.spent.seconds:4.0f} s] {text}", file=sys.stderr, flush=True)
