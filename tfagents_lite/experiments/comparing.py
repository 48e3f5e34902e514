"""`compare`: train every agent on every environment with every seed."""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.cells import Cell, make_cells
from tfagents_lite.experiments.executors import Executor
from tfagents_lite.experiments.report import Comparison
from tfagents_lite.experiments.store import Store
from tfagents_lite.experiments.trial import run_trial
from tfagents_lite.settings import checks


def compare(
    agents: Any,
    envs: Any,
    *,
    steps: int | None = None,
    seeds: int | Iterable[int] = 5,
    presets: bool = True,
    episodes: int = 20,
    solved_at: float | Mapping[str, float] | None = None,
    directory: str | os.PathLike[str] | None = None,
    processes: int | None = None,
    backend: str = "process",
    verbose: bool = True,
    **settings: Any,
) -> Comparison:
    """Train agents × environments × seeds, and score each run's final greedy policy.

    Args:
        agents: a class or its name, a list of them, or a dict from a label to a class or to a
            `(class, settings)` pair.
        envs: an id or a factory, a list of them, or a dict from a name to one.
        steps: each run's budget; None takes the preset's.
        seeds: a count, for seeds from 0 on, or the seeds themselves.
        presets: start from an agent's preset for an environment, where it has one.
        episodes: evaluation episodes behind each score.
        solved_at: the score that counts as solved, or a dict of them by environment; by default
            Gymnasium's `reward_threshold`.
        directory: keeps each finished run, so that a second call does only what is missing.
        processes: runs at a time; None is one per core, and 0 runs them in this process.
        backend: "process", or "ray" for the cluster that `ray.init` joined.
        verbose: print a line per finished run.
        settings: hyperparameters, for each agent that has them.
    """
    steps = checks.checked("steps", steps, checks.optional(checks.integer()))
    episodes = checks.checked("episodes", episodes, checks.integer())
    executor = Executor(processes, backend)
    presets = checks.checked("presets", presets, checks.flag)
    chosen = _seeds(seeds)
    cells = make_cells(agents, envs, settings, steps, episodes, presets)
    thresholds = _thresholds(solved_at, cells)
    store = None if directory is None else Store(directory, cells)
    results = {cell: store.read(cell) if store else {} for cell in cells}
    jobs = [(cell, seed) for cell in cells for seed in chosen if seed not in results[cell]]
    # A cell that cannot be built should say so now, and not after hours of other cells.
    for cell in dict.fromkeys(cell for cell, _ in jobs):
        cell.agent(cell.env, **cell.settings).close()
    total = len(cells) * len(chosen)
    if verbose and len(jobs) < total:
        print(f"{total - len(jobs)} of {total} runs are in {directory} already.", file=sys.stderr)
    packed = [
        (c, executor.pack(functools.partial(run_trial, c, seed), f"{c.label} on {c.env_name}"))
        for c, seed in jobs
    ]
    with executor:
        for count, (cell, result) in enumerate(executor.run(packed), total - len(jobs) + 1):
            results[cell][result["seed"]] = result
            if store:
                store.write(cell, result)
            if verbose:
                print(
                    f"[{count}/{total}] {cell.label}{' (preset)' * cell.preset} on "
                    f"{cell.env_name}, seed {result['seed']}: {result['score']:.5g} in "
                    f"{result['seconds']:.0f} s",
                    file=sys.stderr,
                    flush=True,
                )
    return Comparison([(c, [results[c][seed] for seed in chosen]) for c in cells], thresholds)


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
