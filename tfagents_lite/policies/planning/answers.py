"""A rule's actions by observation, since thousands of rollouts pass through the same states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

MOST_BYTES = 2**25
ENTRY_BYTES = 150  # what Python takes for each, beyond its data
CHECKED = 300  # questions that are asked twice, to find a rule that draws its actions
EVERY_ROW = slice(None)


class Answers:
    def __init__(self) -> None:
        self._known: dict[bytes, bytes] = {}
        self._unchecked, self._is_steady = CHECKED, True

    def to(self, questions: np.ndarray, ask: Callable[[Any], np.ndarray]) -> np.ndarray:
        """A row of float64 for each row of `questions`. `ask` gives those of chosen rows."""
        if not self._is_steady:
            return ask(EVERY_ROW)
        keys, known = _row_bytes(questions), self._known
        if len(known) * (len(keys[0]) + ENTRY_BYTES) > MOST_BYTES:
            known.clear()
        found: list[Any] = [*map(known.get, keys)]
        if None in found:
            new = {keys[row]: row for row, answer in enumerate(found) if answer is None}
            known.update(zip(new, _row_bytes(ask([*new.values()])), strict=True))
            found = [*map(known.get, keys)]
        actions = np.frombuffer(bytearray().join(found)).reshape(len(keys), -1)
        if count := min(self._unchecked, len(keys)):
            self._unchecked -= count
            self._is_steady = np.array_equal(ask(slice(count)), actions[:count])
        return actions if self._is_steady else ask(EVERY_ROW)


def _row_bytes(rows: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist()
