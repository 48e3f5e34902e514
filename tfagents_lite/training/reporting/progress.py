"""The progress bar, and its line-by-line form for logs."""

from __future__ import annotations

import math
import sys
from typing import Any

from tqdm import tqdm

from tfagents_lite.evidence import significant
from tfagents_lite.settings import checks

_FORMAT = "{n:,}/{total:,}{unit}{postfix}, {rate_noinv_fmt}, {remaining} left"
_COUNTER = "{n:,}{unit}{postfix}, {rate_noinv_fmt}"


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
        self._verbose, self._total = verbose, int(total) if math.isfinite(total) else None
        layout = _FORMAT if self._total else _COUNTER
        layout = "{percentage:3.0f}%|{bar:20}| " * (verbose == 1 and bool(self._total)) + layout
        self._style: dict[str, Any] = {"bar_format": layout, "unit": f" {unit}", "unit_scale": True}
        self._bar: Any = None
        self._lines = 0

    def update(self, done: int, score: float | None, speed: float, name: str = "return") -> None:
        postfix = "" if score is None or math.isnan(score) else f"{name} {significant(score)}"
        lines = done * 10 // self._total if self._total else (done // 1000).bit_length()
        if self._verbose == 1:
            if self._bar is None:
                self._bar = tqdm(total=self._total, initial=done, **self._style)
            self._bar.set_postfix_str(postfix, refresh=False)
            self._bar.update(done - self._bar.n)
        elif self._verbose == 2 and lines > self._lines:
            self._lines, style = lines, {"rate": speed, "postfix": postfix, **self._style}
            print(tqdm.format_meter(done, self._total, 1, **style), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
