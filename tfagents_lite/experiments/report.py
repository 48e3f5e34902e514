"""What `compare` returns."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.experiments import statistics
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.experiments.trial import Result
from tfagents_lite.reporting import plots


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """One agent on one environment. A seed's score is its final policy's mean return.

    `info` has each seed's mean of each of `info_keys`, and `agents` the paths of kept agents.
    """

    steps: int
    preset: bool
    seeds: tuple[int, ...]
    scores: np.ndarray
    solved_at: float | None
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    agents: tuple[Path, ...] = ()

    @property
    def median(self) -> float:
        return float(np.median(self.scores))

    @property
    def iqm(self) -> float:
        """The interquartile mean."""
        return float(statistics.interquartile_mean(self.scores))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95% bootstrap interval of `iqm`; NaN with one seed."""
        return statistics.bootstrap_interval(self.scores)

    @property
    def solved(self) -> float | None:
        """The share of seeds that scored `solved_at` or more, if there is such a score."""
        return None if self.solved_at is None else float(np.mean(self.scores >= self.solved_at))


class Comparison(Mapping[tuple[str, str], Scores]):
    """`comparison[agent, env]` gives `Scores`. It prints as a Markdown table."""

    def __init__(
        self, cells: Sequence[tuple[Cell, Sequence[Result]]], solved_at: Mapping[str, float]
    ) -> None:
        self._results = {(cell.label, cell.env_name): results for cell, results in cells}
        self._scores = {
            (cell.label, cell.env_name): Scores(
                cell.steps,
                cell.preset,
                tuple(result["seed"] for result in results),
                np.array([result["score"] for result in results]),
                solved_at.get(cell.env_name, results[0]["reward_threshold"]),
                _info([result.get("info", {}) for result in results]),
                tuple(result["agent"] for result in results if "agent" in result),
            )
            for cell, results in cells
        }

    def __getitem__(self, key: tuple[str, str]) -> Scores:
        return self._scores[key]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Per environment, the training curves over seeds beside the final scores."""
        curves: dict[str, dict[str, list[plots.Curve]]] = {}
        finals: dict[str, dict[str, plots.Finals]] = {}
        for (agent, env), cell in self.items():
            pairs = (result["curve"] for result in self._results[agent, env])
            curves.setdefault(env, {})[agent] = [(np.array(x), np.array(y)) for x, y in pairs]
            finals.setdefault(env, {})[agent] = cell.scores, cell.iqm, cell.interval
        return plots.plot_comparison(curves, finals, path)

    def __repr__(self) -> str:
        seeds = next(iter(self.values())).seeds
        header = ["Environment", "Agent", "Steps", "Preset", "Median", "IQM (95% interval)"]
        keys = list({key: None for cell in self.values() for key in cell.info})
        rows = [[*header, "Solved", *keys, f"Scores of {_spell_seeds(seeds)}"]]
        rows += [[env, agent, *_summary(cell, keys)] for (agent, env), cell in self.items()]
        rows = [[" ".join(text.replace("|", r"\|").split()) for text in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        widths[-1] = len(rows[0][-1])
        rows.insert(1, ["-" * width for width in widths])
        lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
        notes = list(self._notes())
        return "\n".join([*lines, "", *notes] if notes else lines)

    _repr_markdown_ = __repr__

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _notes(self) -> Iterator[str]:
        for (agent, env), results in self._results.items():
            by_symptom: dict[str, list[tuple[int, str]]] = {}
            for result in results:
                for text in result["warnings"]:
                    by_symptom.setdefault(text.split(". ")[0], []).append((result["seed"], text))
            for found in by_symptom.values():
                yield f"- {agent} on {env}, {_spell_seeds([s for s, _ in found])}: {found[0][1]}"


def _info(runs: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    return {key: np.array([run.get(key, np.nan) for run in runs]) for one in runs for key in one}


def _summary(cell: Scores, keys: Sequence[str]) -> list[str]:
    interval = " ({} to {})".format(*map(_spell, cell.interval)) if len(cell.seeds) > 1 else ""
    solved = "-"
    if cell.solved_at is not None:
        solved = f"{np.sum(cell.scores >= cell.solved_at)}/{len(cell.seeds)} at {cell.solved_at:g}"
    return [
        f"{cell.steps:,}",
        "yes" if cell.preset else "no",
        _spell(cell.median),
        _spell(cell.iqm) + interval,
        solved,
        *(_spell(np.nanmean(cell.info[key])) if key in cell.info else "-" for key in keys),
        ", ".join(map(_spell, cell.scores)),
    ]


def _spell(score: float) -> str:
    return f"{score:.1f}" if abs(score) >= 10 else f"{score:.3g}"


def _spell_seeds(seeds: Sequence[int]) -> str:
    if len(seeds) > 2 and list(seeds) == list(range(seeds[0], seeds[0] + len(seeds))):
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
