"""A table of the history as a CSV file."""

from __future__ import annotations

import csv
from pathlib import Path

import numpy as np

from tfagents_lite.errors import LoadError


def read(path: Path) -> dict[str, np.ndarray]:
    try:
        # What follows the last line end may be half a number: the run was killed, or is writing.
        lines = path.read_text(encoding="utf-8-sig").split("\n")[:-1]
        header, *rows = [row for row in csv.reader(lines) if "".join(row).strip()] or [["steps"]]
        header = [name.strip() for name in header]
        if "steps" not in header or any(len(row) != len(header) for row in rows):
            raise ValueError("it needs comma-separated rows under a header with a steps column")
        values = np.array([[float(cell.strip() or "nan") for cell in row] for row in rows])
    except (ValueError, csv.Error) as error:
        raise LoadError(f"{path} is not as this package wrote it: {error}.") from error
    return dict(zip(header, values.reshape(-1, len(header)).T, strict=True))
