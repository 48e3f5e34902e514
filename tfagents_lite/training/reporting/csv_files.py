"""A table of the history as a CSV file."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from tfagents_lite.errors import LoadError


def header(names: Iterable[str]) -> bytes:
    """An apostrophe keeps a spreadsheet from running a user's name as a formula."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(
        re.sub(r"^(?=[=+\-@'\s])", "'", n) for n in names
    )
    return line.getvalue().encode()


def body(columns: Mapping[str, np.ndarray]) -> bytes:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    lines = (",".join("" if math.isnan(x) else f"{x:.12g}" for x in row) + "\n" for row in rows)
    return "".join(lines).encode()


def read(path: Path, is_open: bool) -> dict[str, np.ndarray]:
    """If a run that is writing or was killed has it open, its end may be half a number."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")[: -1 if is_open else None]
        names, *rows = [row for row in csv.reader(lines) if "".join(row).strip()] or [["steps"]]
        names = [name.strip().removeprefix("'") for name in names]
        if "steps" not in names or any(len(row) != len(names) for row in rows):
            raise ValueError("it needs comma-separated rows under a header with a steps column")
        values = np.array([[float(cell.strip() or "nan") for cell in row] for row in rows])
    except (ValueError, csv.Error) as error:
        raise LoadError(f"{path} is not as this package wrote it: {error}.") from error
    return dict(zip(names, values.reshape(-1, len(names)).T, strict=True))
