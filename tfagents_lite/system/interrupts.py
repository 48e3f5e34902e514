"""Holding back Ctrl-C while an update and its bookkeeping are only half done."""

from __future__ import annotations

import concurrent.futures
import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any


class Interrupts:
    """Inside `with interrupts:`, SIGINT and SIGTERM wait until the block has ended."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._exiting = self._held = self._is_slow = False
        self._waiting: list[tuple[int, Any]] = []

    @contextlib.contextmanager
    def installed(self, exits: bool = False) -> Iterator[Interrupts]:
        """With `exits`, a SIGTERM that would kill the process raises SystemExit."""
        with contextlib.ExitStack() as undo:
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = self._handlers[number] = signal.getsignal(number)
                is_fatal = number == signal.SIGTERM and handler is signal.SIG_DFL
                if callable(handler) or (exits and is_fatal):
                    with contextlib.suppress(ValueError):  # only the main thread gets signals
                        undo.callback(signal.signal, number, signal.signal(number, self._receive))
            yield self

    def compiling(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Make a long call on another thread, since this one handles no signal while it is in C."""
        self._is_slow = True
        try:
            with concurrent.futures.ThreadPoolExecutor(1) as pool:
                return pool.submit(call, *arguments).result()
        finally:
            self._is_slow = False

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """Within a held block, a stretch that may be interrupted."""
        try:
            self.__exit__()
            yield
        finally:
            self._held = True

    def __enter__(self) -> None:
        self._held = True

    def __exit__(self, *details: Any) -> None:
        self._held = False
        if self._waiting:
            (first, *_), self._waiting = self._waiting, []
            self._receive(*first)

    def _receive(self, number: int, frame: Any) -> None:
        if self._held:
            if self._is_slow and not self._waiting:
                print("Stopping as soon as compiling has finished.", file=sys.stderr, flush=True)
            self._waiting.append((number, frame))
        elif callable(handler := self._handlers[number]):
            handler(number, frame)
        elif not self._exiting:  # a second signal must not spoil the save
            self._exiting = True
            raise SystemExit(128 + number)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For a rare block outside the training loop."""
    with Interrupts().installed() as interrupts, interrupts:
        yield
