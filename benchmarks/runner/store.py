"""Every finished run of every benchmark, as one line of results.jsonl."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfagents_lite.system.files import replacing

PATH = Path(__file__).parents[1] / "results.jsonl"
Record = dict[str, Any]


def records(benchmark: str, runs: Iterable[Record]) -> list[Record]:
    """The arguments and the result of each of these runs that is stored, in their order."""
    stored = {_key(line["benchmark"], line["run"]): line["result"] for line in _lines()}
    return [{**run, **stored[key]} for run in runs if (key := _key(benchmark, run)) in stored]


def commits(benchmark: str, runs: Iterable[Record]) -> list[tuple[Record, str | None]]:
    """Each of these runs that is stored, with the commit that made it."""
    stored = {_key(line["benchmark"], line["run"]): line.get("commit") for line in _lines()}
    return [(run, stored[key]) for run in runs if (key := _key(benchmark, run)) in stored]


def add(benchmark: str, run: Record, result: Record, commit: str) -> None:
    entry = {"benchmark": benchmark, "run": run, "result": result, "commit": commit}
    line = json.dumps(entry, default=lambda numbers: numbers.tolist())  # NumPy's
    with PATH.open("ab", buffering=0) as file:  # one write, so that two runners' lines never mix
        file.write(f"{line}\n".encode())


def forget(benchmark: str, runs: Iterable[Record]) -> None:
    dropped = {_key(benchmark, run) for run in runs}
    kept = [line for line in _lines() if _key(line["benchmark"], line["run"]) not in dropped]
    with replacing(PATH.resolve()) as file:
        file.write("".join(f"{json.dumps(line)}\n" for line in kept).encode())


def _lines() -> list[Record]:
    return [*map(json.loads, PATH.read_text().splitlines())] if PATH.exists() else []


def _key(benchmark: str, run: Record) -> str:
    return json.dumps([benchmark, run], sort_keys=True)
