"""Budgets of steps and seconds, and what holds the user's code to them."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import gymnasium

# How often an alarm looks at the clock, and how soon it rings again at code that caught it.
LOOK_SECONDS, REPEAT_SECONDS = 0.05, 2.0


@dataclasses.dataclass(frozen=True)
class Budget:
    """Steps and seconds: what may be spent, or what something costs."""

    steps: float = math.inf
    seconds: float = math.inf

    def __add__(self, other: Budget) -> Budget:
        return Budget(self.steps + other.steps, self.seconds + other.seconds)

    def __sub__(self, other: Budget) -> Budget:
        """What has no limit keeps none, even less a share of itself."""
        pairs = (self.steps, other.steps), (self.seconds, other.seconds)
        return Budget(*(own if own == math.inf else own - less for own, less in pairs))

    def __mul__(self, factor: float) -> Budget:
        return Budget(self.steps * factor, self.seconds * factor)

    def within(self, other: Budget) -> Budget:
        return Budget(min(self.steps, other.steps), min(self.seconds, other.seconds))

    def affords(self, cost: Budget) -> float:
        """How many times over it pays for `cost`."""
        pairs = (self.steps, cost.steps), (self.seconds, cost.seconds)
        return min(
            (own / each for own, each in pairs if each > 0 and own < math.inf), default=math.inf
        )


NOTHING = Budget(0, 0)


class Overspent(BaseException):
    """Not an `Exception`, which the user's code might catch."""


class OutOfSteps(Overspent):
    pass


class OutOfTime(Overspent):
    pass


class Meter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The count is the class's, so that it takes in every copy in this process."""

    used, allowed = 0, math.inf

    def step(self, action: Any) -> Any:
        if Meter.used + 1 > Meter.allowed:
            raise OutOfSteps
        Meter.used += 1
        return self.env.step(action)


class Account:
    """A budget, spent from the moment that this is made."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self._opened = budget, Budget(Meter.used, time.monotonic())

    @property
    def spent(self) -> Budget:
        return Budget(Meter.used, time.monotonic()) - self._opened

    @property
    def left(self) -> Budget:
        return self.budget - self.spent


@contextlib.contextmanager
def enforced(budget: Budget) -> Iterator[Alarm]:
    """The block raises `Overspent` at a metered step too many, or once its time is up."""
    before, Meter.allowed = Meter.allowed, min(Meter.allowed, Meter.used + budget.steps)
    try:
        with Alarm(budget.seconds).armed() as alarm:
            yield alarm
    finally:
        Meter.allowed = before


class Alarm:
    """Ctrl-C by the clock. It ends code that loops, sleeps or waits, but spoils no update.

    Python gives signals to the main thread alone, so on any other this does nothing.
    """

    def __init__(self, seconds: float) -> None:
        self.ring_in(seconds)
        self._has_rung, self._is_over = False, threading.Event()

    def ring_in(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    @contextlib.contextmanager
    def armed(self) -> Iterator[Alarm]:
        if self._deadline == math.inf or threading.current_thread() is not threading.main_thread():
            yield self
            return
        self._usual = signal.signal(signal.SIGINT, self._receive)
        watch = threading.Thread(target=self._watch, daemon=True)
        try:
            watch.start()
            yield self
        finally:
            self._is_over.set()
            watch.join()
            signal.signal(signal.SIGINT, self._usual)

    def _watch(self) -> None:
        while not self._is_over.wait(REPEAT_SECONDS if self._has_rung else LOOK_SECONDS):
            if time.monotonic() >= self._deadline:
                self._has_rung = True
                _signal_main_thread()

    def _receive(self, number: int, frame: Any) -> None:
        if not self._has_rung:
            if callable(self._usual):
                self._usual(number, frame)
        elif not self._is_over.is_set():
            raise OutOfTime


def _signal_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):  # only a signal to the thread itself ends its system call
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        signal.raise_signal(signal.SIGINT)
