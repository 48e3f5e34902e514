"""What a tree search knows of one turn, and which move it tries there next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

HASTE = 0.999  # a discount for each move, so that a quick win beats a slow one


class Node:
    """Every figure is the mover's return from here on.

    `low` and `high` bound each move's, as far as the ends of games prove it.
    """

    def __init__(
        self, seat: int, actions: Sequence[Any], priors: Sequence[float], memory: np.ndarray
    ) -> None:
        self.seat, self.actions, self.priors, self.memory = seat, actions, priors, memory
        count = len(actions)
        self.low, self.high = [-math.inf] * count, [math.inf] * count
        self._started, self._visits, self._totals = [0] * count, [0] * count, [0.0] * count
        self._means: list[float | None] = [None] * count
        self._total, self._count = 0.0, 0

    def next_move(self, exploration: float) -> int:
        """By PUCT. A simulation counts from its start, so that those of one batch spread out."""
        usual = self._total / max(self._count, 1)  # for a move that has not been tried
        weight = exploration * math.sqrt(1 + sum(self._started))
        best, best_score, sure = 0, -math.inf, max(self.low)
        for move, mean in enumerate(self._means):
            if self.high[move] <= sure and self.low[move] < sure:
                continue  # it cannot be the best
            score = usual if mean is None else mean
            score += weight * self.priors[move] / (1 + self._started[move])
            if score > best_score:
                best, best_score = move, score
        self._started[best] += 1
        return best

    def add(self, value: float) -> None:
        self._total, self._count = self._total + value, self._count + 1

    def learn(self, move: int, value: float) -> None:
        self.add(value)
        self._visits[move] += 1
        self._totals[move] += value
        self._estimate(move, self._totals[move] / self._visits[move])

    def prove(self, move: int, low: float = -math.inf, high: float = math.inf) -> None:
        self.low[move], self.high[move] = max(self.low[move], low), min(self.high[move], high)
        if (mean := self._means[move]) is not None:
            self._estimate(move, mean)

    def promising(self) -> list[int]:
        """The moves that may still win, the most visited first."""
        moves = (move for move, high in enumerate(self.high) if high > 0)
        return sorted(moves, key=lambda move: -self._visits[move])

    def best_move(self) -> int:
        """The most visited one that is not proven worse, unless another is proven better."""
        means = [-math.inf if mean is None else mean for mean in self._means]
        moves = [move for move, high in enumerate(self.high) if high >= max(means)]
        usual = max(moves, key=lambda move: (self._visits[move], means[move], self.priors[move]))
        surest = max(moves, key=self.low.__getitem__)
        return surest if self.low[surest] > means[usual] else usual

    def _estimate(self, move: int, mean: float) -> None:
        self._means[move] = min(max(mean, self.low[move]), self.high[move])
