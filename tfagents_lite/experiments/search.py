"""The trials of one search. Optuna draws, prunes and keeps them."""

from __future__ import annotations

import contextlib
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.storages import journal
from optuna.trial import FrozenTrial, TrialState

from tfagents_lite.callbacks.callback import Callback
from tfagents_lite.errors import LoadError, SettingError
from tfagents_lite.experiments.running.cells import Cell
from tfagents_lite.experiments.running.runs import DIVERGED, Run
from tfagents_lite.experiments.running.spending import Budget
from tfagents_lite.experiments.search_space import Space
from tfagents_lite.system import seeding
from tfagents_lite.training.hooks import Logs

RANDOM_TRIALS, FINISHED_BEFORE_PRUNING, FIRST_PRUNED_TENTH = 8, 5, 4
JOURNAL = "trials.log"


class TrialBook:
    """`trials` by number; 0 is the defaults. A finished one's `user_attrs` hold its outcome."""

    def __init__(self, space: Space, tasks: int, seed: int, folder: Path | None) -> None:
        self._space, self._tasks, self._seed = space, tasks, seed
        self._kept = _study(_journal(folder / JOURNAL) if folder else None)
        self.trials = {trial.user_attrs["number"]: trial for trial in self._kept.trials}

    def draw(self, number: int, sampler: Any = None, names: Any = None) -> None:
        if number:
            # Groups, because the defaults, or a function's trials, may lack some parameters.
            options: Any = dict.fromkeys(("multivariate", "group", "constant_liar"), True)
            seed = seeding.derive(self._seed, number) % 2**32
            with _quietly():
                tpe = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=RANDOM_TRIALS, **options
                )
            drawn: Any = self._space.draw(self.study(sampler or tpe), number, names)
        else:
            drawn = self._space.defaults()
        self.trials[number] = optuna.create_trial(
            state=TrialState.RUNNING, params=drawn.params, distributions=drawn.distributions
        )

    def finish(self, number: int, outcome: dict[str, Any]) -> None:
        self.trials[number].user_attrs = {**outcome, "number": number}
        self._kept.add_trial(self._scaled(self.trials[number], self.scale()))

    def adopt(self, outcome: dict[str, Any], sampler: optuna.samplers.BaseSampler) -> None:
        """A finished trial that the journal lacks, whose "params" the sampler draws again."""
        self.draw(outcome["number"], sampler, outcome["params"])
        self.trials[outcome["number"]].user_attrs = outcome

    def settings(self, number: int) -> dict[str, Any]:
        return self._space.settings(self.trials[number].params, number) if number else {}

    def study(self, sampler: Any = None) -> optuna.Study:
        """Made anew each time, because each trial may change the scale of every task."""
        study, scale = _study(sampler=sampler), self.scale()
        study.add_trials(self._scaled(trial, scale) for _, trial in sorted(self.trials.items()))
        return study

    def judges(self) -> list[optuna.Trial]:
        """One for each task. They prune below the median, or lower if several can end a trial."""
        least, judges = FINISHED_BEFORE_PRUNING, []
        share = 100 * 0.5 ** (1 / self._tasks)
        pruner = optuna.pruners.PercentilePruner(
            share, least, FIRST_PRUNED_TENTH, n_min_trials=least
        )
        # Returns that were earned by breaking a limit set no standard.
        fair = [outcome for outcome in self._complete() if not outcome.get("excess")]
        for task in range(self._tasks):
            study, curves = _study(pruner=pruner), (outcome["curves"][task] for outcome in fair)
            study.add_trials(
                optuna.create_trial(value=0, intermediate_values=dict(c)) for c in curves
            )
            judges.append(study.ask())
        return judges

    def ranked(self) -> list[dict[str, Any]]:
        """The outcomes of the trials that ran to their end, by `excess` and then by score."""
        scale = self.scale()
        return sorted(
            self._complete(), key=lambda o: (o.get("excess", 0), -self.combined(o["scores"], scale))
        )

    def scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Per task, the score that counts as 0, and the distance to that which counts as 1."""
        scores = [outcome["scores"] for outcome in self._complete()]
        if self._tasks == 1 or not scores:
            return np.zeros(self._tasks), np.ones(self._tasks)
        low, high = np.percentile(scores, [10, 100], axis=0)  # one disaster must not set it
        return low, np.where(high > low, high - low, np.where(high, abs(high), 1.0))

    def combined(self, scores: Any, scale: Any) -> np.ndarray:
        """One score from one for each task, along the last axis."""
        scaled = (np.asarray(scores) - scale[0]) / scale[1]
        return (scaled if self._tasks == 1 else np.maximum(scaled, -1)).mean(-1)

    def _complete(self) -> list[dict[str, Any]]:
        outcomes = (trial.user_attrs for _, trial in sorted(self.trials.items()))
        return [outcome for outcome in outcomes if outcome.get("state") == "complete"]

    def _scaled(self, trial: FrozenTrial, scale: Any) -> FrozenTrial:
        if not (outcome := trial.user_attrs):
            return trial
        (low, span), is_complete = scale, outcome["state"] == "complete"
        # Optuna ranks a pruned trial by how far it got, so one without a curve is last.
        points = ((i, t, v) for i, curve in enumerate(outcome["curves"]) for t, v in curve)
        return optuna.create_trial(
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=float(self.combined(outcome["scores"], scale)) if is_complete else None,
            params=trial.params,
            distributions=trial.distributions,
            intermediate_values={10 * i + t: (v - low[i]) / span[i] for i, t, v in points},
            user_attrs=outcome,
            constraints={"limits": outcome.get("excess", 0.0)},
        )


def run_trial(cells: Sequence[Cell], seed: int, judges: Sequence[Any]) -> dict[str, Any]:
    """Its "state" is complete, pruned, diverged, or the agent's refusal of these settings."""
    began, state, scores, curves, excess = time.perf_counter(), "complete", [], [], 0.0
    for cell, judge in zip(cells, judges, strict=True):
        reporter = _Reporter(cell.steps, judge)
        curves.append(reporter.curve)
        try:
            result = Run(cell, seed, Budget(cell.steps), callbacks=[reporter]).make()
            scores.append(result["score"])
            excess += result.get("excess", 0.0)
            state = "diverged" if DIVERGED in result["warnings"] else state
        except optuna.TrialPruned:
            state = "pruned"
        except SettingError as error:
            if reporter.has_begun:
                raise
            state = f"refused: {error}"
        if state != "complete":
            curves *= state == "pruned"
            break
    seconds = round(time.perf_counter() - began, 2)
    return {
        "state": state,
        "scores": scores,
        "excess": excess,
        "curves": curves,
        "seconds": seconds,
    }


class _Reporter(Callback):
    def __init__(self, steps: int, judge: optuna.Trial | None) -> None:
        super().__init__(-(-steps // 10))
        self._judge, self.has_begun, self.curve = judge, False, list[tuple[int, float]]()

    def on_train_begin(self, logs: Logs) -> None:
        self.has_begun = True

    def on_period(self, logs: Logs) -> None:
        if "recent_return" in logs and (tenth := int(logs["steps"]) // self.every) < 10:
            self.curve.append((tenth, float(logs["recent_return"])))
            if self._judge:
                self._judge.report(logs["recent_return"], tenth)
                if self._judge.should_prune():
                    raise optuna.TrialPruned


def _journal(path: Path) -> journal.JournalStorage:
    with path.open("a+b") as file:  # a full disk may have left half a line
        file.truncate(path.read_bytes().rfind(b"\n") + 1)
    # The folder is ours alone, and Optuna's own lock would outlive a killed process.
    lock: Any = threading.Lock()
    try:
        return journal.JournalStorage(journal.JournalFileBackend(str(path), lock))
    except (ValueError, LookupError) as error:
        raise LoadError(f"{path} is damaged ({error}). Move it away to search anew.") from error


def _study(storage: Any = None, **parts: Any) -> optuna.Study:
    with _quietly():
        return optuna.create_study(
            storage=storage, study_name="tune", direction="maximize", load_if_exists=True, **parts
        )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(), contextlib.ExitStack() as undo:
        undo.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore")
        yield
