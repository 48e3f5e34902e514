"""What `tune` returns."""

from __future__ import annotations

import dataclasses
import os
import warnings
from typing import Any

import numpy as np

from tfagents_lite.errors import import_extra
from tfagents_lite.evidence import significant
from tfagents_lite.experiments.report import Comparison
from tfagents_lite.experiments.statistics import student_interval
from tfagents_lite.training.reporting import plots

_OVER = "No settings kept the limits on every fresh seed. These came closest.\n"
_UNSURE = "These episodes cannot tell whether the limits are kept. `finals` says how many would.\n"


class Score(float):
    """A mean over fresh seeds. `scores` has each seed's, and `interval` is its 95% interval."""

    scores: np.ndarray
    interval: tuple[float, float]

    @classmethod
    def of(cls, scores: np.ndarray) -> Score:
        score = cls(scores.mean())
        score.scores, score.interval = scores, student_interval(scores)
        return score

    def __repr__(self) -> str:
        if len(self.scores) > 1 and not np.ptp(self.scores):
            return f"{significant(float(self))} (identical on every seed)"
        return "{} ({} to {})".format(*map(significant, (float(self), *self.interval)))


@dataclasses.dataclass(frozen=True, eq=False)
class Tuning:
    """The `best` settings, fixed ones included, with their `score` beside the `default_score`.

    `finals` is the comparison on fresh seeds that these come from, and `study` is Optuna's.
    `keeps_limits` says whether the winner was shown to do so on every one of those seeds, and
    `is_over_limits` whether a mean cost was over its limit on any.
    """

    best: dict[str, Any]
    score: Score
    default_score: Score
    finals: Comparison
    study: Any
    keeps_limits: bool = True
    is_over_limits: bool = False

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of each trial's score, and of which settings mattered."""
        pyplot, trials = import_extra("matplotlib.pyplot", "plot"), self.study.trials
        figure, (left, right) = pyplot.subplots(1, 2, figsize=(9.5, 3.6), layout="constrained")
        values = np.array([trial.value for trial in trials], float)
        stopped = np.flatnonzero(np.isnan(values))
        if (over := np.array([bool(trial.user_attrs.get("excess")) for trial in trials])).any():
            left.plot(np.where(over, values, np.nan), "o", ms=4, c="C3", label="over the limits")
            values[over] = np.nan
        left.plot(values, "o", ms=4, c="C0", label="trials")
        left.plot(np.fmax.accumulate(values), c="C1", drawstyle="steps-post", label="best so far")
        along = {"transform": left.get_xaxis_transform(), "color": "gray"}
        left.plot(stopped, np.full(len(stopped), 0.02), "x", label="stopped early", **along)
        for name, score, style in (
            ("best", self.score, "-"),
            ("defaults", self.default_score, ":"),
        ):
            left.axhline(score, color="C2", ls=style, label=f"{name}, fresh seeds")
        left.set(xlabel="trial", ylabel="score")
        left.legend(fontsize="small")
        shares = self._importances()
        right.barh(list(shares)[::-1], list(shares.values())[::-1])
        right.set_xlabel("importance" if shares else "too few trials to tell importance")
        return plots.finish(figure, path)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.best.items())
        return (
            f"{_OVER if self.is_over_limits else '' if self.keeps_limits else _UNSURE}"
            f"Best of {len(self.study.trials)} trials: {settings or 'the defaults'}\n"
            f"Mean of {len(self.score.scores)} fresh seeds (95% interval): {self.score!r}; "
            f"the defaults: {self.default_score!r}"
        )

    def _importances(self) -> dict[str, float]:
        """By PED-ANOVA (Watanabe et al., 2023): how far the best trials are from uniform."""
        importance = import_extra("optuna.importance", "tune")
        drawn = [trial for trial in self.study.trials[1:] if trial.value is not None]
        if len(drawn) < 3:
            return {}
        names = [name for name in drawn[0].params if all(name in trial.params for trial in drawn)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            judge = importance.PedAnovaImportanceEvaluator(evaluate_on_local=False)
            return importance.get_param_importances(self.study, evaluator=judge, params=names)
