"""A CSV file, as a spreadsheet saves it, as one dict for each row."""

from __future__ import annotations

import collections
import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.cli import literals, pasted
from tfagents_lite.errors import SettingError

Column = Mapping[int, str]  # the cells that are not empty, by line
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


def records(path: Path) -> list[dict[str, Any]]:
    """The first row names the columns. An empty cell gives no entry."""
    try:
        return _records(path.read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise SettingError(f"{path} is not UTF-8 text; save it as CSV UTF-8.") from None
    except (SettingError, csv.Error) as error:
        raise SettingError(f"{path}: {str(error).rstrip('.')}.") from None


def _records(text: str) -> list[dict[str, Any]]:
    text = re.sub(r"\Asep=.$", "", text, flags=re.M)  # a hint that only Excel needs
    delimiter = max(",;\t|", key=re.sub(r'".*?"', "", text.lstrip().partition("\n")[0]).count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    columns = _columns({line: row for line, row in lines if any(row)})
    cells = [pasted.plain(cell) for column in columns.values() for cell in column.values()]
    marks = _decimal_marks(cells, delimiter)
    found: dict[int, dict[str, Any]] = collections.defaultdict(dict)
    for name, column in columns.items():
        for line, value in _typed(name, column, marks).items():
            found[line][name] = value
    return [found[line] for line in sorted(found)]


def _columns(rows: dict[int, list[str]]) -> dict[str, Column]:
    if len(rows) < 2:
        raise SettingError("it needs a row of column names, and rows under it")
    first = min(rows)
    names, columns = [*map(pasted.plain, rows.pop(first))], dict[str, Column]()
    for line, row in rows.items():
        if any(row[len(names) :]) or row == names:
            raise SettingError(
                f"line {line} does not fit the column names on line {first}, {names}. Keep one "
                "table in the file, with no title, and quote cells that hold the separator"
            )
    for index, name in enumerate(names):
        cells = {line: row[index] for line, row in rows.items() if any(row[index : index + 1])}
        counts_rows = not index and all(map(str.isdecimal, cells.values()))  # as pandas and R do
        if not name and (counts_rows or not cells):
            continue
        if not name or name in columns or _number(name, ".") is not None:
            raise SettingError(
                f"line {first} must give each column a name of its own, but column {index + 1} "
                f"has {name!r}. Put the names first, with no title above them"
            )
        columns[name] = cells
    return columns


def _decimal_marks(cells: list[str], delimiter: str) -> str:
    """Those that the file may use: 0.5 or 0,5 anywhere in it tells what 1,200 is."""
    readable = ("".join(mark for mark in ".," if _number(x, mark) is not None) for x in cells)
    telling = {marks for marks in readable if len(marks) == 1}
    if len(telling) == 1:
        return telling.pop()
    has_commas = any("," in cell and _number(cell, ",") is not None for cell in cells)
    return "." if delimiter == "," and not has_commas else ".,"


def _typed(name: str, cells: Column, marks: str) -> Mapping[int, Any]:
    """All the cells of a column have one type."""
    plain = {line: pasted.plain(cell) for line, cell in cells.items()}
    if any(re.fullmatch(r"0\d+", cell) for cell in plain.values()):  # codes, such as 007
        return cells
    if all(cell.lower() in _TRUTHS for cell in plain.values()):
        return {line: _TRUTHS[cell.lower()] for line, cell in plain.items()}
    numbers = {}
    for line, cell in plain.items():
        where = f"line {line} has {cells[line]!r} under {name!r}"
        readings = sorted({_number(cell, mark) for mark in marks} - {None})
        if len(readings) > 1:
            raise SettingError(
                f"{where}, which could be {readings[0]} or {readings[1]}. Save numbers with a "
                "decimal point and no thousands separator, and with commas between cells"
            )
        if readings:
            numbers[line] = readings[0]
        elif pasted.is_dressed_number(cell):
            raise SettingError(f"{where}. Save plain numbers, as 1200 or 0.05")
    if not numbers:
        return {line: literals.literal(x) if x[0] in "[{" else x for line, x in cells.items()}
    for line in sorted(cells.keys() - numbers):
        raise SettingError(
            f"line {line} has {cells[line]!r} among the numbers under {name!r}. Leave a cell "
            "empty if it has no value; for codes that are text, use a JSON file"
        )
    kind = float if any(isinstance(x, float) for x in numbers.values()) else int
    return {line: kind(number) for line, number in numbers.items()}


def _number(text: str, decimal_mark: str) -> Any:
    """None if the text is no number with this mark."""
    mark, other = re.escape(decimal_mark), ",."[decimal_mark == ","]
    whole = rf"[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+|\d+"
    if not re.fullmatch(rf"[-+]?(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?", text):
        return float(text) if text.lstrip("-+").lower() == "inf" else None
    digits = re.sub(f"[{other}' ]", "", text).replace(",", ".")
    return float(digits) if re.search("[.eE]", digits) else int(digits)
