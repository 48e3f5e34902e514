"""What the policies behind a function have learnt from, found by seeing which of them it calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

# Fingerprints of logged episodes. None stands for more than an export has room for.
LearntFrom = np.ndarray | None

_called: ContextVar[dict[int, LearntFrom] | None] = ContextVar("called", default=None)


def note(learnt_from: LearntFrom) -> None:
    if (called := _called.get()) is not None:
        called[id(learnt_from)] = learnt_from


@contextlib.contextmanager
def watching() -> Iterator[dict[int, LearntFrom]]:
    """Its values are what was noted in this block."""
    called: dict[int, LearntFrom] = {}
    token = _called.set(called)
    try:
        yield called
    finally:
        _called.reset(token)
