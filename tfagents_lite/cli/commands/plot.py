"""usage: tfagents-lite plot RUN_FOLDER... [--output=curves.png]

One run gives its episodes, evaluations and chosen metrics. Several, or a folder that holds several,
give a line for each set of settings, with a band over its seeds.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tfagents_lite.cli import parsing, values
from tfagents_lite.cli.hyperparameters import spell
from tfagents_lite.errors import LoadError, SettingError
from tfagents_lite.experiments import plot_runs
from tfagents_lite.system.files import local_path
from tfagents_lite.training.reporting.history import SETTINGS_FILE, History

# More differing settings than this would make a legend unreadable.
MAX_NAMED = 3


def run(line: parsing.CommandLine) -> None:
    line.text("output", "curves.png", "the picture to write: .png, .svg or .pdf")
    line.text("metrics", None, "for one run: columns of metrics.csv, such as entropy,loss")
    found = (run for text in line.parse(positional=True) for run in _runs_in(text))
    runs = list(dict.fromkeys(found))
    if not runs:
        raise SettingError("plot takes one or more run folders: plot FOLDER...")
    if len(runs) == 1:
        History.read(runs[0]).plot(values.names(line["metrics"]), line["output"])
    elif line["metrics"]:
        raise SettingError(f"--metrics needs one run, and this names {len(runs)}.")
    else:
        plot_runs(group_by_settings(runs), line["output"])
    print(f"Wrote {line['output']}")


def group_by_settings(runs: list[Path]) -> dict[str, list[Path]]:
    """Runs that differ only in their seed share a label, which says what sets them apart."""
    described = {run: _describe(run) for run in runs}
    several_envs = len({env for _, env, _ in described.values()}) > 1
    groups: dict[str, list[Path]] = {}
    for run, (agent, env, settings) in described.items():
        peers = {peer: s for peer, (a, e, s) in described.items() if (a, e) == (agent, env)}
        differing = [
            f"{name}={spell(value)}"
            for name, value in settings.items()
            if any(other.get(name) != value for other in peers.values())
        ]
        if len(differing) > MAX_NAMED or len("".join(differing)) > 80:
            differing = [f"as in {next(p for p, s in peers.items() if s == settings)}"]
        label = ", ".join([f"{agent} on {env}" if several_envs else agent, *differing])
        groups.setdefault(label, []).append(run)
    return groups


def _runs_in(text: str) -> list[Path]:
    folder = local_path(text)
    marks = (mark for name in ("episodes.csv", "metrics.csv") for mark in folder.rglob(name))
    if not (runs := sorted({mark.parent for mark in marks})):
        raise LoadError(f"{text} is no run folder, and holds none: no episodes.csv was found.")
    return [folder] if folder in runs else runs


def _describe(run: Path) -> tuple[str, str, dict[str, Any]]:
    try:
        stored = json.loads((run / SETTINGS_FILE).read_bytes())
        settings = {name: value for name, value in stored["settings"].items() if name != "seed"}
        return stored["agent"], stored["env"]["name"], settings
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return str(run), "an unknown environment", {}
