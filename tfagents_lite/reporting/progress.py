"""The progress bar, and its line-by-line form for logs."""

from __future__ import annotations

import math
import sys
from typing import Any

from tqdm import tqdm

from tfagents_lite.settings import checks

_FORMAT = "{n:,}/{total:,}{unit}{postfix}, {rate_noinv_fmt}, {remaining} left"
_COUNTER = "{n:,}{unit}{postfix}, {rate_noinv_fmt}"


def significant(value: float) -> str:
    """Four figures, or all before the point."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else str(float(f"{value:.4g}"))


def verbosity(value: Any) -> Any:
    if value not in ("auto", 0, 1, 2):
        raise checks.Wanted('"auto", 0, 1 or 2')
    return value


class Progress:
    """`verbose`: 0 is silent, 1 a bar, 2 a line per tenth, "auto" a bar where one can be drawn.

    An infinite `total` gets a counter for a bar, and a line each time the count has doubled.
    """

    def __init__(self, verbose: Any, total: float, unit: str = "steps") -> None:
        if checks.checked("verbose", verbose, verbosity) == "auto":
            verbose = 1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 2
        self._verbose, self._unit = verbose, unit
        self._total = int(total) if math.isfinite(total) else None
        self._bar: Any = None
        self._lines = 0

    def update(self, done: int, score: float | None, speed: float, name: str = "return") -> None:
        postfix = "" if score is None else f"{name} {significant(score)}"
        total, unit = self._total, self._unit
        if self._verbose == 1:
            if self._bar is None:
                layout = "{percentage:3.0f}%|{bar:20}| " + _FORMAT if total else _COUNTER
                self._bar = tqdm(
                    total=total, initial=done, bar_format=layout, unit=f" {unit}", unit_scale=True
                )
            self._bar.set_postfix_str(postfix, refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._verbose == 2:
            lines = done * 10 // total if total else (done // 1000).bit_length()
            if lines > self._lines:
                self._lines = lines
                parts = (
                    f"{done:,}/{total:,} {unit}" if total else f"{done:,} {unit}",
                    postfix,
                    f"{speed:,.0f} {unit}/s",
                    f"{tqdm.format_interval((total - done) / speed)} left" if total else "",
                )
                print(", ".join(filter(None, parts)), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
