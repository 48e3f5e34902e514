"""From an environment to a checked policy, in one call."""

from __future__ import annotations

import math
import os
import sys
import time
from typing import Any

from tfagents_lite.envs.maker import check_cases
from tfagents_lite.errors import SettingError
from tfagents_lite.evaluation.env_check import check_env
from tfagents_lite.evaluation.evaluating import evaluate, player_maker
from tfagents_lite.experiments import store
from tfagents_lite.experiments.cells import agent_class
from tfagents_lite.experiments.executors import Executor
from tfagents_lite.experiments.solving import probing, racing
from tfagents_lite.experiments.solving.solution import Solution
from tfagents_lite.experiments.solving.task import Meter, Task
from tfagents_lite.experiments.trial import noted_warnings
from tfagents_lite.reporting.progress import verbosity
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.system import limits

TASK_SETTINGS = ("env_kwargs", "wrappers", "info_keys", "limits", "items", "n_envs")
# Shares of the budget: for checking and for probing, and for each policy's final score.
PROBE_SHARE, FINAL_SHARE = 0.02, 0.04
FEWEST_STEPS, MOST_EPISODES = 500, 2000
SECONDS_EACH, STEPS_EACH = 75, 15_000  # that make another candidate worth its start
CLOSING_SECONDS = 3.0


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
    began = time.monotonic()
    minutes = checks.checked("minutes", minutes, checks.optional(checks.number(above=True)))
    steps = checks.checked("steps", steps, checks.optional(checks.integer(FEWEST_STEPS)))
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
        player_maker(baseline, 0, "baseline")
    resolve(agent_class("PPO"), settings)
    stated = Task(env, settings, baseline, checks.checked("seed", seed, checks.integer(0)))
    task, seconds, most = (
        stated.metered() if steps else stated,
        60 * (minutes or math.inf),
        steps or math.inf,
    )

    def show(text: str) -> None:
        if is_loud:
            print(f"[{time.monotonic() - began:4.0f} s] {text}", file=sys.stderr, flush=True)

    with store.claimed(directory) as folder, noted_warnings() as notes:
        start = Meter.used
        found = _look(task, seconds, most)
        final = _final_episodes(task, found, cases, seconds, most)
        policies = {"random": "random"} | ({} if baseline is None else {"baseline": baseline})
        scores = {}
        for name, policy in policies.items():
            scores[name] = _within(most - (Meter.used - start), evaluate, policy, task.env, **final)
            show(f"{name}: {scores[name].mean:.4g}")
        count = len(cases) or final["episodes"]
        reserve = count * final["max_steps"]
        left, here = most - (Meter.used - start) - reserve, Meter.used - start
        step_seconds = found.step_seconds + racing.OVERHEAD
        closing = min(CLOSING_SECONDS + count * found.longest * step_seconds, seconds / 4)
        cores = 1 if processes == 0 else processes or limits.cores()
        room = max(int(min(cores * seconds / SECONDS_EACH, left / STEPS_EACH, 99)), 1)
        entrants = probing.candidates(task, found, min(left, seconds / step_seconds), room)
        race = racing.Race(task, found, entrants, folder)
        processes = 0 if len(race.ranked()) == 1 and backend == "process" else processes
        try:
            with Executor(processes, backend, [*race.cells.values()]) as executor:
                race.run(executor, began + seconds - closing, left, show)
        except KeyboardInterrupt:
            if not race.saved:
                raise
            notes.append("It was stopped before its budget was spent.")
        winner = next(own for own in race.ranked() if own.label in race.saved)
        with task.load(race.saved[winner.label]) as agent:
            start = Meter.used
            episodes = {name: x for name, x in final.items() if name not in task.making}
            scores["policy"] = _within(most - here - race.used, agent.evaluate, **episodes)
        used = here + race.used + Meter.used - start if steps else None
        agent = stated.load(race.saved[winner.label]) if steps else agent
    notes = [*dict.fromkeys([*notes, *winner.warnings])]
    budget = {"minutes": minutes, "steps": steps}
    spent = time.monotonic() - began, used
    return Solution(
        agent, stated, found.name, winner, race.candidates, scores, notes, budget, *spent
    )


def _look(task: Task, seconds: float, most: float) -> probing.Probe:
    """A first few steps show what more would cost."""
    found = _within(most / 10, probing.probe, task, 10)
    count = int(
        max(min(PROBE_SHARE * most, PROBE_SHARE * seconds / (found.step_seconds + 1e-6), 2000), 10)
    )
    with Meter.allowing(count):  # it plays its episodes three times or more
        check_env(task.env, steps=count // 30 * 10 or 3, **task.making)
    return _within(most / 4, probing.probe, task, count)


def _final_episodes(
    task: Task, found: probing.Probe, cases: Any, seconds: float, most: float
) -> dict[str, Any]:
    """The arguments of `evaluate` for every final score. Their seed takes no part in the race."""
    room = FINAL_SHARE * min(most, seconds / (found.step_seconds + racing.OVERHEAD))
    count = len(cases) or int(min(max(room / found.longest, 3), MOST_EPISODES))
    if count * found.longest > most / 4:
        raise SettingError(
            f"Scoring a policy on {count} episodes of up to {found.longest:,} steps is over a "
            f"quarter of steps={most:,}. Allow more steps, or shorten the episodes."
        )
    longest = int(max(found.longest, room / count)) if most < math.inf else 4 * found.longest
    chosen = {"cases": cases} if cases else {"episodes": count}
    return {**chosen, "max_steps": longest, "seed": task.seed + 2, **task.scoring}


def _within(steps: float, function: Any, *arguments: Any, **keywords: Any) -> Any:
    with Meter.allowing(steps):
        return function(*arguments, **keywords)
    raise SettingError("steps are too few for wrappers that take several at a time. Allow more.")
