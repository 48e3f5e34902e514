"""Models of a log, each judged on rows that it did not learn from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfagents_lite.errors import import_extra
from tfagents_lite.experiments.estimating.table import StepTable
from tfagents_lite.spaces import columns

FOLDS, MOST_ROWS = 3, 100_000  # a model learns from no more rows than this
LEAST_MATCHES, MOST_OPTIONS = 5, 64
MOST_TERMS, MOST_LINEAR_ROWS = 1000, 20_000  # of a linear model


def _boosted(kind: str, inputs: np.ndarray, targets: np.ndarray, rows: int) -> Any:
    trees = getattr(import_extra("sklearn.ensemble", "estimate"), f"HistGradientBoosting{kind}")
    model = trees(
        max_iter=60,
        learning_rate=0.15,
        max_leaf_nodes=int(np.clip(rows // 300, 4, 31)),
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


def _describer(table: StepTable, fit: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From rows and codes to inputs, which say how near each code is to a linear logging rule's.

    Trees would blur such a rule.
    """
    states = np.insert(table.states, 0, 1, axis=1)
    inverse, rules = np.linalg.pinv(states[fit], 1e-5), []
    for logged, is_choice in zip(table.logged[fit].T, table.is_choice, strict=True):
        options = np.unique(logged)
        is_listed = is_choice and len(options) <= MOST_OPTIONS
        targets = logged[:, None] == options if is_listed else logged
        rules.append((options, inverse @ targets))

    def leads(rows: np.ndarray, codes: np.ndarray) -> Iterator[np.ndarray]:
        for (options, slopes), code in zip(rules, codes.T, strict=True):
            scores = states[rows] @ slopes
            if scores.ndim == 1:
                yield scores - code
            else:
                is_chosen = code[:, None] == options
                yield (scores * is_chosen).sum(1) - (scores * ~is_chosen).max(1)

    return lambda rows, codes: np.column_stack(
        [table.states[rows], codes[rows], *leads(rows, codes[rows])]
    )


def match_probabilities(table: StepTable, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logging policy's probability of each chosen action, and of each logged one.

    The first, `[draws, rows]`, is 0 where it is not seen to take the action.
    """
    draws = table.some_draws(MOST_ROWS)
    matches = (np.abs(table.logged - draws) <= widths).all(2)
    enough = math.ceil(1 / max(matches.mean(), 1e-9))  # for most rows to match once
    draws, matches = draws[:enough], matches[:enough]
    # A policy that does not sample is only weighted where the two actions are the same.
    asked = [*draws, table.logged] if len(table.chosen) > 1 else [*draws]
    scores = np.zeros((len(asked), len(table.logged)))
    for fit, held in _folds(len(table.logged)):
        scores[:, held] = matches[:, fit].mean()
        if 0 < matches[:, fit].mean() < 1:
            inputs = _describer(table, fit)
            seen = np.vstack([inputs(fit, codes) for codes in draws])
            model = _boosted("Classifier", seen, matches[:, fit].ravel(), len(fit))
            scores[:, held] = [model.predict_proba(inputs(held, codes))[:, 1] for codes in asked]
    # Calibrated, rows that rank below every match get exactly 0, and no weight is wild.
    isotonic = import_extra("sklearn.isotonic", "estimate").IsotonicRegression(out_of_bounds="clip")
    isotonic.fit(scores[: len(draws)].ravel(), matches.ravel().astype(float))
    found = isotonic.predict(scores.ravel()).reshape(scores.shape)
    chosen = found[: len(draws)]
    # More draws count as more rows, as far as they match other rows.
    tries = len(table.logged) * max(matches.any(0).sum() / (matches.sum(1).mean() or 1), 1)
    is_rare = chosen * tries < LEAST_MATCHES
    least = chosen[~is_rare].min(initial=1.0)
    # A few such rows are only luck, at the probability that the next rarest rows have.
    chosen = np.where(is_rare, least * (is_rare.mean() * tries * least < LEAST_MATCHES), chosen)
    return chosen, np.maximum(found[-1], least) if len(table.chosen) > 1 else chosen[0]


def doubly_robust(table: StepTable, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's q(s, π(s)) and w·(r − q(s, a)), with q from other rows (Dudík et al., 2011).

    q is the blend of boosted trees, two linear models and a constant that errs least where the
    weights are.
    """
    asked = [table.logged, *table.some_draws(10 * MOST_ROWS)]
    predictions = np.zeros((2, len(weights), 3))
    for fit, held in _folds(len(weights)):
        inputs = table.pairs(table.logged)[fit]
        trees = _boosted("Regressor", inputs, table.rewards[fit], len(fit))
        lines, there = _linear(table.at(fit[:MOST_LINEAR_ROWS])), table.states[held]
        found = [
            np.c_[trees.predict(np.hstack([there, codes[held]])), lines(there, codes[held])]
            for codes in asked
        ]
        predictions[:, held] = found[0], np.mean(found[1:], 0)
    level = np.average(table.rewards, weights=weights)
    logged, chosen = predictions - level
    roots, nnls = np.sqrt(weights), import_extra("scipy.optimize", "estimate").nnls
    shares = nnls(roots[:, None] * logged, roots * (table.rewards - level))[0]
    shares /= max(shares.sum(), 1)
    return level + chosen @ shares, weights * (table.rewards - level - logged @ shares)


def _linear(table: StepTable) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Two ridge regressions of the rewards. In the second, each action has slopes of its own."""
    options = [np.unique(column) for column in table.logged.T]

    def terms(states: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
        parts = [
            code[:, None] == own if is_choice and len(own) <= MOST_OPTIONS else np.c_[code, code**2]
            for code, own, is_choice in zip(codes.T, options, table.is_choice, strict=True)
        ]
        actions = np.hstack(parts, dtype=np.float32)
        plain = np.hstack([states, actions])
        if actions.shape[1] * states.shape[1] > MOST_TERMS:
            return [plain, plain]
        products = actions[:, :, None] * states[:, None]
        return [plain, np.hstack([plain, products.reshape(len(states), -1)])]

    ridge = import_extra("sklearn.linear_model", "estimate").Ridge
    fitted = [
        ridge(3.0).fit(x.astype(float), table.rewards) for x in terms(table.states, table.logged)
    ]

    def predict(states: np.ndarray, codes: np.ndarray) -> np.ndarray:
        pieces = (
            terms(states[x], codes[x]) for x in columns.pieces(len(states), fitted[1].coef_.size)
        )
        found = [
            [x @ m.coef_ + m.intercept_ for m, x in zip(fitted, both, strict=True)]
            for both in pieces
        ]
        return np.clip(np.hstack(found).T, table.rewards.min(), table.rewards.max())

    return predict
