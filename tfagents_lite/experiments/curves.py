"""`plot_runs`: learning curves of runs that have been made already."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.training.reporting import plots
from tfagents_lite.training.reporting.history import History


def plot_runs(runs: Any, path: str | os.PathLike[str] | None = None, *, title: str = "") -> Any:
    """A Matplotlib figure with a line per label: the median of its runs, in a band of their range.

    A run is a `History` or a `log_dir`. `runs` is a dict from a label to a run or a list of runs,
    or only the list.
    """
    groups = runs if isinstance(runs, Mapping) else {"return": runs}
    curves = {str(name): list(map(plots.curve, _histories(one))) for name, one in groups.items()}
    if not curves or not all(curves.values()):
        raise SettingError("plot_runs needs at least one run for each label.")
    return plots.plot_groups(title, curves, path)


def _histories(runs: Any) -> list[History]:
    if isinstance(runs, History):
        return [runs]
    if isinstance(runs, str | os.PathLike):
        return [History.read(runs)]
    if not isinstance(runs, Iterable):
        raise SettingError(f"A run must be a History or a log_dir; got {runs!r:.80}.")
    return [history for run in runs for history in _histories(run)]
