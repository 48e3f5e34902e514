"""Holding back Ctrl-C while an update and its bookkeeping are only half done."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Interrupts:
    """Inside `with interrupts:`, SIGINT and SIGTERM wait until the block has ended."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._held = False
        self._waiting: list[tuple[int, Any]] = []

    @contextlib.contextmanager
    def installed(self) -> Iterator[Interrupts]:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(signal.getsignal(number)):
                    self._handlers[number] = signal.signal(number, self._receive)
        try:
            yield self
        finally:
            for restored, handler in self._handlers.items():
                signal.signal(restored, handler)

    def __enter__(self) -> None:
        self._held = True

    def __exit__(self, *details: Any) -> None:
        self._held = False
        if self._waiting:
            (first, *_), self._waiting = self._waiting, []
            self._receive(*first)

    def _receive(self, number: int, frame: Any) -> None:
        if self._held:
            self._waiting.append((number, frame))
        else:
            self._handlers[number](number, frame)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For a rare block outside the training loop."""
    with Interrupts().installed() as interrupts, interrupts:
        yield
