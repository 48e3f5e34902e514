"""Importance weights: how much likelier each logged action is under the policy than it was."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tfagents_lite.data.steps import Steps
from tfagents_lite.experiments.estimating import choices, models
from tfagents_lite.experiments.estimating.table import StepTable


@dataclasses.dataclass(frozen=True)
class Weights:
    values: np.ndarray
    unknown: (
        np.ndarray
    )  # for each row, the probability of an action that the logs do not show there
    source: str  # of the logging policy's probabilities: "logged" or "modelled"

    @property
    def effective(self) -> float:
        """How many rows of equal weight they are worth."""
        return float(self.values.sum() ** 2 / max((self.values**2).sum(), 1e-300))


def weigh(
    steps: Steps, table: StepTable, own: np.ndarray | None, logged: np.ndarray | None = None
) -> Weights:
    """`own` and `logged` are the two policies' probabilities of the logged actions, if known."""
    actions = steps.codec.actions
    widths = choices.window(actions, table.logged, table.chosen[0])
    matches = (np.abs(table.logged - table.chosen) <= widths).all(2)
    of_chosen, of_logged = models.match_probabilities(table, widths)
    unknown = (of_chosen == 0).mean(0)
    shares = (
        matches.mean(0) if own is None else own * choices.volumes(actions, table.logged, widths)
    )
    modelled = shares / np.where(of_logged > 0, of_logged, np.inf)
    # True weights average 1 where there is cover.
    modelled *= (1 - unknown.mean()) / (modelled.mean() or 1)
    if logged is None:
        return Weights(modelled, unknown, "modelled")
    if own is None:
        volumes = [choices.volumes(actions, codes, widths) for codes in table.chosen]
        own = (matches / np.array(volumes)).mean(0)
    given = own * (of_logged > 0) / logged
    errors = 4 / math.sqrt(len(given))  # four standard errors, for each unit of spread
    # Those of two joined logs need not.
    are_sound = abs(given.mean() - modelled.mean()) <= errors * given.std() + 0.02
    if not actions.continuous:
        # What they lack is not covered, though the rule be too hard to model. A random part
        # of the logs may cover for a part without chance.
        lacks = (1 - given) * ((logged < 1) | (logged == 1).all())
        unknown = unknown + np.fmax(lacks.mean() - errors * lacks.std() - unknown.mean(), 0)
    return (
        Weights(given, unknown, "logged") if are_sound else Weights(modelled, unknown, "modelled")
    )
