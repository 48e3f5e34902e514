"""Fitted Q evaluation of the undiscounted return (Le et al., 2019).

Q is a forest with a linear model in each leaf. Its splits are fixed first, by what steps lead to,
so each regression is two sparse products, and there can be one for every step that is left.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tfagents_lite.errors import import_extra
from tfagents_lite.experiments.estimating.table import Table

RIDGE = 3e-3
REACH = 2.0  # a leaf's slopes hold this many times as far from its centre as its rows lie


class Regression:
    """From targets on `rows` to predictions for the policy's action on `queries`."""

    def __init__(
        self, table: Table, rows: np.ndarray, queries: np.ndarray, trees: int, random: Any
    ) -> None:
        sparse = import_extra("scipy.sparse", "estimate")
        tree = import_extra("sklearn.tree", "estimate").ExtraTreeRegressor
        inputs, wanted = table.pairs(table.logged)[rows], table.pairs(table.chosen)[queries]
        # Choices weigh most, so that a leaf holds one of them wherever there are enough rows.
        actions = _standard(table.logged[rows]) * np.where(table.is_choice, 3, 0.3)
        ends, rewards = 0.3 * _standard(table.ends[rows]), _standard(table.rewards[rows])
        outcomes = np.column_stack([table.states[rows + 1], rewards, ends, actions])
        fits, reads = list[Any](), list[Any]()
        for seed in random.integers(2**31, size=trees):
            splits = tree(min_samples_leaf=5 + inputs.shape[1], random_state=seed)
            splits.fit(inputs, outcomes)
            nodes, leaves = np.unique(splits.apply(inputs), return_inverse=True)
            found = np.searchsorted(nodes, splits.apply(wanted))
            fit, read = _linear(inputs.astype(float), leaves, wanted, found)
            for values, at, matrices in ((fit, leaves, fits), (read / trees, found, reads)):
                width = values.shape[1]
                places = (at[:, None] * width + np.arange(width)).astype(np.int32).ravel()
                starts = np.arange(len(at) + 1, dtype=np.int32) * width
                parts = values.astype(np.float32).ravel(), places, starts
                matrices.append(sparse.csr_array(parts, (len(at), len(nodes) * width)))
        self._fit, self._read = sparse.hstack(fits).T.tocsr(), sparse.hstack(reads, "csr")

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        mean = targets.mean(0)  # taken out, so that float32 is enough
        found = self._read @ (self._fit @ (targets - mean).astype(np.float32)) + mean
        return np.clip(found, targets.min(0), targets.max(0))


def _standard(values: np.ndarray) -> np.ndarray:
    spread = values.std(0)
    return (values - values.mean(0)) / np.where(spread > 0, spread, 1)


def _linear(
    inputs: np.ndarray, leaves: np.ndarray, wanted: np.ndarray, found: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's part in its leaf's mean and slopes, and what multiplies those for each query."""
    counts, order = np.bincount(leaves), np.argsort(leaves, kind="stable")

    def by_leaf(how: np.ufunc, values: np.ndarray) -> np.ndarray:
        return how.reduceat(values[order], np.cumsum(counts) - counts)

    centres = by_leaf(np.add, inputs) / counts[:, None]
    offsets = inputs - centres[leaves]
    gram = np.stack([by_leaf(np.add, offsets * column[:, None]) for column in offsets.T], 1)
    inverse = np.linalg.inv(gram + np.eye(gram.shape[1]) * (RIDGE * gram + 1e-6))
    slopes = sum(inverse[leaves, i] * column[:, None] for i, column in enumerate(offsets.T))
    low, high = (REACH * by_leaf(how, offsets)[found] for how in (np.minimum, np.maximum))
    away = np.clip(wanted - centres[found], low, high)
    return np.c_[1 / counts[leaves], slopes], np.c_[np.ones(len(found)), away]


def first_values(
    table: Table,
    rows: np.ndarray,
    finals: np.ndarray,
    starts: np.ndarray,
    horizon: int,
    trees: int,
    random: Any,
) -> np.ndarray:
    """The policy's return from each of `starts`.

    `rows` are steps whose outcome is known. `finals`, if any, teach the last step alone.
    """
    queries = np.append(rows + 1, starts)
    regress = Regression(table, rows, queries, trees, random)
    rewards, goes = table.rewards[rows], 1 - table.ends[rows]
    last = Regression(table, finals, queries, trees, random) if len(finals) else regress
    values = last(table.rewards[finals if len(finals) else rows])
    for _ in range(horizon - 1):
        values, before = regress(rewards + goes * values[: len(rows)]), values
        if np.abs(values - before).max() <= 1e-6 * np.abs(values).max():
            break  # every episode has ended
    return values[len(rows) :]


def fates(
    table: Table,
    rows: np.ndarray,
    starts: np.ndarray,
    horizon: int,
    is_unknown: np.ndarray,
    random: Any,
) -> tuple[float, float]:
    """The chances that an episode meets a row that `is_unknown`, and else that it never ends."""
    queries = np.append(rows + 1, starts)
    regress, goes = Regression(table, rows, queries, 3, random), 1 - table.ends[rows, None]
    chances, unknown = np.tile([0.0, 1.0], (len(queries), 1)), np.flatnonzero(is_unknown[queries])
    for _ in range(horizon):
        chances, before = regress(goes * chances[: len(rows)]), chances
        chances[unknown] = 1, 0
        if np.abs(chances - before).max() < 1e-6:
            break
    leaves, lasts = chances[len(rows) :].mean(0)
    return float(leaves), float(lasts)
