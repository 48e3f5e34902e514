"""`compare`: train every agent on every environment with every seed."""

from __future__ import annotations

import functools
import itertools
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.cells import Cell, make_cells
from tfagents_lite.experiments.executors import Executor
from tfagents_lite.experiments.report import Comparison
from tfagents_lite.experiments.store import Store
from tfagents_lite.experiments.trial import Result, run_trial
from tfagents_lite.settings import checks
from tfagents_lite.system.files import local_path

Job = tuple[Cell, int]


def compare(
    agents: Any,
    envs: Any,
    *,
    steps: int | None = None,
    seeds: int | Iterable[int] = 5,
    presets: bool = True,
    episodes: int = 20,
    evaluate_on: Any = None,
    explore: bool = False,
    solved_at: float | Mapping[str, float] | None = None,
    directory: str | os.PathLike[str] | None = None,
    keep_agents: bool = False,
    processes: int | None = None,
    backend: str = "process",
    verbose: bool = True,
    **settings: Any,
) -> Comparison:
    """Train agents × environments × seeds, and score each run's final policy.

    Args:
        agents: a class or its name, a list of them, or a dict from a label to a class or to a
            `(class, settings)` pair. In place of a class, any policy that `tfl.evaluate` takes.
        envs: an id or a factory, a list of them, or a dict from a name to one.
        steps: each run's budget; None takes the preset's.
        seeds: a count, for seeds from 0 on, or the seeds themselves.
        presets: start from an agent's preset for an environment, where it has one.
        episodes: evaluation episodes behind each score.
        evaluate_on: another environment to score on, or a dict of them by environment.
        explore: score the exploring policy and not the greedy one.
        solved_at: the score that counts as solved, or a dict of them by environment; by default
            Gymnasium's `reward_threshold`.
        directory: keeps each finished run, so that a second call does only what is missing.
        keep_agents: save each run's agent in `directory`.
        processes: runs at a time; None is one per core, and 0 runs them in this process.
        backend: "process", or "ray" for the cluster that `ray.init` joined.
        verbose: print a line per finished run.
        settings: hyperparameters, for each agent that has them.
    """
    steps = checks.checked("steps", steps, checks.optional(checks.integer()))
    episodes = checks.checked("episodes", episodes, checks.integer())
    executor = Executor(processes, backend)
    presets = checks.checked("presets", presets, checks.flag)
    if (keep := checks.checked("keep_agents", keep_agents, checks.flag)) and directory is None:
        raise SettingError("keep_agents needs a directory to keep them in.")
    chosen = _seeds(seeds)
    cells = make_cells(agents, envs, settings, steps, episodes, presets, evaluate_on, explore, keep)
    thresholds = _thresholds(solved_at, cells)
    runs = Runs(cells, None if directory is None else local_path(directory))
    jobs, total = runs.missing(chosen), len(cells) * len(chosen)
    for cell in dict.fromkeys(cell for cell, _ in jobs):
        cell.rehearse()
        if not cell.is_fixed:
            executor.pack(functools.partial(run_trial, cell), f"{cell.label} on {cell.env_name}")
    if verbose and len(jobs) < total:
        print(f"{total - len(jobs)} of {total} runs are in {directory} already.", file=sys.stderr)
    # Fixed policies play here, since not all can be sent, and first, so that mistakes show early.
    finished = itertools.chain(
        runs.make((job for job in jobs if job[0].is_fixed), Executor(0, "process")),
        runs.make((job for job in jobs if not job[0].is_fixed), executor),
    )
    with executor:
        for count, (cell, result) in enumerate(finished, total - len(jobs) + 1):
            if verbose:
                print(
                    f"[{count}/{total}] {cell.label}{' (preset)' * cell.preset} on "
                    f"{cell.env_name}, seed {result['seed']}: {result['score']:.5g} in "
                    f"{result['seconds']:.0f} s",
                    file=sys.stderr,
                    flush=True,
                )
    return runs.comparison(chosen, thresholds)


class Runs:
    """Each cell's results by seed. A folder keeps those that took training."""

    def __init__(self, cells: Sequence[Cell], folder: Path | None) -> None:
        trained = [cell for cell in cells if not cell.is_fixed]
        self._store = folder and Store(folder, trained)
        self._results: dict[Cell, dict[int, Result]] = {cell: {} for cell in cells}
        if self._store:
            self._results |= {cell: self._store.read(cell) for cell in trained}

    def missing(self, seeds: Sequence[int]) -> list[Job]:
        return [
            (c, seed) for c, done in self._results.items() for seed in seeds if seed not in done
        ]

    def make(self, jobs: Iterable[Job], executor: Executor) -> Iterator[tuple[Cell, Result]]:
        packed = (
            (cell, executor.pack(functools.partial(run_trial, cell, seed), cell.label))
            for cell, seed in jobs
        )
        for cell, result in executor.run(packed):
            self._results[cell][result["seed"]] = result
            if self._store and not cell.is_fixed:
                self._store.write(cell, result)
            yield cell, result

    def comparison(self, seeds: Sequence[int], solved_at: Mapping[str, float]) -> Comparison:
        rows = [(cell, [done[seed] for seed in seeds]) for cell, done in self._results.items()]
        return Comparison(rows, solved_at)


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(checks.checked("seeds", seeds, checks.integer())))
    chosen = [checks.checked("each seed", seed, checks.integer(0)) for seed in seeds]
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingError(f"seeds must be a count or a list of different seeds; got {chosen}.")
    return chosen


def _thresholds(solved_at: Any, cells: Sequence[Cell]) -> dict[str, float]:
    names = dict.fromkeys(cell.env_name for cell in cells)
    if not isinstance(solved_at, Mapping):
        solved_at = {} if solved_at is None else dict.fromkeys(names, solved_at)
    if unknown := [name for name in solved_at if name not in names]:
        raise SettingError(f"solved_at names {unknown[0]!r}, which is not in {', '.join(names)}.")
    any_number = checks.number(-math.inf)
    return {name: checks.checked("solved_at", v, any_number) for name, v in solved_at.items()}
