"""What one decision may spend: simulations, seconds or both."""

from __future__ import annotations

import math
import time

AIM = 0.9  # of the seconds, so that the last simulations end in time to count
FEWEST = 2  # simulations that a decision begins with, however slow the one before was


class SearchOver(Exception):
    """Ends a search, which answers with the best that it has found."""


class Allowance:
    """Its clock starts as it is made. The decision `before` tells how long a simulation takes."""

    def __init__(
        self, simulations: int | None, seconds: float | None, before: Allowance | None
    ) -> None:
        self._simulations, self._seconds = simulations or math.inf, seconds or math.inf
        self._start = self._latest = time.perf_counter()
        self._used = 0
        self._earlier: tuple[float, int] = before._earlier if before else (0.0, 0)
        if before and before._used:
            self._earlier = before._latest - before._start, before._used

    def room(self, share: float = 1.0) -> int:
        """How many more simulations fit before this share of the budget is spent."""
        room = share * self._simulations - self._used
        if self._seconds < math.inf:
            left = share * AIM * self._seconds - (time.perf_counter() - self._start)
            seconds, used = self._earlier
            seconds, used = seconds + self._latest - self._start, used + self._used
            expected = left * used / seconds if used and seconds else 0
            least = FEWEST if left > 0 and not (self._used and seconds) else 0
            room = min(room, max(expected, least))
        return max(int(room), 0)

    def spend(self, simulations: int) -> None:
        self._used, self._latest = self._used + simulations, time.perf_counter()

    def check_clock(self) -> None:
        if time.perf_counter() - self._start > self._seconds:
            raise SearchOver
