"""The trials of one search, and Optuna's view of them."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from tfagents_lite.experiments.pruning import FIRST_PRUNED_TENTH, Bars, Outcome
from tfagents_lite.experiments.search_space import Space
from tfagents_lite.system import seeding

RANDOM_TRIALS = 8
FINISHED_BEFORE_PRUNING = 5


@dataclasses.dataclass
class Candidate:
    """One trial. Number 0 is the defaults."""

    number: int
    settings: dict[str, Any]
    params: dict[str, Any]
    distributions: dict[str, Any]
    outcome: Outcome | None = None

    def stored_params(self) -> dict[str, float]:
        return {n: self.distributions[n].to_internal_repr(v) for n, v in self.params.items()}


class Search:
    def __init__(self, space: Space, tasks: int, seed: int) -> None:
        self._space, self._tasks, self._seed = space, tasks, seed
        self.candidates: dict[int, Candidate] = {}

    def add(self, number: int, stored_params: dict[str, float] | None = None) -> Candidate:
        """A new trial, or one that an earlier call drew."""
        if number == 0:
            params = self._space.default_params()
            found = Candidate(0, {}, params, {n: self._space.distributions[n] for n in params})
        else:
            with quiet_optuna():
                if stored_params is None:
                    seed = seeding.derive(self._seed, number) % 2**32
                    study = self.study(optuna.samplers.TPESampler(seed=seed, **_TPE))
                else:
                    study = optuna.create_study(sampler=_Replay(stored_params))
                trial, settings = self._space.draw(study)
            found = Candidate(number, settings, trial.params, trial.distributions)
        self.candidates[number] = found
        return found

    def study(self, sampler: Any = None) -> optuna.Study:
        """Made anew each time, because each trial may change the scale of every task."""
        with quiet_optuna():
            study = optuna.create_study(direction="maximize", sampler=sampler)
        low, span = self.scale()
        for _, candidate in sorted(self.candidates.items()):
            state, value, curve, notes = TrialState.RUNNING, None, dict[int, float](), {}
            if outcome := candidate.outcome:
                # Optuna ranks a pruned trial by how far it got, so one without a curve is last.
                state, notes = TrialState.PRUNED, {n: outcome[n] for n in ("state", "scores")}
                if outcome["state"] == "complete":
                    state, value = TrialState.COMPLETE, float(self.combined(outcome["scores"]))
                for task, points in enumerate(outcome["curves"]):
                    curve |= {10 * task + t: (v - low[task]) / span[task] for t, v in points}
            study.add_trial(
                optuna.create_trial(
                    state=state,
                    value=value,
                    params=candidate.params,
                    distributions=candidate.distributions,
                    intermediate_values=curve,
                    user_attrs=notes,
                )
            )
        return study

    def ranked(self) -> list[Candidate]:
        """The trials that ran to their end, best first."""
        ranks = {c.number: (-self.combined(o["scores"]), c.number) for c, o in self._complete()}
        return [self.candidates[number] for number in sorted(ranks, key=ranks.__getitem__)]

    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Per task, the score that counts as 0, and the distance to that which counts as 1."""
        scores = [outcome["scores"] for _, outcome in self._complete()]
        if self._tasks == 1 or not scores:
            return np.zeros(self._tasks), np.ones(self._tasks)
        low, high = np.percentile(scores, [10, 100], axis=0)  # one disaster must not set it
        return low, np.where(high > low, high - low, np.where(high, abs(high), 1.0))

    def combined(self, scores: Any) -> np.ndarray:
        """One score from one for each task, along the last axis."""
        low, span = self.scale()
        scaled = (np.asarray(scores) - low) / span
        return (scaled if self._tasks == 1 else np.maximum(scaled, -1)).mean(-1)

    def bars(self) -> list[Bars]:
        """The median of the finished curves; lower with several tasks, as each can end a trial."""
        share, bars = 1 - 0.5 ** (1 / self._tasks), []
        for task in range(self._tasks):
            curves = [dict(outcome["curves"][task]) for _, outcome in self._complete()]
            reached = {t: [c[t] for c in curves if t in c] for t in range(FIRST_PRUNED_TENTH, 10)}
            enough = {t: v for t, v in reached.items() if len(v) >= FINISHED_BEFORE_PRUNING}
            bars.append({t: float(np.quantile(v, share)) for t, v in enough.items()})
        return bars

    def _complete(self) -> list[tuple[Candidate, Outcome]]:
        pairs = ((candidate, candidate.outcome) for candidate in self.candidates.values())
        return [(c, outcome) for c, outcome in pairs if outcome and outcome["state"] == "complete"]


# Groups, because the defaults, or a function's trials, may lack some of the parameters.
_TPE: dict[str, Any] = {
    "n_startup_trials": RANDOM_TRIALS,
    **dict.fromkeys(("multivariate", "group", "constant_liar"), True),
}


class _Replay(optuna.samplers.RandomSampler):
    def __init__(self, stored_params: dict[str, float]) -> None:
        super().__init__()
        self._stored = stored_params

    def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> Any:
        return distribution.to_external_repr(self._stored[name])


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(level)
