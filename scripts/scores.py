"""Trains the runs behind the tables that `docs/results.md` marks, and writes those tables.

Each finished run is a line of `results/TABLE.jsonl`, and is not repeated unless its row changes.
Several copies of this script may work on different tables. `make benchmark` makes the two virtual
environments that it needs.
"""

from __future__ import annotations

import json
import re
import statistics
import subprocess
from pathlib import Path
from typing import Any

import runs
from absl import app, flags
from score_tables import PAIRED, TABLES, Row

Measured = list[tuple[Row, list[dict[str, Any]]]]
ROOT = Path(__file__).parents[1]
_TABLES = flags.DEFINE_list("tables", list(TABLES), "which to bring up to date")
TRAIN = flags.DEFINE_boolean("train", True, "make the runs that are missing")
PEER = flags.DEFINE_string("peer_python", ".venv-peers/bin/python", "has Stable-Baselines3")


def train(arguments: dict[str, Any]) -> dict[str, Any]:
    if not arguments["agent"].startswith("sb3:"):
        return runs.run(**arguments)
    command = [PEER.value, runs.__file__, json.dumps(arguments)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def records(table: str, row: Row) -> list[dict[str, Any]]:
    path, found = ROOT / "results" / f"{table}.jsonl", []
    for arguments in row.runs():
        lines = path.read_text().splitlines() if path.exists() else []
        kept = [record for record in map(json.loads, lines) if record["run"] == arguments]
        if not kept and TRAIN.value:
            kept = [{"run": arguments, **train(arguments)}]
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                print(json.dumps(kept[0]), file=file)
        found += kept[:1]
    return found


def text(value: float) -> str:
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}").replace("-", "−")


def write_table(page: str, name: str, lines: list[str]) -> None:
    """In place of the table that follows the page's `<!-- name -->`."""
    path, marked = ROOT / page, rf"(?<=<!-- {name} -->\n)(\|.*\n)*"
    path.write_text(re.sub(marked, "\n".join(lines) + "\n", path.read_text("utf-8")), "utf-8")


def line(row: Row, found: list[dict[str, Any]]) -> str:
    scores = [record.get("success", record["score"]) for record in found]
    seconds = statistics.median(record["seconds"] for record in found)
    summary = map(text, (statistics.median(scores), min(scores)))
    env = row.env.rpartition(":")[2]
    cells = [env, row.label, f"{row.steps:,}", *summary, ", ".join(map(text, scores))]
    return f"| {' | '.join(cells)} | {seconds:,.0f} |"


def one_by_one(measured: Measured) -> list[str]:
    head = ["| Task | Agent | Steps | Median | Worst | Scores | Seconds |", "|---" * 7 + "|"]
    return head + [line(row, found) for row, found in measured if found]


def is_ahead(these: list[float], those: list[float]) -> bool:
    return min(these) > statistics.median(those) and statistics.median(these) > max(those)


def side_by_side(measured: Measured) -> list[str]:
    """Of rows that take turns: ours, then the peer's."""
    lines = ["| Task | Agent | Steps | Seeds | Ours | Worst | SB3 | Worst | We are |"]
    lines.append("|---" * 9 + "|")
    scores = [[record["score"] for record in found] for _, found in measured]
    for (row, _), ours, theirs in zip(measured[::2], scores[::2], scores[1::2], strict=True):
        if ours and theirs:
            figures = [text(of(side)) for side in (ours, theirs) for of in (statistics.median, min)]
            behind_or_level = "**behind**" if is_ahead(theirs, ours) else "level"
            verdict = "ahead" if is_ahead(ours, theirs) else behind_or_level
            seeds = f"{len(ours)} and {len(theirs)}"
            cells = [row.env, row.label, f"{row.steps:,}", seeds, *figures, verdict]
            lines.append(f"| {' | '.join(cells)} |")
    return lines


def main(_: list[str]) -> None:
    for table in _TABLES.value:
        measured = [(row, records(table, row)) for row in TABLES[table]]
        lines = side_by_side(measured) if table in PAIRED else one_by_one(measured)
        print(*lines, sep="\n")
        write_table("docs/results.md", table, lines)


if __name__ == "__main__":
    app.run(main)
