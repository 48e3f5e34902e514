"""Models of a log, each judged on rows that it did not learn from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfagents_lite.errors import import_extra
from tfagents_lite.experiments.estimating.table import Table

FOLDS, MOST_ROWS = 3, 100_000  # a model learns from no more rows than this
LEAST_MATCHES, MOST_OPTIONS = 5, 32


def _boosted(kind: str, inputs: np.ndarray, targets: np.ndarray) -> Any:
    trees = getattr(import_extra("sklearn.ensemble", "estimate"), f"HistGradientBoosting{kind}")
    model = trees(
        max_iter=60,
        learning_rate=0.15,
        max_leaf_nodes=int(np.clip(len(inputs) // 300, 4, 31)),
        l2_regularization=1.0,
        early_stopping=False,
        random_state=0,
    )
    return model.fit(inputs, targets)


def _folds(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows to learn from, and the others to predict."""
    random = np.random.default_rng(0)
    folds = random.permutation(count) % FOLDS
    others = (random.permutation(np.flatnonzero(folds != fold)) for fold in range(FOLDS))
    return [(rows[:MOST_ROWS], np.flatnonzero(folds == fold)) for fold, rows in enumerate(others)]


def _leads(table: Table, fit: np.ndarray) -> Iterator[np.ndarray]:
    """How near each chosen code is to that of a linear logging rule, which trees would blur."""
    states = np.insert(table.states, 0, 1, axis=1)
    inverse = np.linalg.pinv(states[fit], 1e-5)
    for logged, chosen, is_choice in zip(
        table.logged.T, table.chosen.T, table.is_choice, strict=True
    ):
        options = np.unique(logged[fit])
        if is_choice and len(options) <= MOST_OPTIONS:
            scores = states @ (inverse @ (logged[fit, None] == options))
            is_chosen = chosen[:, None] == options
            yield (scores * is_chosen).sum(1) - (scores * ~is_chosen).max(1)
        else:
            yield states @ (inverse @ logged[fit]) - chosen


def match_chances(table: Table, matches: np.ndarray) -> np.ndarray:
    """The logging policy's chance of the chosen action, or 0 where it is not seen to take it."""
    scores = np.zeros(len(matches))
    for fit, held in _folds(len(matches)):
        scores[held] = matches[fit].mean()
        if 0 < matches[fit].mean() < 1:
            inputs = table.pairs(np.column_stack([table.chosen, *_leads(table, fit)]))
            model = _boosted("Classifier", inputs[fit], matches[fit])
            scores[held] = model.predict_proba(inputs[held])[:, 1]
    # Calibrated, rows that rank below every match get exactly 0, and no weight is wild.
    isotonic = import_extra("sklearn.isotonic", "estimate").IsotonicRegression()
    chances = isotonic.fit_transform(scores, matches.astype(float))
    is_rare = chances * len(chances) < LEAST_MATCHES
    least = chances[~is_rare].min(initial=1.0)
    # A few such rows are only luck, at the chance that the next rarest rows have.
    return np.where(is_rare, least * (is_rare.sum() * least < LEAST_MATCHES), chances)


def doubly_robust(table: Table, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's q(s, π(s)) and w·(r − q(s, a)), with q from other rows (Dudík et al., 2011)."""
    logged, chosen = table.pairs(table.logged), table.pairs(table.chosen)
    values, corrections = np.zeros((2, len(weights)))
    for fit, held in _folds(len(weights)):
        model = _boosted("Regressor", logged[fit], table.rewards[fit])
        values[held] = model.predict(chosen[held])
        if len(used := held[weights[held] > 0]):
            corrections[used] = weights[used] * (table.rewards[used] - model.predict(logged[used]))
    return values, corrections
