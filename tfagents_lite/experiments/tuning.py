"""`tune`: search an agent's settings, then rerun the best few on fresh seeds."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from tfagents_lite.errors import SettingError, TrainingWarning, import_extra
from tfagents_lite.evidence import significant
from tfagents_lite.experiments.report import Comparison
from tfagents_lite.experiments.running import migrations, store
from tfagents_lite.experiments.running.cells import Cell, agent_class, make_cells
from tfagents_lite.experiments.running.executors import Executor, Job
from tfagents_lite.experiments.running.identity import Sample, fingerprint
from tfagents_lite.experiments.tuned import Score, Tuning
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import resolve

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent

DEFAULT_TRIALS, FINALISTS = 40, 3


def tune(
    agent: type[Agent] | str,
    env: Any,
    *,
    steps: int = 100_000,
    trials: int | None = None,
    space: Any = None,
    seeds: int = 5,
    seed: int = 0,
    episodes: int | None = None,
    cases: Any = None,
    explore: bool = False,
    prune: bool = True,
    timeout: float | None = None,
    directory: str | os.PathLike[str] | None = None,
    processes: int | None = None,
    backend: str = "process",
    verbose: bool = True,
    **fixed: Any,
) -> Tuning:
    """Search for settings with Optuna, and choose among the best few on fresh seeds.

    Args:
        agent: a class or its name.
        env: an id, a factory or an instance; or a list or dict of them, for one setting for all.
        steps: each run's budget.
        trials: how many in all, the defaults first; None is 40, or as many as `timeout` allows.
        space: a dict from a setting to a range `(low, high)`, a list of choices or an Optuna
            distribution; or a function from a trial to settings. None takes the declared ranges.
        seeds: how many fresh seeds the best three trials and the defaults are rerun on.
        seed: fixes the search.
        episodes: evaluation episodes behind each score: 20, or 200 under limits, or the cases.
        cases: a dict of `reset`'s options for each of those episodes, as in `tfl.evaluate`.
        explore: score the exploring policy and not the greedy one.
        prune: stop trials whose training returns fall behind.
        timeout: seconds for this call, reruns included. Runs under way finish.
        directory: keeps each finished run, so that a second call goes on from there.
        processes: runs at a time; None is one per core, and 0 runs them in this process.
        backend: "process", or "ray" for the cluster that `ray.init` joined.
        verbose: show progress bars.
        fixed: settings that every trial has, and that are not searched.
    """
    import_extra("optuna", "tune")
    from tfagents_lite.experiments.search import TrialBook, run_trial
    from tfagents_lite.experiments.search_space import Space

    count, began = checks.integer(), time.monotonic()
    steps = checks.checked("steps", steps, count)
    seeds = checks.checked("seeds", seeds, count)
    seed = checks.checked("seed", seed, checks.integer(0))
    timeout = checks.checked("timeout", timeout, checks.optional(checks.number(above=True)))
    trials = checks.checked("trials", trials, checks.optional(count))
    prune = checks.checked("prune", prune, checks.flag)
    cls, trials = agent_class(agent), trials or (None if timeout else DEFAULT_TRIALS)
    cells = make_cells(
        {"defaults": cls}, env, fixed, steps, episodes, False, explore=explore, cases=cases
    )
    resolve(cls, fixed)
    chosen, executor = Space(cls, space, fixed), Executor(processes, backend, cells)
    more = {"env": [cell.env for cell in cells], "space": chosen.given, "seed": seed}
    conditions, first_seed = store.conditions(cells[0], **more), (seed + 1) * 1_000_000
    bar = functools.partial(tqdm, disable=not verbose, smoothing=0)

    def seconds_left() -> float:
        return began + (timeout or math.inf) - time.monotonic()

    def jobs() -> Iterator[Job]:
        numbers = itertools.islice(itertools.count(), trials)
        for number in itertools.filterfalse(search.trials.__contains__, numbers):
            runs = [outcome["seconds"] for outcome in search.ranked()] or [0]
            reruns = np.median(runs) * (1 + seeds * (FINALISTS + 1) / executor.size)
            if number and timeout and seconds_left() < min(reruns, timeout / 2):
                return
            search.draw(number)
            row = _row(number, search.settings(number), cells)
            judges: Any = search.judges() if prune and number else [None] * len(cells)
            work = functools.partial(run_trial, row, first_seed - 1 - number, judges)
            yield Job(number, work, row)

    with store.claimed(directory) as folder, executor:
        for cell in cells:
            cell.rehearse(build=False)  # trial 0 does that
        search = TrialBook(chosen, len(cells), seed, folder)
        if folder:
            older = migrations.trials(folder)
            stored = [*older, *(trial.user_attrs for trial in search.trials.values())]
            earlier = (outcome["conditions"] for outcome in stored)
            store.require_conditions(folder, earlier, conditions, store.defaults(cells[0]))
            has_results = bool(stored) or any(folder.glob("finals/*/*/seed-*.json"))
            now = fingerprint(cells, Sample(), space=chosen.given)
            store.require_identity(folder, has_results, now)
            for outcome in older:
                search.adopt(outcome, migrations.replaying(outcome["params"]))
        with bar(desc="Trials", total=trials, initial=len(search.trials)) as progress:
            for number, outcome in executor.run(jobs()):
                if not number and outcome["state"].startswith("refused"):
                    raise SettingError(f"The defaults were {outcome['state']}")
                search.finish(number, {**outcome, "conditions": conditions})
                for best in search.ranked()[:1]:
                    text = " ".join(map(significant, best["scores"]))
                    text += ", over its limits" * bool(best.get("excess"))
                    progress.set_postfix_str(f"best {text}", refresh=False)
                progress.update()
        states = [trial.user_attrs["state"] for trial in search.trials.values()]
        if refused := [state for state in states if state.startswith("refused")]:
            text = f"{len(refused)} of {len(states)} trials were {refused[0]}"
            warnings.warn(text, TrainingWarning, stacklevel=2)
        distinct: dict[str, list[Cell]] = {}
        for number in (0, *(outcome["number"] for outcome in search.ranked())):
            settings = search.settings(number)
            distinct.setdefault(repr(settings), _row(number, settings, cells))
        rows = list(distinct.values())[: 1 + FINALISTS]
        kept = store.Store(folder and folder / "finals", list(itertools.chain(*rows)))
        kept.require_same_settings()
        wanted = range(first_seed, first_seed + seeds)
        # An interval needs two seeds, whatever the time.
        in_time = itertools.takewhile(lambda s: s < first_seed + 2 or seconds_left() > 0, wanted)
        reruns = (Job.of(run) for fresh in in_time for run in kept.missing([fresh]))
        for run, result in bar(executor.run(reruns), "Reruns", len(kept.missing(wanted))):
            kept.keep(run.cell, result)
    finals = Comparison(kept.results, [s for s in wanted if not kept.missing([s])], {})
    per_task = [[finals[cell.label, cell.env_name] for cell in row] for row in rows]
    scores = (np.transpose([task.scores for task in tasks]) for tasks in per_task)
    results = [Score.of(search.combined(one, search.scale())) for one in scores]
    excess = [sum(task.excess.mean() for task in tasks) for tasks in per_task]
    winner = min(range(len(rows)), key=lambda row: (excess[row], -results[row]))
    best, is_over = rows[winner][0].settings, bool(excess[winner])
    keeps_limits = all(task.keeps_limits for task in per_task[winner])
    found = results[winner], results[0], finals, search.study()
    return Tuning(best, *found, keeps_limits, is_over)


def _row(number: int, chosen: Mapping[str, Any], defaults: Sequence[Cell]) -> list[Cell]:
    label, settings = (
        f"trial {number}" if number else "defaults",
        {**defaults[0].settings, **chosen},
    )
    return [dataclasses.replace(c, label=label, settings=settings, paired=True) for c in defaults]
