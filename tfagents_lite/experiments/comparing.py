"""`compare`: train every agent on every environment with every seed."""

from __future__ import annotations

import functools
import itertools
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.experiments import store
from tfagents_lite.experiments.cells import Cell, by_environment, make_cells
from tfagents_lite.experiments.executors import Executor, Job
from tfagents_lite.experiments.report import Comparison
from tfagents_lite.experiments.trial import Result, run_trial
from tfagents_lite.settings import checks
from tfagents_lite.system.files import replacing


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
        episodes: evaluation episodes behind each score: 20, unless there are cases.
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
    with store.claimed(directory) as folder, executor:
        runs = Runs(cells, folder, identify=True)
        jobs, total = runs.missing(chosen), len(cells) * len(chosen)
        # The first cell's own run shows a mistake as early.
        for index, cell in enumerate(dict.fromkeys(job.key for job in jobs)):
            cell.rehearse(build=index > 0)
        if verbose and len(jobs) < total:
            print(f"{total - len(jobs)} of {total} runs are in {folder} already.", file=sys.stderr)
        # Fixed policies play here, since not all can be sent, and first, so mistakes show early.
        finished = itertools.chain(
            runs.make((job for job in jobs if job.key.is_fixed), Executor(0, "process")),
            runs.make((job for job in jobs if not job.key.is_fixed), executor),
        )
        for count, (cell, result) in enumerate(finished, total - len(jobs) + 1):
            if verbose:
                run = f"{cell.label}{' (preset)' * cell.preset} on {cell.env_name}"
                outcome = "seed {seed}: {score:.5g} in {seconds:.0f} s".format(**result)
                print(f"[{count}/{total}] {run}, {outcome}", file=sys.stderr, flush=True)
    return runs.comparison(chosen, thresholds)


class Runs:
    """Each cell's results by seed. Those of agents are kept as `ENVIRONMENT/AGENT/seed-N.json`."""

    def __init__(self, cells: Sequence[Cell], folder: Path | None, identify: bool) -> None:
        self._results: dict[Cell, dict[int, Result]] = {cell: {} for cell in cells}
        self._homes = {c: folder / _subfolder(c) for c in cells if folder and not c.is_fixed}
        if len({str(home).casefold() for home in self._homes.values()}) < len(self._homes):
            raise SettingError("Two names differ only in case or punctuation; rename one.")
        # Taken now, because an argument may change as it is used.
        self._conditions = {cell: store.conditions(cell) for cell in self._homes}
        needed = "seed", "score", "reward_threshold", "curve", "warnings", "conditions"
        for cell, home in self._homes.items():
            stored = {path: store.read(path, *needed) for path in home.glob("seed-*.json")}
            store.require_conditions(home, list(stored.values()), cell)
            if identify:
                store.require_identity(home, bool(stored), [cell])
            for path, result in stored.items():
                kept = {"agent": path.with_suffix(".agent")} if cell.keep else {}
                if not kept or kept["agent"].exists():
                    self._results[cell][result["seed"]] = result | kept

    def missing(self, seeds: Sequence[int]) -> list[Job]:
        pairs = (
            (c, seed) for c, done in self._results.items() for seed in seeds if seed not in done
        )
        return [Job(c, functools.partial(run_trial, c, seed), [c]) for c, seed in pairs]

    def make(self, jobs: Iterable[Job], executor: Executor) -> Iterator[tuple[Cell, Result]]:
        for cell, result in executor.run(jobs):
            if home := self._homes.get(cell):
                path, kept = home / f"seed-{result['seed']}.json", {}
                if cell.keep:
                    kept["agent"] = path.with_suffix(".agent")
                    with replacing(kept["agent"]) as file:
                        file.write(result.pop("agent"))
                store.write(path, {**result, "conditions": self._conditions[cell]})
                result |= kept
            self._results[cell][result["seed"]] = result
            yield cell, result

    def comparison(self, seeds: Sequence[int], solved_at: Mapping[str, float]) -> Comparison:
        rows = [(cell, [done[seed] for seed in seeds]) for cell, done in self._results.items()]
        return Comparison(rows, solved_at)


def _subfolder(cell: Cell) -> Path:
    return Path(*(re.sub(r"[^\w=+-]", "_", name) or "_" for name in (cell.env_name, cell.label)))


def _seeds(seeds: Any) -> list[int]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        return list(range(checks.checked("seeds", seeds, checks.integer())))
    chosen = [checks.checked("each seed", seed, checks.integer(0)) for seed in seeds]
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingError(f"seeds must be a count or a list of different seeds; got {chosen}.")
    return chosen
