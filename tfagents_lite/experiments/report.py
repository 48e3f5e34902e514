"""What `compare` returns."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.experiments import statistics
from tfagents_lite.experiments.running.cells import Cell
from tfagents_lite.experiments.running.runs import Result
from tfagents_lite.experiments.tables import TextTable
from tfagents_lite.training.reporting import plots


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """One agent on one environment. A seed's score is its final policy's mean return.

    `info` has each seed's mean of each of `info_keys`, and `agents` the paths of kept agents.
    `costs` has each seed's mean for each key of `limits`, and `excess` that of its evaluation.
    `kept` says for each seed whether its episodes showed that it keeps them.
    """

    steps: int
    preset: bool
    seeds: tuple[int, ...]
    scores: np.ndarray
    solved_at: float | None
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    agents: tuple[Path, ...] = ()
    costs: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    limits: dict[str, float] = dataclasses.field(default_factory=dict)
    excess: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1))
    kept: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(1, bool))

    @property
    def keeps_limits(self) -> bool:
        """Whether every seed's policy was shown to."""
        return bool(self.kept.all())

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
        """The share of seeds that kept their limits and scored `solved_at` or more, if any."""
        if self.solved_at is None:
            return None
        return float(np.mean((self.scores >= self.solved_at) & self.kept))


class Comparison(Mapping[tuple[str, str], Scores]):
    """`comparison[agent, env]` gives `Scores`. It prints as a Markdown table."""

    def __init__(
        self,
        by_seed: Mapping[Cell, Mapping[int, Result]],
        seeds: Sequence[int],
        solved_at: Mapping[str, float],
    ) -> None:
        cells = [(cell, [results[seed] for seed in seeds]) for cell, results in by_seed.items()]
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
                _info([result.get("costs", {}) for result in results]),
                results[0].get("limits", {}),
                np.array([result.get("excess", 0.0) for result in results]),
                np.array([_has_kept(result) for result in results]),
            )
            for cell, results in cells
        }

    def __getitem__(self, key: tuple[str, str]) -> Scores:
        return self._scores[key]

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def ranked(self) -> list[tuple[str, str]]:
        """The keys, best first for each environment: by `iqm`, but limits come before that."""
        envs = [env for _, env in self]
        ranks = {k: (envs.index(k[1]), row.excess.mean(), -row.iqm) for k, row in self.items()}
        return sorted(ranks, key=ranks.__getitem__)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Per environment, the training curves over seeds beside the final scores."""
        curves: dict[str, dict[str, list[plots.Curve]]] = {}
        finals: dict[str, dict[str, plots.Finals]] = {}
        for (agent, env), cell in self.items():
            pairs = [result["curve"] for result in self._results[agent, env]]
            agent += " (over its limits)" * bool(cell.excess.any())
            curves.setdefault(env, {})[agent] = [(np.array(x), np.array(y)) for x, y in pairs]
            finals.setdefault(env, {})[agent] = cell.scores, cell.iqm, cell.interval
        return plots.plot_comparison(curves, finals, path)

    def __repr__(self) -> str:
        keys = list({key: None for cell in self.values() for key in cell.info})
        costs = list({key: None for cell in self.values() for key in cell.limits})
        table = TextTable(
            _row(*key, self[key], costs, keys) for key in (self.ranked() if costs else self)
        )
        notes = list(self._notes())
        return "\n".join([table.markdown(), "", *notes] if notes else [table.markdown()])

    _repr_markdown_ = __repr__

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _notes(self) -> Iterator[str]:
        for (agent, env), results in self._results.items():
            by_symptom: dict[str, list[tuple[int, str]]] = {}
            for result in results:
                for text in (*result["warnings"], *_doubts(result)):
                    by_symptom.setdefault(text.split(". ")[0], []).append((result["seed"], text))
            for found in by_symptom.values():
                yield f"- {agent} on {env}, {_spell_seeds([s for s, _ in found])}: {found[0][1]}"


def _has_kept(result: Result) -> bool:
    verdicts = result.get("limit_verdicts", {}).values()
    return not result.get("excess") and all(verdict == "kept" for verdict in verdicts)


def _doubts(result: Result) -> Iterator[str]:
    for key, verdict in result.get("limit_verdicts", {}).items():
        if verdict.startswith("cannot tell"):
            yield f"The limit on {key} is in doubt. These episodes {verdict}."


def _info(runs: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    return {key: np.array([run.get(key, np.nan) for run in runs]) for one in runs for key in one}


def _row(
    label: str, env: str, cell: Scores, costs: Sequence[str], keys: Sequence[str]
) -> dict[str, str]:
    count = len(cell.seeds)
    spread = "{} to {}".format(*map(_spell, cell.interval)) if np.ptp(cell.scores) else "identical"
    row = {"Environment": env, "Agent": label, "Steps": f"{cell.steps:,}"}
    row["Preset"], row["Median"] = "yes" if cell.preset else "no", _spell(cell.median)
    row["IQM (95% interval)"] = _spell(cell.iqm) + f" ({spread})" * (count > 1)
    row["Solved"] = "-"
    if cell.solved is not None:
        row["Solved"] = f"{round(cell.solved * count)}/{count} at {cell.solved_at:g}"
    if costs:
        row["Limits kept"] = f"{cell.kept.sum()}/{count}" if cell.limits else "-"
    spent = {k: f"{_spell(v.mean())} (limit {cell.limits[k]:g})" for k, v in cell.costs.items()}
    measured = {key: _spell(np.nanmean(values)) for key, values in cell.info.items()}
    for names, texts in ((costs, spent), (keys, measured)):
        for key in names:  # which may be a heading already
            row[f"info[{key!r}]" if key in row else key] = texts.get(key, "-")
    return row | {f"Scores of {_spell_seeds(cell.seeds)}": ", ".join(map(_spell, cell.scores))}


def _spell(score: float) -> str:
    return f"{score:.1f}" if abs(score) >= 10 else f"{score:.3g}"


def _spell_seeds(seeds: Sequence[int]) -> str:
    if len(seeds) > 2 and list(seeds) == list(range(seeds[0], seeds[0] + len(seeds))):
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
