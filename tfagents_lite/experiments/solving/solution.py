"""What `solve` found, in words."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from tfagents_lite.evaluation.scores import Difference, Evaluation, interval
from tfagents_lite.experiments.solving import page
from tfagents_lite.experiments.solving.probing import Candidate
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.reporting.progress import significant


@dataclasses.dataclass(eq=False, repr=False)
class Solution:
    """`agent` is the winner, which can act, export, save and train on.

    `scores` has the `Evaluation` of "policy", "random" and any "baseline" on the same episodes,
    none of which chose the winner. `steps` counts every step, if the budget had a number of them.
    """

    agent: Any
    task: Task
    name: str
    winner: Candidate
    candidates: list[Candidate]
    scores: dict[str, Evaluation]
    warnings: list[str]
    budget: Mapping[str, Any]
    seconds: float
    steps: int | None

    @property
    def is_success(self) -> bool:
        """Whether it keeps its limits, and clearly beats the baseline or, with none, random play.

        To keep limits that the other breaks is to beat it.
        """
        own, rival = self.scores["policy"], self.scores[self._rival]
        return own.keeps_limits and (own.versus(rival).low > 0 or not rival.keeps_limits)

    @property
    def verdict(self) -> str:
        """One sentence, with any bad news first."""
        own, rival = self.scores["policy"], page.NAMES[self._rival].lower()
        if not own.keeps_limits:
            return "The policy does not keep its limits."
        if not self.scores[self._rival].keeps_limits:
            return f"The policy keeps its limits, which {rival} does not."
        if self.is_success:
            return f"The policy beats {rival}{' and keeps its limits' * bool(own.limits)}."
        how = "worse" if own.versus(self.scores[self._rival]).high < 0 else "not clearly better"
        return f"The policy does not beat {rival}: it is {how}."

    @property
    def code(self) -> str:
        """The calls that build and train an agent like the winner."""
        own, settings = self.winner, self.winner.settings | {**self.task.settings}
        env = _spelled(self.task.env, "env")
        listed = "".join(f", {name}={_spelled(x, name)}" for name, x in settings.items())
        lines = [f"agent = tfl.{own.agent}({env}, seed={self.task.seed}{listed})"]
        if own.warm_steps:
            making = "".join(
                f", {name}={_spelled(x, name)}" for name, x in self.task.making.items()
            )
            rule = _spelled(self.task.baseline, "baseline")
            logs = f"tfl.collect({rule}, {env}, {own.warm_steps:_}, clip_actions=True{making})"
            lines.append(f"agent.imitate({logs})")
        return "\n".join([*lines, f"agent.fit({own.steps:_})"])

    def rows(self) -> list[dict[str, str]]:
        """The table of scores, as text."""
        own, rows = self.scores["policy"], []
        for name in (name for name in page.NAMES if name in self.scores):
            score = self.scores[name]
            row = {"": page.NAMES[name], "Return": _shown(interval(score.returns))}
            row["The policy's gain"] = "" if score is own else _shown(own.versus(score))
            for key, limit in score.limits.items():
                row[f"{key} (limit {limit:g})"] = significant(float(score.costs[key].mean()))
            rows.append(row)
        return rows

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that needs no network."""
        page.write(self, path)

    def __repr__(self) -> str:
        rows = self.rows()
        cells = [[*rows[0]], *([*row.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = ["   ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
        count = len(self.scores["policy"].returns)
        state = ", and was still improving" * self.winner.is_improving
        return "\n".join([
            self.verdict,
            *table,
            f"Means of {count} fresh episodes, with 95% intervals.",
            f"The winner is {self.winner.label}{state}. To train it again:",
            self.code,
            *(f"Warning: {text}" for text in self.warnings),
        ])  # fmt: skip

    @property
    def _rival(self) -> str:
        return "baseline" if "baseline" in self.scores else "random"


def _shown(found: Difference) -> str:
    mean, low, high = map(significant, (found.mean, found.low, found.high))
    return f"{mean} (in every episode)" if found.low == found.high else f"{mean} ({low} to {high})"


def _spelled(value: Any, otherwise: str) -> str:
    """As code where that is possible, and else the name of a variable."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(_spelled(item, otherwise) for item in value)}]"
    if isinstance(value, str | int | float | dict | None):
        return repr(value)
    name = getattr(value, "__name__", "")
    return name if name.isidentifier() else otherwise
