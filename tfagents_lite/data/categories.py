"""Text in a log's columns, as the numbers that its spaces hold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.spaces import columns


class Categories:
    """`labels` has a list for each column of text, by the column's name, key or place."""

    def __init__(self, labels: Any) -> None:
        if not isinstance(labels, Mapping) or not all(map(_is_list_of_labels, labels.values())):
            raise SettingError(
                "categories needs a list of distinct labels for each column, such as "
                f'{{"weather": ["sun", "rain"], "actions": ["wait", "buy"]}}; got {labels!r:.80}.'
            )
        self._labels, self._used = labels, set[Any]()

    def numbered(self, space: Any, value: Any, key: Any, where: str) -> Any:
        """`value` in the same form, but with numbers for its labels."""
        if isinstance(space, spaces.Dict | spaces.Tuple):
            parts = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
            if isinstance(value, list) and (self._labels or _holds_text(value[:1])):
                value = _by_column(parts, value, isinstance(space, spaces.Dict))
        elif _is_table(value):
            parts = {}
        else:
            return self._column(space, value, key, where)
        if isinstance(value, tuple):
            pairs = enumerate(value)
            return tuple(self.numbered(parts.get(i), x, i, f"{where}[{i}]") for i, x in pairs)
        if not (isinstance(value, Mapping) or _is_table(value)):
            return value
        found = dict(value) if isinstance(value, Mapping) else value.copy(deep=False)
        for place, name in enumerate(value):
            part = parts.get(name if isinstance(space, spaces.Dict) else place)
            if part is not None or not isinstance(space, spaces.Dict):  # else it is not read
                column = value[name]
                if (new := self.numbered(part, column, name, f"{where}[{name!r}]")) is not column:
                    found[name] = new
        return found

    def require_used(self) -> None:
        if unused := [key for key in self._labels if key not in self._used]:
            raise SettingError(
                f"categories names {unused[0]!r}, which is no column of the observations or "
                'actions. A column that stands alone is called "observations" or "actions".'
            )

    def _column(self, space: Any, value: Any, key: Any, where: str) -> Any:
        if key not in self._labels:
            _refuse_text(value, key, where)
            return value
        self._used.add(key)
        first = int(space.start) if isinstance(space, spaces.Discrete) else 0
        numbers = dict.fromkeys(columns.BLANKS, math.nan)
        numbers |= {columns.plain(x): i for i, x in enumerate(self._labels[key], first)}
        texts, places = np.unique(np.asarray(value, object).astype(str), return_inverse=True)
        for index, text in enumerate(texts.tolist()):
            if columns.plain(text) not in numbers:
                raise EnvError(
                    f"{where}, row {np.argwhere(places == index)[0, 0]}, holds {text!r}, which is "
                    f"not in categories[{key!r}]."
                )
        found = np.array([numbers[columns.plain(text)] for text in texts], float)[places]
        return type(value)(found, index=value.index) if hasattr(value, "iloc") else found


def _is_table(value: Any) -> bool:
    return hasattr(value, "iloc") and value.ndim == 2 and value.columns.is_unique


def _is_list_of_labels(labels: Any) -> bool:
    is_ordered = isinstance(labels, list | tuple) or getattr(labels, "ndim", 0) == 1
    return is_ordered and len({*map(columns.plain, labels)}) == len(labels)


def _holds_text(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_holds_text, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str)


def _by_column(parts: Mapping[Any, Any], rows: Sequence[Any], is_dict: bool) -> Any:
    """Rows that do not fit are left as they are, for the check that names them."""
    try:
        found = {key: [None if row is None else row[key] for row in rows] for key in parts}
    except (LookupError, TypeError):
        return rows
    return found if is_dict else tuple(found.values())


def _refuse_text(value: Any, key: Any, where: str) -> None:
    """The numbers are not guessed, since another log or a simulator may use another order."""
    is_column = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    if is_column and isinstance(first := next(iter(value), None), str):
        labels = sorted({columns.plain(x) for x in value} - {*columns.BLANKS})
        raise EnvError(
            f"{where}, row 0, is not numeric: {str(first)!r:.80}. If these are categories, list "
            f"them in the order of their numbers: categories={{{key!r}: {labels!r:.300}}}."
        )
