"""Holding back Ctrl-C while an update and its bookkeeping are only half done."""

from __future__ import annotations

import concurrent.futures
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, ClassVar


class Interrupts:
    """Inside `with interrupts:`, SIGINT and SIGTERM wait until the block has ended."""

    _installed: ClassVar[list[Interrupts]] = []

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._exiting = False
        self._held = self._is_slow = False
        self._waiting: list[tuple[int, Any]] = []

    @contextlib.contextmanager
    def installed(self) -> Iterator[Interrupts]:
        if threading.current_thread() is not threading.main_thread():
            yield self
            return
        self._installed.append(self)
        try:
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(signal.getsignal(number)):
                    self._handlers[number] = signal.signal(number, self._receive)
            yield self
        finally:
            self._installed.pop()
            for restored, handler in self._handlers.items():
                signal.signal(restored, handler)

    @classmethod
    def exit_on_sigterm(cls) -> None:
        """For the rest of this `fit`, a SIGTERM that would kill the process raises SystemExit."""
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and cls._installed and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            latest = cls._installed[-1]
            latest._handlers[signal.SIGTERM] = signal.SIG_DFL
            signal.signal(signal.SIGTERM, latest._receive)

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
