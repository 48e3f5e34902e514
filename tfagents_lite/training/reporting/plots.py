"""Learning curves of a `History`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.errors import SettingError, import_extra
from tfagents_lite.system.files import local_path

Destination = str | os.PathLike[str] | None
Curve = tuple[np.ndarray, np.ndarray]  # steps and returns
Finals = tuple[np.ndarray, float, tuple[float, float]]  # scores, their middle and its interval
POINTS = 100


def plot_history(history: Any, names: Sequence[str], path: Destination, strict: bool = True) -> Any:
    """Unless `strict`, a name that the history does not have yet gets an empty panel."""
    names, steps = [names] if isinstance(names, str) else names, history.episode_steps
    evaluations, logged = history.evaluations, history.logged
    limited = [
        name.removeprefix("multiplier/") for name in logged if name.startswith("multiplier/")
    ]
    names = names or [name for key in limited for name in (key, f"multiplier/{key}")]
    lines = {key: _means(steps, values) for key, values in history.episode_info.items()}
    lines |= {f"info/{key}": line for key, line in lines.items()}
    for table in (history.logged, history.metrics):
        lines |= {name: _present(table["steps"], values) for name, values in table.items()}
    known = [*lines, *evaluations, *(c.partition("info/")[2] for c in evaluations if "info/" in c)]
    if unknown := [name for name in names if strict and history.metrics and name not in known]:
        listed = ", ".join(name for name in dict.fromkeys(known) if "info/" not in name)
        raise SettingError(f"No metric {unknown[0]!r}; this history has {listed}.")

    def draw_evaluations(axis: Any, wanted: str) -> None:
        columns = [name for name in evaluations if f"/{name}".endswith(f"/{wanted}")]
        columns = [name for name in columns if ("info/" in name) == ("info/" in wanted)]
        for index, name in enumerate(columns, 1):
            points = _present(evaluations["steps"], evaluations[name])
            label = name.removesuffix(wanted).rstrip("/") or "evaluation"
            axis.plot(*points, "o-", ms=4, color=f"C{index}", label=label)

    figure, (axis, *others) = _panels(1 + len(names))
    if len(steps):
        thinned = slice(None, None, 1 + len(steps) // 5000)
        returns = history.episode_returns[thinned]
        axis.plot(steps[thinned], returns, ".", ms=2.5, alpha=0.3, label="episodes")
        axis.plot(*curve(history), color="C0", lw=2, label="mean")
    draw_evaluations(axis, "mean")
    _label_returns(axis)
    for other, name in zip(others, names, strict=True):
        other.plot(*lines.get(name, ((), ())), label="training" if name in lines else None)
        draw_evaluations(other, name if name in evaluations else f"info/{name}")
        if name in limited and f"greedy/{name}" in lines:
            other.plot(*lines[f"greedy/{name}"], "k.", label="greedy trials")
        other.set_ylabel(name.replace("_", " "))
        if len(other.lines) > 1:
            other.legend()
        elif name not in known:
            other.text(0.5, 0.5, "not logged so far", ha="center", transform=other.transAxes)
    return finish(figure, path)


def plot_groups(title: str, groups: Mapping[str, Sequence[Curve]], path: Destination) -> Any:
    figure, (axis,) = _panels(1)
    _draw_bands(axis, title, groups)
    return finish(figure, path)


def plot_comparison(
    curves: Mapping[str, Mapping[str, Sequence[Curve]]],
    finals: Mapping[str, Mapping[str, Finals]],
    path: Destination,
) -> Any:
    """A row per environment: training curves, and every seed's final score."""
    figure, axes = _panels(2 * len(curves), columns=2)
    for title, left, right in zip(curves, axes[::2], axes[1::2], strict=True):
        _draw_bands(left, title, curves[title])
        for place, (scores, middle, interval) in enumerate(finals[title].values()):
            spread = np.linspace(-0.25, 0.05, len(scores))
            right.plot(place + spread, scores, "o", ms=4, alpha=0.55, color=f"C{place}")
            right.plot([place + 0.2] * 2, interval, lw=2, color=f"C{place}")
            right.plot(place + 0.2, middle, "D", ms=6, color=f"C{place}")
        labels = list(finals[title])
        slant = {"rotation": 25, "ha": "right"} if len("".join(labels)) > 32 else {}
        right.set_xticks(range(len(labels)), labels, **slant)
        right.set(xlabel="", ylabel="final greedy score", xlim=(-0.6, len(labels) - 0.4))
        right.set_title("● seeds   ◆ interquartile mean, 95% interval", fontsize="medium")
    return finish(figure, path)


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Raises now what saving a figure there would raise after the work is done."""
    target = local_path(path)
    canvas = import_extra("matplotlib.backend_bases", "plot").FigureCanvasBase
    if target.suffix.lower()[1:] not in canvas.get_supported_filetypes():
        raise SettingError(f"A plot's name must end in .png, .svg or .pdf, not {target.name!r}.")
    return target


def curve(history: Any) -> Curve:
    return _means(history.episode_steps, history.episode_returns)


def _present(steps: np.ndarray, values: np.ndarray) -> Curve:
    return steps[~np.isnan(values)], values[~np.isnan(values)]


def _means(steps: np.ndarray, returns: np.ndarray) -> Curve:
    """In equal spans of steps, each long enough to hold a few episodes."""
    steps, returns = _present(steps, returns)
    if not len(steps):
        return returns, returns
    spans = max(1, min(POINTS // 2, len(steps) // 3))
    span = (steps - steps[0]) * spans // (steps[-1] - steps[0] + 1)
    counts = np.bincount(span)
    x, y = (
        np.bincount(span, values)[counts > 0] / counts[counts > 0] for values in (steps, returns)
    )
    return x, y


def _draw_bands(axis: Any, title: str, groups: Mapping[str, Sequence[Curve]]) -> None:
    """Per label, the median over runs in a band from the lowest to the highest."""
    for index, (label, runs) in enumerate(groups.items()):
        if not (curves := [run for run in runs if len(run[0])]):
            continue
        # A run that stopped early keeps its last value, so the band always covers the same runs.
        grid = np.linspace(min(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), POINTS)
        low, middle, high = np.percentile([np.interp(grid, *c) for c in curves], [0, 50, 100], 0)
        count = f" ({len(curves)} runs)" if len(curves) > 1 else ""
        marker = "o" if grid[0] == grid[-1] else ""
        axis.plot(grid, middle, color=f"C{index}", lw=2, marker=marker, label=label + count)
        axis.fill_between(grid, low, high, color=f"C{index}", alpha=0.18, lw=0)
    axis.set_title(title)
    _label_returns(axis)


def _label_returns(axis: Any) -> None:
    axis.set_ylabel("episode return")
    if axis.lines:
        axis.legend()
    else:
        axis.text(0.5, 0.5, "no episode has finished", ha="center", transform=axis.transAxes)


def _panels(count: int, columns: int | None = None) -> tuple[Any, list[Any]]:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    ticker = import_extra("matplotlib.ticker", "plot")
    columns = columns or (2 if count == 4 else min(count, 3))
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


def finish(figure: Any, path: Destination) -> Any:
    pyplot = import_extra("matplotlib.pyplot", "plot")
    if path is not None:
        pyplot.close(figure)
        target = check_destination(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(target, dpi=110)
    # A notebook shows the returned figure; left open, it would show it twice.
    elif "ipykernel" in sys.modules and "inline" in pyplot.get_backend():
        pyplot.close(figure)
    return figure
