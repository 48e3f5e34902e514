"""Markdown tables, and their places in the manual."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[2] / "docs"


def text(value: Any) -> str:
    """A cell: three digits of a number, or all before its point; a list with semicolons."""
    if isinstance(value, list | tuple):
        return "; ".join(map(text, value))
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}").replace("-", "−")
    return "" if value is None else str(value)


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """A column for each key that any row has. No rows give no text."""
    if not rows:
        return ""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    body = [_line(text(row.get(column)) for column in columns) for row in rows]
    return "".join([_line(columns), "|---" * len(columns) + "|\n", *body])


def grouped(records: Iterable[dict[str, Any]], *keys: str) -> dict[Any, list[dict[str, Any]]]:
    """The records by their values for `keys`, as a tuple, in the order in which they came."""
    groups: dict[Any, list[dict[str, Any]]] = {}
    for record in records:
        groups.setdefault(tuple(record[key] for key in keys), []).append(record)
    return groups


def publish(name: str, markdown: str) -> None:
    """In place of the table that follows `<!-- name -->`, on whichever page has that mark."""
    marked = re.compile(rf"(?<=<!-- {re.escape(name)} -->\n)(\|.*\n)*")
    for page in DOCS.rglob("*.md"):
        if marked.search(old := page.read_text("utf-8")):
            page.write_text(marked.sub(lambda _: markdown, old), "utf-8")


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"
