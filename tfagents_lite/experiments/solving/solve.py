"""From an environment to a checked policy, in one call."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.experiments.running import store
from tfagents_lite.experiments.running.cells import TASK_SETTINGS, agent_class, loaded
from tfagents_lite.experiments.running.executors import Executor, free_on_ray
from tfagents_lite.experiments.running.spending import Account, Budget, Overspent, enforced
from tfagents_lite.experiments.solving import candidates, probing
from tfagents_lite.experiments.solving.probing import PATIENCE
from tfagents_lite.experiments.solving.racing import Race
from tfagents_lite.experiments.solving.referee import Referee, Scoring
from tfagents_lite.experiments.solving.roster import Roster
from tfagents_lite.experiments.solving.solution import Solution
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.collecting import collect
from tfagents_lite.policies.episodes import check_cases
from tfagents_lite.policies.players import playable
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.system import limits, seeding
from tfagents_lite.training.reporting.progress import verbosity
from tfagents_lite.training.trials import OVER_LIMITS, UNPROVEN

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent

FEWEST_STEPS = 500
SHOWING_SHARE = 0.05  # of the time, for recording the baseline
CLOSING_SECONDS = 4.0  # for ending processes and loading the winner


def solve(
    env: Any,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    baseline: Any = None,
    cases: Any = None,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    processes: int | None = None,
    backend: str = "process",
    verbose: str | int = "auto",
    **settings: Any,
) -> Solution:
    """Choose a few agents for a task, race them, and score the winner on fresh episodes.

    Args:
        env: as for an agent.
        minutes: how long it may take in all.
        steps: the most calls of the environment's step, probes and scoring included.
        baseline: a policy to beat, as `evaluate` takes it. One candidate starts by imitating it.
        cases: a dict of `reset`'s options for each episode of the final score.
        seed: fixes the candidates' weights, and all episodes.
        directory: keeps the candidates as they train; a second call goes on with them.
        processes: candidates that train at once; by default one a core, and 0 trains them here.
        backend: "process", or "ray" for the cluster that `ray.init` joined.
        settings: those of an agent that describe the task: `env_kwargs`, `wrappers`, `info_keys`,
            `limits`, `items` and `n_envs`.
    """
    minutes = checks.checked("minutes", minutes, checks.optional(checks.number(above=True)))
    steps = checks.checked("steps", steps, checks.optional(checks.integer(FEWEST_STEPS)))
    account = Account(Budget(steps or math.inf, 60 * (minutes or math.inf)))
    processes = checks.checked("processes", processes, checks.optional(checks.integer(0)))
    cases = checks.checked("cases", cases, check_cases)
    is_loud = checks.checked("verbose", verbose, verbosity) != 0
    if not (minutes or steps):
        raise SettingError("solve needs a budget: minutes, steps or both.")
    for name in settings.keys() - {*TASK_SETTINGS}:
        raise SettingError(
            f"solve takes no {name!r}. It takes {', '.join(TASK_SETTINGS)}, and chooses the rest; "
            "for control, build an agent such as tfl.PPO."
        )
    if baseline is not None:
        playable(baseline, role="baseline")
    resolve(agent_class("PPO"), settings)
    stated = Task(env, settings, baseline, checks.checked("seed", seed, checks.integer(0)))
    with store.claimed(directory) as folder:
        call = _Call(stated, cases, folder, account, is_loud)
        winner = call.race(processes, backend)
        agent, scoring = call.score(winner)
    # The final score has the last word on limits.
    outdated = (OVER_LIMITS, UNPROVEN) if "policy" in scoring.scores else ()
    from_training = [text for text in winner.warnings if not text.startswith(outdated)]
    notes = [*dict.fromkeys([*call.notes, *from_training, *scoring.notes])]
    return Solution(
        agent,
        dataclasses.replace(stated, seed=call.roster.seed),
        call.found.name,
        winner,
        call.roster.candidates,
        scoring.scores,
        scoring.doubt,
        notes,
        {"minutes": minutes, "steps": steps},
        account.spent.seconds,
        int(account.spent.steps) if steps else None,
    )


class _Call:
    """The stages of one call, which spend from one account. Making it looks at the task."""

    def __init__(
        self,
        stated: Task,
        cases: Sequence[Mapping[str, Any]],
        folder: Path | None,
        account: Account,
        is_loud: bool,
    ) -> None:
        self._stated, self._account, self._is_loud = stated, account, is_loud
        self._task = task = stated.metered() if account.budget.steps < math.inf else stated
        self.roster = Roster(stated, task, folder, account)
        self.found = probing.probe(task, account)
        # A second call gets other episodes, so that it is not the first one's luck again.
        seed = seeding.derive(task.seed, 2, sum(own.steps for own in self.roster.candidates))
        self._referee = Referee(task, self.found, cases, seed, account.budget)
        closing = Budget(0, min(CLOSING_SECONDS, account.budget.seconds / 4))
        spendable = Account(account.left - closing)
        self._race = Race(self.roster, self.found, self._referee, spendable, self._show)
        self.notes, self._is_stopped = [*self.found.findings], False

    def race(self, processes: int | None, backend: str) -> candidates.Candidate:
        roster, race, on_ray = self.roster, self._race, backend == "ray"
        if on_ray:  # a candidate that waits for a CPU loses its round
            processes = processes or max(free_on_ray(), 1)
        is_counted = self._account.budget.steps < math.inf
        if not roster.candidates:
            cores = 1 if processes == 0 else processes or limits.cores()
            ahead = self._prospects(cores, 1 if is_counted else cores)
            roster.enter(candidates.candidates(self._task, self.found, ahead))
        self._demonstrate()
        is_short = len(race.live()) == 1 or self._account.budget.steps < candidates.DEAR
        processes = 0 if is_short and not on_ray else processes
        try:
            with Executor(processes, backend, [*roster.cells.values()]) as executor:
                # Time is spent on every core anyway, but steps are better spent on one.
                race.run(executor, 1 if is_counted else executor.size)
        except KeyboardInterrupt:
            if not race.leader():
                raise
            self._is_stopped = True
            self.notes.append("It was stopped before its budget was spent.")
        if not (winner := race.leader()):
            advice = "No agent could start within the budget. Allow more."
            raise race.errors[-1] if race.errors else SettingError(advice)
        self.notes += race.notes
        return winner

    def score(self, winner: candidates.Candidate) -> tuple[Agent, Scoring]:
        """The winner on the task as it was stated, and its final score."""
        saved, referee = self.roster.saved(winner), self._referee
        assert saved
        if (scored := self._load(saved, self._task)) is None:
            return loaded(saved), Scoring(referee.rehearsed, "the winner could not be played")
        budget = self._account.left - Budget(0, CLOSING_SECONDS / 2)
        if self._is_stopped:
            budget = budget.within(referee.reserve(winner.length))
        scoring = referee.score(scored, winner.length, budget, grace=CLOSING_SECONDS / 4)
        agent = scored if self._task is self._stated else self._load(saved, self._stated)
        return agent or loaded(saved), scoring

    def _prospects(self, cores: int, finalists: int) -> candidates.Prospects:
        referee, left = self._referee, self._race.available()
        shown, time = referee.pace("baseline"), self._account.budget.seconds
        return candidates.Prospects(
            steps=max(left.affords(referee.agent_pace), 100),
            core_seconds=cores * time,
            counted_steps=left.steps,
            finalists=finalists,
            length=referee.length(0),
            shown=SHOWING_SHARE * time / shown.seconds if shown and shown.seconds else 0,
        )

    def _demonstrate(self) -> None:
        """Record the baseline for a clone that has yet to start. Without that, it drops out."""
        task, roster = self._task, self.roster
        for own in self._race.live():
            if own.warm_steps and not roster.has_agent(own):
                most = self._account.budget * (2 * SHOWING_SHARE)
                try:
                    with probing.quietly(), enforced(Budget(4 * most.steps, max(most.seconds, 1))):
                        self._race.demonstrations = collect(
                            task.baseline,
                            task.env,
                            own.warm_steps,
                            clip_actions=True,
                            **task.making,
                        )
                except (Exception, Overspent) as error:
                    own.is_out = True
                    why = first_line(error) if isinstance(error, Exception) else "it took too long"
                    self.notes.append(f"The baseline could not be recorded for a clone: {why}")

    def _load(self, saved: bytes, task: Task) -> Agent | None:
        """Closed, as a simulator may allow one instance. None if it fails twice."""
        for patience in (PATIENCE / 2, PATIENCE / 4):
            try:
                most = Budget(seconds=max(self._account.left.seconds, patience))
                with enforced(most), loaded(saved, task.env, **task.settings) as agent:
                    return agent
            except (Exception, Overspent, KeyboardInterrupt) as error:
                problem = f"{type(error).__name__}: {first_line(error)}"
        self.notes.append(f"The agent has no environment, since opening one raised {problem}")
        return None

    def _show(self, text: str) -> None:
        if self._is_loud:
            print(f"[{self._account.spent.seconds:4.0f} s] {text}", file=sys.stderr, flush=True)
