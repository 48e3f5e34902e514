"""Brings one benchmark's results and tables up to date."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from absl import app

from benchmarks.runner import store, tables


def chosen(runs: list[dict[str, Any]], only: Sequence[tuple[str, Any]]) -> list[dict[str, Any]]:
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
) -> None:
    runs = json.loads(json.dumps(benchmark.runs(**options)))  # as the store gives them back
    wanted, commit = chosen(runs, only), store.present_commit()
    if forget:
        store.forget(name, wanted)
    for run in wanted if measure else ():
        if not store.records(name, [run]):
            result = benchmark.measure(**run)
            store.add(name, run, result, commit)
            print(json.dumps(run), str(result)[:200], flush=True)
    records = store.records(name, runs)
    print(f"{name}: {len(records)} of {len(runs)} runs are stored.")
    if not records:
        return
    own = getattr(benchmark, "tables", None)
    for title, table in (own(records) if own else {name: tables.table(records)}).items():
        print(f"\n{title}\n{table}")
        if table and not options:
            tables.publish(title, table)
    if faults := getattr(benchmark, "faults", lambda _: [])(records):
        raise SystemExit("\n".join(faults))
