"""Measures the runs that benchmarks/results.jsonl lacks, and rewrites the manual's tables.

  python -m benchmarks [NAME...] [--only=agent=PPO] [--set=seeds=1] [--forget] [--nomeasure]

Without names, it makes all of the manual's tables. Each run is stored as it ends, with its commit,
so a command that was stopped goes on where it was. Runs that the package has since outdated are
measured again, and no table is written from them.
"""

from __future__ import annotations

import importlib
import json
import pkgutil
from typing import Any

from absl import app, flags

import benchmarks
from benchmarks.runner import cores, session

_ONLY = flags.DEFINE_list("only", [], "NAME=VALUE: the runs with these arguments")
_SET = flags.DEFINE_multi_string("set", [], "NAME=VALUE: an option; tables are then only printed")
_FORGET = flags.DEFINE_boolean("forget", False, "first drop those runs, as after editing a task")
_MEASURE = flags.DEFINE_boolean("measure", True, "measure the runs that are missing")
_CORES = flags.DEFINE_list("cores", ["0", "1"], "the cores to use")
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
    if set(arguments[1:]) - set(NAMES):
        raise app.UsageError(f"The benchmarks are {', '.join(NAMES)}.")
    cores.pin(used := [*map(int, _CORES.value)])
    for name in arguments[1:] or benchmarks.MANUAL:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        options, only = dict(pairs(_SET.value)), pairs(_ONLY.value)
        session.update(name, benchmark, options, only, _FORGET.value, _MEASURE.value, used)


if __name__ == "__main__":
    app.run(main)
