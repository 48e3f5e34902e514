"""`tune`: search an agent's settings, then rerun the best few on fresh seeds."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from tfagents_lite.errors import SettingError, TrainingWarning, import_extra
from tfagents_lite.experiments import store
from tfagents_lite.experiments.cells import Cell, agent_class, make_cells
from tfagents_lite.experiments.comparing import Runs
from tfagents_lite.experiments.executors import Executor
from tfagents_lite.experiments.pruning import run_candidate
from tfagents_lite.experiments.tuned import Score, Tuning
from tfagents_lite.reporting.progress import significant
from tfagents_lite.settings import checks
from tfagents_lite.system import files

if TYPE_CHECKING:
    from tfagents_lite.experiments.search import Candidate, Search

DEFAULT_TRIALS, FINALISTS = 40, 3


def tune(
    agent: Any,
    env: Any,
    *,
    steps: int = 100_000,
    trials: int | None = None,
    space: Any = None,
    seeds: int = 5,
    seed: int = 0,
    episodes: int = 20,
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
        env: an id or a factory; or a list or dict of them, to find one setting for all.
        steps: each run's budget.
        trials: how many in all, the defaults first; None is 40, or as many as `timeout` allows.
        space: a dict from a setting to a range `(low, high)`, a list of choices or an Optuna
            distribution; or a function from a trial to settings. None takes the declared ranges.
        seeds: how many fresh seeds the best three trials and the defaults are rerun on.
        seed: fixes the search.
        episodes: evaluation episodes behind each score.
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
    from tfagents_lite.experiments.search import Search
    from tfagents_lite.experiments.search_space import Space

    count, began = checks.integer(), time.monotonic()
    steps, episodes = (
        checks.checked("steps", steps, count),
        checks.checked("episodes", episodes, count),
    )
    seeds = checks.checked("seeds", seeds, count)
    seed = checks.checked("seed", seed, checks.integer(0))
    timeout = checks.checked("timeout", timeout, checks.optional(checks.number(above=True)))
    trials = checks.checked("trials", trials, checks.optional(count))
    prune = checks.checked("prune", prune, checks.flag)
    cls, executor = agent_class(agent), Executor(processes, backend)
    cells = make_cells({"defaults": cls}, env, fixed, steps, episodes, False, explore=explore)
    chosen = Space(cls, space, fixed)
    search, first_seed = Search(chosen, len(cells), seed), (seed + 1) * 1_000_000
    folder = None if directory is None else files.local_path(directory)
    conditions = store.Conditions(
        cells[0], env=[c.env for c in cells], space=chosen.given, seed=seed
    )
    for path in folder.glob("trial-*.json") if folder else ():
        stored = conditions.read(path, "number", "params", "outcome")
        search.add(stored["number"], stored["params"]).outcome = stored["outcome"]
    if folder:
        files.require_writable(folder / "trial-0.json")
    for cell in cells:
        cell.rehearse()

    def seconds_left() -> float:
        return began + (timeout or math.inf) - time.monotonic()

    def jobs(numbers: Iterator[int]) -> Iterator[tuple[Candidate, Any]]:
        for number in itertools.filterfalse(search.candidates.__contains__, numbers):
            runs = [c.outcome["seconds"] for c in search.ranked() if c.outcome] or [0]
            reruns = np.median(runs) * (1 + seeds * (FINALISTS + 1) / executor.size)
            if number and timeout and seconds_left() < min(reruns, timeout / 2):
                return
            bars = search.bars() if prune and number else [{}] * len(cells)
            candidate = search.add(number)
            arguments = _cells_of(candidate, cells), first_seed - 1 - number, bars
            job = functools.partial(run_candidate, *arguments)
            yield candidate, executor.pack(job, f"Trial {number}")

    trials = trials or (None if timeout else DEFAULT_TRIALS)
    bar = functools.partial(tqdm, disable=not verbose, smoothing=0)
    with executor:
        with bar(desc="Trials", total=trials, initial=len(search.candidates)) as progress:
            for done, outcome in executor.run(jobs(itertools.islice(itertools.count(), trials))):
                if not done.number and outcome["state"].startswith("refused"):
                    raise SettingError(f"The defaults were {outcome['state']}")
                done.outcome = outcome
                if folder:
                    kept = {"number": done.number, "params": done.stored_params()}
                    conditions.write(folder / f"trial-{done.number}.json", **kept, outcome=outcome)
                for best in search.ranked()[:1]:
                    scores = " ".join(map(significant, (best.outcome or {})["scores"]))
                    progress.set_postfix_str(f"best {scores}", refresh=False)
                progress.update()
        _warn_of_refusals(search)
        distinct = {repr(search.candidates[0].settings): search.candidates[0]}
        for candidate in search.ranked():
            distinct.setdefault(repr(candidate.settings), candidate)
        rows = [_cells_of(candidate, cells) for candidate in distinct.values()][: 1 + FINALISTS]
        runs = Runs(list(itertools.chain(*rows)), folder and folder / "finals")
        wanted = range(first_seed, first_seed + seeds)
        # An interval needs two seeds, whatever the time.
        in_time = itertools.takewhile(lambda s: s < first_seed + 2 or seconds_left() > 0, wanted)
        reruns = (job for fresh in in_time for job in runs.missing([fresh]))
        for _ in bar(runs.make(reruns, executor), "Reruns", len(runs.missing(wanted))):
            pass
    finals = runs.comparison([s for s in wanted if not runs.missing([s])], {})
    per_task = [[finals[cell.label, cell.env_name].scores for cell in row] for row in rows]
    results = [Score.of(search.combined(np.transpose(scores))) for scores in per_task]
    winner = int(np.argmax(results))
    return Tuning(rows[winner][0].settings, results[winner], results[0], finals, search.study())


def _cells_of(candidate: Candidate, defaults: Sequence[Cell]) -> list[Cell]:
    label = f"trial {candidate.number}" if candidate.number else "defaults"
    settings = {**defaults[0].settings, **candidate.settings}
    return [dataclasses.replace(c, label=label, settings=settings, paired=True) for c in defaults]


def _warn_of_refusals(search: Search) -> None:
    states = [c.outcome["state"] for c in search.candidates.values() if c.outcome]
    if refused := [state for state in states if state.startswith("refused")]:
        text = f"{len(refused)} of {len(states)} trials were {refused[0]}"
        warnings.warn(text, TrainingWarning, stacklevel=3)
