"""Fitted Q evaluation of the undiscounted return (Le et al., 2019).

Q is a forest with a linear model in each leaf. Its splits are fixed first, by what steps lead to,
so each regression is two sparse products, and there can be one for every step that is left.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tfagents_lite.errors import import_extra
from tfagents_lite.experiments.estimating.table import StepTable

RIDGE = 3e-3
MOST_QUERIES = 200_000  # rows times draws, of a policy that samples
REACH = 2.0  # a leaf's slopes hold this many times as far from its centre as its rows lie


class Regression:
    """From targets on `rows` to predictions for the policy's actions, on average, on `queries`."""

    def __init__(
        self, table: StepTable, rows: np.ndarray, queries: np.ndarray, trees: int, random: Any
    ) -> None:
        sparse = import_extra("scipy.sparse", "estimate")
        tree = import_extra("sklearn.tree", "estimate").ExtraTreeRegressor
        inputs, draws = table.pairs(table.logged)[rows], table.some_draws(MOST_QUERIES)[:4]
        wanted = np.stack([table.pairs(codes)[queries] for codes in draws], 1)
        wanted = wanted.reshape(-1, inputs.shape[1])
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
            both = (fit, leaves, fits, 1), (read / trees / len(draws), found, reads, len(draws))
            for values, at, matrices, group in both:
                width = values.shape[1]
                places = (at[:, None] * width + np.arange(width)).astype(np.int32).ravel()
                starts = np.arange(0, len(at) + 1, group, dtype=np.int32) * width
                parts = values.astype(np.float32).ravel(), places, starts
                matrices.append(sparse.csr_array(parts, (len(at) // group, len(nodes) * width)))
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


@dataclasses.dataclass(frozen=True)
class Lessons:
    """The rows that Q learns from."""

    rows: np.ndarray  # steps whose outcome is known
    lost: np.ndarray  # others, which teach their rewards alone
    finals: np.ndarray  # if there are any, they alone teach the last step

    def among(self, is_chosen: np.ndarray) -> Lessons:
        return Lessons(*(x[is_chosen[x]] for x in (self.rows, self.lost, self.finals)))


def first_values(
    table: StepTable, lessons: Lessons, starts: np.ndarray, horizon: int, trees: int, random: Any
) -> np.ndarray:
    """The policy's return from each of `starts`."""
    rows, queries = lessons.rows, np.append(lessons.rows + 1, starts)

    def rewards_by(teachers: np.ndarray) -> np.ndarray:
        return Regression(table, teachers, queries, trees, random)(table.rewards[teachers])

    regress, goes = Regression(table, rows, queries, trees, random), 1 - table.ends[rows]
    rewards = table.rewards[rows]
    values = regress(rewards)
    # What the steps without an outcome add to the rewards that the others show.
    extra = rewards_by(np.append(rows, lessons.lost)) - values if len(lessons.lost) else 0.0
    values = rewards_by(lessons.finals) if len(lessons.finals) else values + extra
    for _ in range(horizon - 1):
        values, before = regress(rewards + goes * values[: len(rows)]) + extra, values
        if np.abs(values - before).max() <= 1e-6 * np.abs(values).max():
            break  # every episode has ended
    return values[len(rows) :]


def fates(
    table: StepTable,
    rows: np.ndarray,
    starts: np.ndarray,
    horizon: int,
    unknown: np.ndarray,
    random: Any,
) -> tuple[float, float]:
    """The probabilities that an episode takes an `unknown` action, and else that it never ends."""
    queries = np.append(rows + 1, starts)
    regress, goes = Regression(table, rows, queries, 3, random), 1 - table.ends[rows, None]
    found, strays = np.tile([0.0, 1.0], (len(queries), 1)), unknown[queries, None]
    for _ in range(horizon):
        found, before = regress(goes * found[: len(rows)]), found
        found += strays * ([1, 0] - found)
        if np.abs(found - before).max() < 1e-6:
            break
    leaves, lasts = found[len(rows) :].mean(0)
    return float(leaves), float(lasts)
