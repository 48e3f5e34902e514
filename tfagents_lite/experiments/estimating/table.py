"""A log and a policy's choices in it, as the plain numbers that models take."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tfagents_lite.data.steps import TERMINATED, Steps
from tfagents_lite.errors import import_extra
from tfagents_lite.experiments.estimating import choices
from tfagents_lite.spaces import columns

MOST_FEATURES, MEMORY_FEATURES, SAMPLE = 128, 8, 2000


@dataclasses.dataclass
class StepTable:
    """For each logged row: features of its state, its action, and the policy's actions there."""

    states: np.ndarray
    logged: np.ndarray
    chosen: np.ndarray  # [draws, rows, width]
    rewards: np.ndarray
    ends: np.ndarray  # 1 where the step terminated
    is_choice: np.ndarray  # for each column of an action
    kept: float  # the share of the observations' variance that `states` holds

    def at(self, rows: np.ndarray) -> StepTable:
        arrays = self.states, self.logged, self.rewards, self.ends
        states, logged, rewards, ends = (array[rows] for array in arrays)
        return StepTable(
            states, logged, self.chosen[:, rows], rewards, ends, self.is_choice, self.kept
        )

    def some_draws(self, most_rows: int) -> np.ndarray:
        """As many of `chosen` as a model that takes `most_rows` has room for."""
        return self.chosen[: min(max(most_rows // len(self.states), 1), choices.DRAWS)]

    def pairs(self, actions: np.ndarray) -> np.ndarray:
        return np.hstack([self.states, actions], dtype=np.float32)


def table_of(
    policy: Any, steps: Steps, rows: np.ndarray, seed: int, recalls: bool, are_counted: bool
) -> StepTable:
    """A policy's memory follows from the observations, whoever acted, so it joins the state."""
    chosen, memories = choices.drawn(policy, steps, rows, seed, recalls, are_counted)
    states, kept = _features(steps.observations, rows, MOST_FEATURES)
    if memories.size:
        states = np.hstack([states, _features([memories], rows, MEMORY_FEATURES)[0]])
    return StepTable(
        states=states,
        logged=choices.codes(steps, [leaf[rows] for leaf in steps.actions]),
        chosen=chosen,
        rewards=steps.rewards[rows].astype(float),
        ends=(steps.kinds[rows] == TERMINATED).astype(float),
        is_choice=np.arange(steps.codec.actions.width) < len(steps.codec.actions.sizes),
        kept=kept,
    )


def _features(blocks: list[np.ndarray], rows: np.ndarray, most: int) -> tuple[np.ndarray, float]:
    """Standardised columns, or their `most` principal components and the share that those keep."""

    def read(rows: np.ndarray) -> np.ndarray:
        return np.hstack([block[rows] for block in blocks], dtype=np.float64)

    sample = read(np.random.default_rng(0).permutation(rows)[:SAMPLE])
    centre, spread = sample.mean(0), np.where(np.ptp(sample, 0) > 0, sample.std(0), 1)
    pieces = ((read(rows[x]) - centre) / spread for x in columns.pieces(len(rows), len(centre)))
    if len(centre) <= most:
        return np.concatenate([*pieces], dtype=np.float32), 1.0
    pca = import_extra("sklearn.decomposition", "estimate").PCA(min(most, len(sample)))
    with np.errstate(invalid="ignore"):  # constant columns have no variance to share
        pca.set_params(random_state=0).fit((sample - centre) / spread)
    kept = np.nan_to_num(pca.explained_variance_ratio_.sum(), nan=1)
    return np.concatenate([*map(pca.transform, pieces)], dtype=np.float32), float(kept)
