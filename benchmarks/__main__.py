"""Measures the runs that benchmarks/results.jsonl lacks, and rewrites the manual's tables.

  python -m benchmarks NAME... [--only=agent=PPO] [--set=seeds=1] [--forget] [--nomeasure]

Each run is stored as it ends, so a command that was stopped goes on where it was. Several may work
at once, on different runs and cores.
"""

from __future__ import annotations

import importlib
import json
import os
import pkgutil
from typing import Any

from absl import app, flags

import benchmarks
from benchmarks.runner import session

_ONLY = flags.DEFINE_list("only", [], "NAME=VALUE: the runs with these arguments")
_SET = flags.DEFINE_multi_string("set", [], "NAME=VALUE: an option; tables are then only printed")
_FORGET = flags.DEFINE_boolean("forget", False, "first drop those runs, as after a change of code")
_MEASURE = flags.DEFINE_boolean("measure", True, "measure the runs that are missing")
_CORES = flags.DEFINE_list("cores", [], "the cores to use; by default the first")
SHARED = {"__main__", "decisions", "everyday", "offers", "runner", "tasks", "training"}
NAMES = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - SHARED)


def pairs(texts: list[str]) -> list[tuple[str, Any]]:
    """A value is read as JSON where it can be, and otherwise as text."""
    found = []
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise app.UsageError(f"Write {text!r} as NAME=VALUE.")
        try:
            found.append((name, json.loads(value)))
        except ValueError:
            found.append((name, value))
    return found


def main(arguments: list[str]) -> None:
    if not arguments[1:] or set(arguments[1:]) - set(NAMES):
        raise app.UsageError(f"Name one or more of {', '.join(NAMES)}.")
    if hasattr(os, "sched_setaffinity"):  # only Linux has it
        os.sched_setaffinity(0, [*map(int, _CORES.value)] or [min(os.sched_getaffinity(0))])
    for name in arguments[1:]:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        options, only = dict(pairs(_SET.value)), pairs(_ONLY.value)
        session.update(name, benchmark, options, only, _FORGET.value, _MEASURE.value)


if __name__ == "__main__":
    app.run(main)
