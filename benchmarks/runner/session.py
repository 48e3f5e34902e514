"""Brings one benchmark's results and tables up to date."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from absl import app

from benchmarks.runner import history, store, tables
from benchmarks.runner.cores import Run, side_by_side


def chosen(runs: list[Run], only: Sequence[tuple[str, Any]]) -> list[Run]:
    """The runs that have, for each name in `only`, one of the values given for it."""
    names = {name for name, _ in only}
    found = [run for run in runs if all((name, run.get(name)) in only for name in names)]
    if not found:
        raise app.UsageError(f"--only leaves no run. The first is {json.dumps(runs[0])}.")
    return found


def update(
    name: str,
    benchmark: Any,
    options: dict[str, Any],
    only: Sequence[tuple[str, Any]] = (),
    forget: bool = False,
    measure: bool = True,
    cores: Sequence[int] = (),
) -> None:
    """Edited code is measured afresh, and its results are only printed."""
    runs = json.loads(json.dumps(benchmark.runs(**options)))  # as the store gives them back
    wanted, commit = chosen(runs, only), history.present_commit()
    if commit:
        outdated = _outdated(name, benchmark, runs, commit)
        store.forget(name, [run for run in wanted if forget or (measure and run in outdated)])
        missing = [run for run in wanted if measure and not store.records(name, [run])]
        for run, result in _measured(benchmark, missing, cores):
            store.add(name, run, result, commit)
        if outdated := _outdated(name, benchmark, runs, commit):
            raise SystemExit(
                f"{name}: no table is written, as the package has changed since {len(outdated)} "
                "of its runs were made. Measure those again."
            )
        records = store.records(name, runs)
    elif measure:
        records = [run | result for run, result in _measured(benchmark, wanted, cores)]
    else:
        raise SystemExit("Commit the edits first: stored runs may not describe them.")
    print(f"{name}: {len(records)} of {len(runs)} runs")
    if not records:
        return
    own = getattr(benchmark, "tables", None)
    for title, table in (own(records) if own else {name: tables.table(records)}).items():
        print(f"\n{title}\n{table}")
        if commit and not options:  # an empty one too, which clears the figures of dropped runs
            tables.publish(title, table)
    if faults := getattr(benchmark, "faults", lambda _: [])(records):
        raise SystemExit("\n".join(faults))


def _outdated(name: str, benchmark: Any, runs: list[Run], head: str) -> list[Run]:
    is_reference = getattr(benchmark, "is_reference", lambda run: False)
    paths = getattr(benchmark, "DEPENDS_ON", history.LEARNING)
    return [
        run
        for run, commit in store.commits(name, runs)
        if not (commit and (is_reference(run) or history.is_current(commit, head, paths)))
    ]


def _measured(benchmark: Any, runs: list[Run], cores: Sequence[int]) -> Iterator[tuple[Run, Any]]:
    alone = [*filter(getattr(benchmark, "is_alone", lambda run: False), runs)]
    for group, shared in (([run for run in runs if run not in alone], cores), (alone, ())):
        for run, result in side_by_side(benchmark.measure, group, shared):
            print(json.dumps(run), str(result)[:200], flush=True)
            yield run, result
