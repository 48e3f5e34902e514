"""`compare`: train every agent on every environment with every seed."""

from __future__ import annotations

import itertools
import math
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.report import Comparison
from tfagents_lite.experiments.running.cells import by_environment, make_cells
from tfagents_lite.experiments.running.executors import Executor, Job
from tfagents_lite.experiments.running.store import Store, claimed
from tfagents_lite.settings import checks


def compare(
    agents: Any,
    envs: Any,
    *,
    steps: int | None = None,
    seeds: int | Iterable[int] = 5,
    presets: bool = True,
    episodes: int | None = None,
    cases: Any = None,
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
        envs: an id, a factory or an instance, a list of them, or a dict from a name to one.
        steps: each run's budget; None takes the preset's.
        seeds: a count, for seeds from 0 on, or the seeds themselves.
        presets: start from an agent's preset for an environment, where it has one.
        episodes: evaluation episodes behind each score: 20, or 200 under limits, or the cases.
        cases: a dict of `reset`'s options for each of those episodes, as in `tfl.evaluate`.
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
    presets = checks.checked("presets", presets, checks.flag)
    if (keep := checks.checked("keep_agents", keep_agents, checks.flag)) and directory is None:
        raise SettingError("keep_agents needs a directory to keep them in.")
    chosen = _seeds(seeds)
    cells = make_cells(
        agents, envs, settings, steps, episodes, presets, evaluate_on, explore, keep, cases
    )
    solved_at = by_environment("solved_at", solved_at, {cell.env_name: 0 for cell in cells})
    number = checks.number(-math.inf)
    thresholds = {env: checks.checked("solved_at", v, number) for env, v in solved_at.items()}
    executor = Executor(processes, backend, [cell for cell in cells if not cell.is_fixed])
    with claimed(directory) as folder, executor:
        store = Store(folder, cells)
        store.require_same_settings()
        store.require_same_tasks()
        runs, total = store.missing(chosen), len(cells) * len(chosen)
        # The first cell's own run shows a mistake as early.
        for index, cell in enumerate(dict.fromkeys(run.cell for run in runs)):
            cell.rehearse(build=index > 0)
        if verbose and len(runs) < total:
            print(f"{total - len(runs)} of {total} runs are in {folder} already.", file=sys.stderr)
        # Fixed policies play here, since not all can be sent, and first, so mistakes show early.
        finished = itertools.chain(
            ((run, run.make()) for run in runs if run.cell.is_fixed),
            executor.run(Job.of(run) for run in runs if not run.cell.is_fixed),
        )
        for count, (run, result) in enumerate(finished, total - len(runs) + 1):
            store.keep(cell := run.cell, result)
            if verbose:
                name = f"{cell.label}{' (preset)' * cell.preset} on {cell.env_name}"
                outcome = "seed {seed}: {score:.5g} in {seconds:.0f} s".format(**result)
                print(f"[{count}/{total}] {name}, {outcome}", file=sys.stderr, flush=True)
    return Comparison(store.results, chosen, thresholds)


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(checks.checked("seeds", seeds, checks.integer())))
    chosen = [checks.checked("each seed", seed, checks.integer(0)) for seed in seeds]
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingError(f"seeds must be a count or a list of different seeds; got {chosen}.")
    return chosen
