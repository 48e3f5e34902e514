"""What `solve` found."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfagents_lite.evidence import significant
from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.finalists import Finalist, PolicyKind
from tfagents_lite.experiments.solving.reporting import advice, exhibits, page
from tfagents_lite.experiments.solving.reporting.findings import Findings, Variations
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.experiments.tables import TextTable
from tfagents_lite.policies.scores import Evaluation

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent


@dataclasses.dataclass(eq=False, repr=False)
class Solution:
    """`policy` is what won: an agent's policy, a tuned rule, a planner or the baseline itself.

    `agent` is the best trained agent, which can act, export, save and train on. `standalone` is the
    best one that needs neither the rule nor the simulator, if one was trained.

    `scores` has the `Evaluation` of "policy", "random" and any "baseline" on the same fresh
    episodes. It has "standalone" where that is another policy, and "challenger", the best of the
    others, where the baseline stays. `doubt` says why they allow no verdict, if they do not.
    `variations[name][i]` has the scores under the i-th value of that name, or None if it failed.
    `decision_seconds` is the time of one of the policy's decisions, and `steps` counts every step,
    if the budget had a number of them.
    """

    policy: Any
    agent: Agent
    standalone: Agent | None
    name: str
    winner: Candidate
    candidates: list[Candidate]
    scores: dict[str, Evaluation]
    doubt: str
    variations: Variations
    decision_seconds: float | None
    warnings: list[str]
    budget: Mapping[str, Any]
    seconds: float
    steps: int | None
    _task: Task
    _winner: Finalist
    _challenger: Finalist
    _ideas: list[str]

    @property
    def is_success(self) -> bool:
        """Whether whole episodes show that it keeps its limits and beats the baseline.

        With no baseline, that is random play. To keep limits that the other breaks is to beat it.
        """
        return self._findings.is_success

    @property
    def verdict(self) -> str:
        """In plain words, with any bad news first."""
        return self._findings.verdict

    @property
    def code(self) -> str:
        """The calls that make a policy like the winner."""
        return self._winner.code

    @property
    def shipping(self) -> str:
        """What a decision costs in time, and how to put the policy to use."""
        seconds, kind = self.decision_seconds, self._winner.kind
        sentences = [f"A decision takes about {_duration(seconds)}."] if seconds else []
        sentences.append(kind.value)
        if self.standalone and kind not in (PolicyKind.AGENT, PolicyKind.BASELINE):
            sentences.append("result.standalone is the best agent that needs no rule or simulator.")
        return " ".join(sentences)

    @property
    def advice(self) -> list[str]:
        """What to try next. It is empty after a success."""
        if self.is_success:
            return []
        if self._findings.lacks_episodes:
            return [advice.MORE_EPISODES, *self._ideas]
        return self._ideas

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that needs no network. Without `steps`, it plays more episodes."""
        findings, has_scores = self._findings, not self.doubt
        sections = [
            page.heading(self.name, self.verdict, self.is_success, findings.headline),
            exhibits.episodes(*findings.duel) if has_scores else (),
            page.table("Scores", findings.rows(), findings.caption),
            page.table("If the world changes", findings.varied_rows(), findings.varied_caption),
            page.items("What to try next", self.advice),
            page.paragraph("The policy", f"It is {self.winner.label}. {self.shipping}"),
        ]
        if not self.budget["steps"]:  # which these would pass
            sections.append(exhibits.explanation(self._winner, self._task))
            sections.append(exhibits.film(self._winner, self._task))
        sections += [
            exhibits.inputs(self.policy),
            exhibits.race(self.candidates, self.winner),
            page.items("Warnings", self.warnings),
            page.closing(self.code, self.seconds, self.steps),
        ]
        page.write(path, sections)

    def __repr__(self) -> str:
        findings, state = self._findings, ", and was still improving" * self.winner.is_improving
        tables = (findings.rows(), findings.caption), (findings.varied_rows(), "")
        lines = [
            f"{self.verdict} {findings.headline}".rstrip(),
            *(f"{TextTable(rows).text()}\n{caption}".rstrip() for rows, caption in tables if rows),
            f"The winner is {self.winner.label}{state}. {self.shipping} To make it again:",
            self.code,
            *(f"Next: {text}" for text in self.advice),
            *(f"Warning: {text}" for text in self.warnings),
        ]
        return "\n".join(lines)

    @property
    def _findings(self) -> Findings:
        challenger = None if self._challenger is self._winner else self._challenger.candidate.label
        return Findings(self.scores, self.doubt, self._task, challenger, self.variations)


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{significant(float(f'{seconds / size:.2g}')).removesuffix('.0')} {unit}"
