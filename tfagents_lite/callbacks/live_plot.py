"""A learning curve that grows in a notebook."""

from __future__ import annotations

import io
import time
from collections.abc import Sequence

from tfagents_lite.callbacks.callback import Callback
from tfagents_lite.errors import import_extra
from tfagents_lite.training.hooks import Logs
from tfagents_lite.training.reporting import plots


class LivePlot(Callback):
    """Redraws `history.plot(metrics)` in a notebook, at most once in `seconds`."""

    def __init__(
        self, metrics: Sequence[str] = (), *, every: int = 2000, seconds: float = 2.0
    ) -> None:
        super().__init__(every)
        self._display = import_extra("IPython.display", "notebooks")
        self._pyplot = import_extra("matplotlib.pyplot", "plot")
        self._metrics, self._seconds = metrics, seconds

    def on_train_begin(self, logs: Logs) -> None:
        self._handle, self._due = None, 0.0

    def on_period(self, logs: Logs) -> None:
        if time.monotonic() >= self._due:
            self._draw()

    def on_train_end(self, logs: Logs) -> None:
        self._draw()

    def _draw(self) -> None:
        figure = plots.plot_history(self.agent.history, self._metrics, None, strict=False)
        figure.savefig(png := io.BytesIO(), format="png", dpi=90)
        self._pyplot.close(figure)  # or it would be shown a second time
        picture = self._display.Image(png.getvalue())
        if self._handle is None:
            self._handle = self._display.display(picture, display_id=True)
        else:
            self._handle.update(picture)
        self._due = time.monotonic() + self._seconds
