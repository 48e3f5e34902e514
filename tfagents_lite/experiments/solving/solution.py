"""What `solve` found, in words."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfagents_lite.evidence import Difference, LimitVerdict, allowance, interval, significant
from tfagents_lite.experiments.solving import page
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.recipe import recipe
from tfagents_lite.experiments.solving.referee import NAMES
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.experiments.tables import TextTable
from tfagents_lite.policies.scores import Evaluation

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent


@dataclasses.dataclass(eq=False, repr=False)
class Solution:
    """`agent` is the winner, which can act, export, save and train on.

    `scores` has the `Evaluation` of "policy", "random" and any "baseline" on the same episodes,
    none of which chose the winner. `doubt` says why they allow no verdict, if they do not.
    `steps` counts every step, if the budget had a number of them.
    """

    agent: Agent
    task: Task
    name: str
    winner: Candidate
    candidates: list[Candidate]
    scores: dict[str, Evaluation]
    doubt: str
    warnings: list[str]
    budget: Mapping[str, Any]
    seconds: float
    steps: int | None

    @property
    def is_success(self) -> bool:
        """Whether whole episodes show that it keeps its limits and beats the baseline.

        With no baseline, that is random play. To keep limits that the other breaks is to beat it.
        """
        if self.doubt or not self.scores["policy"].keeps_limits:
            return False
        return self._gain.verdict == "better" or bool(self._limits(self.task.rival, "broken"))

    @property
    def verdict(self) -> str:
        """In plain words, with any bad news first."""
        sentences = []
        if broken := self._limits("policy", "broken"):
            sentences.append(f"The policy does not keep its limits: {self._spent(broken)}.")
        if self.doubt:
            sentences.append(f"No verdict: {self.doubt}.")
        for key, found in self._limits("policy", "cannot tell").items():
            spent = self._spent({key: found})
            if found.mean > allowance(self.scores["policy"].limits[key]):
                sentences.append(f"The policy was over its limit: {spent}.")
            if not self.doubt:
                sentences.append(self._unsure(f"the policy keeps its limit on {key}", found))
        if not (self.doubt or broken):
            sentences.append(self._against_rival())
        return " ".join(sentences)

    @property
    def code(self) -> str:
        """The calls that build and train an agent like the winner."""
        return recipe(self.task, self.winner)

    def rows(self) -> list[dict[str, str]]:
        """The table of scores, as text."""
        own, rows = self.scores.get("policy"), []
        for name in (name for name in NAMES if name in self.scores):
            score = self.scores[name]
            row = {"": NAMES[name], "Return": _shown(interval(score.returns), score.returns)}
            row["The policy's gain"] = ""
            if own and score is not own and own.seeds == score.seeds and not self.doubt:
                row["The policy's gain"] = _shown(own.versus(score), own.returns - score.returns)
            for key, found in score.limit_verdicts.items():
                heading = f"{key} (limit {score.limits[key]:g})"
                is_said = not self.doubt or found.verdict == "broken"
                row[heading] = significant(found.mean) + f" ({found.verdict})" * is_said
            rows.append(row)
        return rows

    @property
    def _caption(self) -> str:
        """What the table's figures are."""
        if self.doubt:
            return "These figures are of the episodes that were played, and may not compare."
        own = self.scores["policy"]
        text = f"Means of {_episodes(own)} that took no part in training, with 95% intervals."
        if len(own.outcomes):
            rival = NAMES[self.task.rival].lower()
            text += f" Against {rival}: {own.wins} won, {own.draws} drawn, {own.losses} lost."
        return text

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that needs no network."""
        sections = [page.heading(self.name, self.verdict, self.is_success)]
        sections.append(page.scores(self.rows(), self._caption))
        if not self.doubt:
            sections.append(page.episodes(self.scores, self.task.rival))
        sections += [page.race(self.candidates, self.winner), page.notes(self.warnings)]
        if not self.budget["steps"]:  # which a film would pass
            sections.append(page.film(self.agent))
        page.write(path, [*sections, page.closing(self.code, self.seconds, self.steps)])

    def __repr__(self) -> str:
        state = ", and was still improving" * self.winner.is_improving
        table = [TextTable(rows).text(), self._caption] if (rows := self.rows()) else []
        return "\n".join([
            self.verdict,
            *table,
            f"The winner is {self.winner.label}{state}. To train it again:",
            self.code,
            *(f"Warning: {text}" for text in self.warnings),
        ])  # fmt: skip

    @property
    def _gain(self) -> Difference:
        return self.scores["policy"].versus(self.scores[self.task.rival])

    def _against_rival(self) -> str:
        own, rival, gain = self.scores["policy"], NAMES[self.task.rival].lower(), self._gain
        if not own.keeps_limits:  # so this must not read as a success
            return f"Its return against {rival}'s: {gain.words}."
        if self._limits(self.task.rival, "broken"):
            return f"The policy keeps its limits, which {rival} does not."
        if gain.verdict == "better":
            return f"The policy beats {rival}{' and keeps its limits' * bool(own.limits)}."
        if gain.verdict == "worse":
            return f"The policy does not beat {rival}: it is worse."
        if gain.episodes_needed is None:
            return f"The policy does not beat {rival}: {_episodes(own)} cannot tell them apart."
        return self._unsure(f"the policy beats {rival}", gain)

    def _unsure(self, claim: str, found: Difference | LimitVerdict) -> str:
        more = (
            f"about {found.episodes_needed:,} would" if found.episodes_needed else "nor would more"
        )
        return f"{_episodes(self.scores['policy'])} cannot tell whether {claim}; {more}."

    def _limits(self, name: str, verdict: str) -> dict[str, LimitVerdict]:
        found = self.scores[name].limit_verdicts if name in self.scores else {}
        return {key: one for key, one in found.items() if one.verdict == verdict}

    def _spent(self, found: Mapping[str, LimitVerdict]) -> str:
        limits = self.scores["policy"].limits
        return ", ".join(
            f"{key} was {significant(one.mean)} (limit {limits[key]:g})"
            for key, one in found.items()
        )


def _episodes(score: Evaluation) -> str:
    return f"{len(score.returns):,} episode{'s' * (len(score.returns) > 1)}"


def _shown(found: Difference, values: np.ndarray) -> str:
    mean, low, high = map(significant, (found.mean, found.low, found.high))
    if len(values) == 1:
        return mean
    return f"{mean} ({low} to {high})" if np.ptp(values) else f"{mean} (in every episode)"
