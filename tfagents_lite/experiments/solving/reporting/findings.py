"""What the final scores show, in sentences and as tables of text."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from tfagents_lite.evidence import (
    Difference,
    LimitVerdict,
    allowance,
    significant,
    standard_error,
    supported,
)
from tfagents_lite.experiments.solving.referee import NAMES
from tfagents_lite.experiments.solving.standings import is_ahead
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.scores import Evaluation

WORST_SHARE = 0.05
Variations = dict[str, list[dict[str, Evaluation] | None]]


@dataclasses.dataclass(frozen=True)
class Findings:
    """Where the baseline stays the policy, `challenger` names the candidate that it met."""

    scores: Mapping[str, Evaluation]
    doubt: str
    task: Task
    challenger: str | None
    variations: Variations

    @property
    def is_success(self) -> bool:
        if self.doubt or self.challenger or not self._own.keeps_limits:
            return False
        return self._gain.verdict == "better" or bool(self._limits(self.task.rival, "broken"))

    @property
    def lacks_episodes(self) -> bool:
        """Whether the policy is ahead and within its limits, and more episodes could show it."""
        if self.doubt or self.challenger or self._own.excess or self._gain.mean <= 0:
            return False
        claims: list[Difference | LimitVerdict] = [self._gain, *self._own.limit_verdicts.values()]
        return any(claim.episodes_needed for claim in claims)

    @property
    def verdict(self) -> str:
        sentences = []
        if broken := self._limits("policy", "broken"):
            sentences.append(f"The policy does not keep its limits: {self._spent(broken)}.")
        if self.doubt:
            sentences.append(f"No verdict: {self.doubt}.")
        for key, found in self._limits("policy", "cannot tell").items():
            if found.mean > allowance(self.scores["policy"].limits[key]):
                sentences.append(f"The policy was over its limit: {self._spent({key: found})}.")
            if not self.doubt:
                sentences.append(self._unsure(f"the policy keeps its limit on {key}", found))
        if not (self.doubt or broken):
            sentences.append(self._against_rival())
        if self.challenger:
            sentences.append("So the policy is the baseline itself.")
        return " ".join([*sentences, *self._setbacks()])

    @property
    def headline(self) -> str:
        """The gain, in the task's units."""
        if self.doubt:
            return ""
        gain, gaps = self._gain, self._own.returns - self.scores[self.task.rival].returns
        subject = self.challenger[0].upper() + self.challenger[1:] if self.challenger else "It"
        size = supported(abs(gain.mean), _margin(gain, gaps))
        text = f"{subject} earns {size} {'less' if gain.mean < 0 else 'more'} in an episode"
        if np.ptp(gaps):
            ends = sorted(np.copysign(1, gain.mean) * np.array([gain.low, gain.high]))
            low, high = (supported(end, _margin(gain, gaps)) for end in ends)
            text += f" (95% interval {low} to {high})"
        return f"{text}{', on the task as it was stated' * bool(self.variations)}."

    @property
    def duel(self) -> tuple[Mapping[str, Evaluation], str, str]:
        """The scores, and the names of the two that the verdict compares."""
        return self.scores, "challenger" if self.challenger else "policy", self.task.rival

    def rows(self) -> list[dict[str, str]]:
        rival, rows = self.scores.get(self.task.rival), []
        shown = (x for x in NAMES if x in self.scores and not (self.challenger and x == "policy"))
        for name in shown:
            score = self.scores[name]
            margin = 2 * standard_error(score.returns)
            row = {"": NAMES[name], "Return": supported(score.mean, margin)}
            if len(score.returns) * WORST_SHARE >= 1:
                row[f"Worst {WORST_SHARE:.0%}"] = supported(score.worst(WORST_SHARE), margin)
            if rival and score is not rival and rival.seeds == score.seeds and not self.doubt:
                row[self._gain_heading] = _shown(score.versus(rival), score.returns - rival.returns)
            rows.append(row | self._costs(score))
        return rows

    @property
    def caption(self) -> str:
        if self.doubt:
            return "These figures are of the episodes that were played, and may not compare."
        own = self._own
        text = f"Means of {_episodes(own)} that took no part in training. Gains have 95% intervals."
        if len(own.outcomes):
            text += f" Against {self._rival}: {own.wins} won, {own.draws} drawn, {own.losses} lost."
        return text

    def varied_rows(self) -> list[dict[str, str]]:
        rows = []
        for label, own, rival in self._varied():
            gaps = own.returns - rival.returns
            margin = _margin(own.versus(rival), gaps)
            row = {"With": label, "Gain": _shown(own.versus(rival), gaps)}
            row[NAMES["policy"]] = supported(own.mean, margin)
            row[NAMES[self.task.rival]] = supported(rival.mean, margin)
            rows.append(row | self._costs(own) | {"Episodes": f"{len(gaps):,}"})
        return rows

    varied_caption = "Mean returns under other env_kwargs, which training never saw."

    @property
    def _own(self) -> Evaluation:
        return self.scores[self.duel[1]]

    @property
    def _rival(self) -> str:
        return NAMES[self.task.rival].lower()

    @property
    def _gain(self) -> Difference:
        return self._own.versus(self.scores[self.task.rival])

    @property
    def _gain_heading(self) -> str:
        return f"Gain over {self._rival}"

    def _against_rival(self) -> str:
        own, rival, gain = self._own, self._rival, self._gain
        subject = NAMES[self.duel[1]]
        if self.challenger and own.excess > self.scores["policy"].excess:
            return f"{subject} does not beat {rival}: it is over its limits."
        if not (own.keeps_limits or self.challenger):  # so this must not read as a success
            return f"Its return against {rival}'s: {gain.words}."
        if self._limits(self.task.rival, "broken"):
            return f"The policy keeps its limits, which {rival} does not."
        if gain.verdict == "better":
            return f"The policy beats {rival}{' and keeps its limits' * bool(own.limits)}."
        if gain.verdict == "worse":
            return f"{subject} does not beat {rival}: it is worse."
        if gain.episodes_needed is None or self.challenger:
            return f"{subject} does not beat {rival}: {_episodes(own)} cannot tell them apart."
        return self._unsure(f"the policy beats {rival}", gain)

    def _setbacks(self) -> Iterator[str]:
        for label, own, rival in self._varied():
            if any(found.verdict == "broken" for found in own.limit_verdicts.values()):
                yield f"With {label}, it does not keep its limits."
            elif own.versus(rival).verdict == "worse":
                yield f"With {label}, it is worse than {self._rival}."
            elif is_ahead(rival.returns, own.returns):
                yield f"With {label}, it seems worse than {self._rival}, in {_episodes(own)}."

    def _varied(self) -> Iterator[tuple[str, Evaluation, Evaluation]]:
        for name, values in self.task.variations.items():
            for value, scores in zip(values, self.variations[name], strict=True):
                if scores:
                    yield f"{name}={value!r:.60}", scores["policy"], scores[self.task.rival]

    def _costs(self, score: Evaluation) -> dict[str, str]:
        cells = {}
        for key, found in score.limit_verdicts.items():
            is_said = not self.doubt or found.verdict == "broken"
            mean = supported(found.mean, _margin(found, score.costs[key]))
            cells[f"{key} (limit {score.limits[key]:g})"] = mean + f" ({found.verdict})" * is_said
        return cells

    def _unsure(self, claim: str, found: Difference | LimitVerdict) -> str:
        needed = found.episodes_needed
        more = f"about {needed:,} would" if needed else "nor would more"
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


def _margin(found: Difference | LimitVerdict, values: np.ndarray) -> float:
    """What limits a figure's digits. The allowance for rare episodes would leave too few."""
    return min((found.high - found.low) / 2, 2 * standard_error(values))


def _shown(found: Difference, values: np.ndarray) -> str:
    mean, low, high = (
        supported(x, _margin(found, values)) for x in (found.mean, found.low, found.high)
    )
    if len(values) == 1:
        return mean
    return f"{mean} ({low} to {high})" if np.ptp(values) else f"{mean} (in every episode)"
