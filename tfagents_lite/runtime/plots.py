"""Learning curves."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tfagents_lite.errors import SettingError, import_extra

if TYPE_CHECKING:
    from tfagents_lite.runtime.history import History

Destination = str | os.PathLike[str] | None
POINTS = 100


def plot_history(history: History, metrics: Sequence[str], path: Destination) -> Any:
    columns = history.metrics
    if unknown := [name for name in metrics if columns and name not in columns]:
        raise SettingError(f"No metric {unknown[0]!r}; this history has {', '.join(columns)}.")
    figure, (axis, *others) = _panels(1 + len(metrics))
    steps, returns = history.episode_steps, history.episode_returns
    if len(steps):
        thinned = slice(None, None, 1 + len(steps) // 5000)
        axis.plot(steps[thinned], returns[thinned], ".", ms=2.5, alpha=0.3, label="episodes")
        axis.plot(*_curve(history), color="C0", lw=2, label="mean")
    if evaluations := history.evaluations:
        axis.plot(
            evaluations["steps"], evaluations["mean"], "o-", ms=4, color="C1", label="evaluation"
        )
    if axis.lines:
        axis.legend()
    else:
        axis.text(0.5, 0.5, "no episode has finished", ha="center", transform=axis.transAxes)
    axis.set_ylabel("episode return")
    for other, name in zip(others, metrics, strict=True):
        other.plot(columns.get("steps", ()), columns.get(name, ()))
        other.set_ylabel(name.replace("_", " "))
    return _finish(figure, path)


def plot_groups(panels: Mapping[str, Mapping[str, Sequence[History]]], path: Destination) -> Any:
    """A panel per title; per label, the median over runs in a band from the lowest to the highest."""
    figure, axes = _panels(len(panels))
    labels = list(dict.fromkeys(label for groups in panels.values() for label in groups))
    for axis, (title, groups) in zip(axes, panels.items(), strict=True):
        for label, runs in groups.items():
            curves = [_curve(run) for run in runs if len(run.episode_returns)]
            if not curves:
                continue
            # Only as far as every run got, so that the band always covers the same runs.
            grid = np.linspace(max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves), POINTS)
            low, middle, high = np.percentile(
                [np.interp(grid, *c) for c in curves], [0, 50, 100], 0
            )
            colour = f"C{labels.index(label)}"
            count = f" ({len(curves)} runs)" if len(curves) > 1 else ""
            axis.plot(grid, middle, color=colour, lw=2, label=label + count)
            axis.fill_between(grid, low, high, color=colour, alpha=0.18, lw=0)
        axis.set(title=title, ylabel="episode return")
        if axis.lines:
            axis.legend()
    return _finish(figure, path)


def take_png(figure: Any) -> bytes:
    """The figure as a PNG. It is closed, so that it is not shown a second time."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=90)
    import_extra("matplotlib.pyplot", "plot").close(figure)
    return picture.getvalue()


def _curve(history: History) -> tuple[np.ndarray, np.ndarray]:
    """Mean return in equal spans of steps, each long enough to hold a few episodes."""
    steps, returns = history.episode_steps, history.episode_returns
    spans = max(1, min(POINTS // 2, len(steps) // 3))
    span = (steps - steps[0]) * spans // (steps[-1] - steps[0] + 1)
    counts = np.bincount(span)
    x, y = (
        np.bincount(span, values)[counts > 0] / counts[counts > 0] for values in (steps, returns)
    )
    return x, y


def _panels(count: int) -> tuple[Any, list[Any]]:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    ticker = import_extra("matplotlib.ticker", "plot")
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    size = (7.0, 3.8) if count == 1 else (4.4 * columns, 3.2 * rows)
    figure = pyplot.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for axis in axes:
        axis.set_xlabel("environment steps")
        axis.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axis.grid(alpha=0.25)
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _finish(figure: Any, path: Destination) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    if path is not None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110)
    # A notebook shows the returned figure; left open, it would show it twice.
    if path is not None or ("ipykernel" in sys.modules and "inline" in pyplot.get_backend()):
        pyplot.close(figure)
    return figure
