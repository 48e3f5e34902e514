"""One table of text, for a terminal, a notebook or a page."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping


class TextTable:
    """Each row maps a column's heading to its cell. A cell that a row lacks is blank."""

    def __init__(self, rows: Iterable[Mapping[str, str]]) -> None:
        rows = list(rows)
        headings = list({heading: None for row in rows for heading in row})
        self._lines = [headings, *([row.get(name, "") for name in headings] for row in rows)]

    def text(self) -> str:
        return "\n".join("   ".join(cells).rstrip() for cells in _padded(self._lines))

    def markdown(self) -> str:
        """The last column is not padded, as it may be long."""
        lines = [[cell.replace("|", r"\|") for cell in line] for line in self._lines]
        header, *rows = _padded(lines)
        header[-1] = header[-1].rstrip()
        rows = [[*row[:-1], row[-1].rstrip().ljust(len(header[-1]))] for row in rows]
        rule = ["-" * len(heading) for heading in header]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))

    def html(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        header, *rows = self._lines
        return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _padded(lines: list[list[str]]) -> list[list[str]]:
    lines = [[" ".join(cell.split()) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [list(map(str.ljust, line, widths)) for line in lines]
