"""The progress bar, and its line-by-line form for logs."""

from __future__ import annotations

import sys
from typing import Any

from tqdm import tqdm

from tfagents_lite.settings import checks

_FORMAT = "{n:,}/{total:,} steps{postfix}, {rate_noinv_fmt}, {remaining} left"


def significant(value: float) -> str:
    """Four figures, or all before the point."""
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else str(float(f"{value:.4g}"))


def verbosity(value: Any) -> Any:
    if value not in ("auto", 0, 1, 2):
        raise checks.Wanted('"auto", 0, 1 or 2')
    return value


class Progress:
    """`verbose`: 0 is silent, 1 a bar, 2 a line per tenth, "auto" a bar where one can be drawn."""

    def __init__(self, verbose: Any, total: int) -> None:
        if checks.checked("verbose", verbose, verbosity) == "auto":
            verbose = 1 if sys.stderr.isatty() or "ipykernel" in sys.modules else 2
        self._verbose, self._total = verbose, total
        self._bar: Any = None
        self._tenths = 0

    def update(self, done: int, recent_return: float | None, speed: float) -> None:
        postfix = "" if recent_return is None else f"return {significant(recent_return)}"
        if self._verbose == 1:
            if self._bar is None:
                layout = "{percentage:3.0f}%|{bar:20}| " + _FORMAT
                self._bar = tqdm(
                    total=self._total,
                    initial=done,
                    bar_format=layout,
                    unit=" steps",
                    unit_scale=True,
                )
            self._bar.set_postfix_str(postfix, refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._verbose == 2 and done * 10 // self._total > self._tenths:
            self._tenths = done * 10 // self._total
            left = tqdm.format_interval((self._total - done) / speed)
            parts = (
                f"{done:,}/{self._total:,} steps",
                postfix,
                f"{speed:,.0f} steps/s",
                f"{left} left",
            )
            print(", ".join(filter(None, parts)), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
