"""Warnings for runs that fail without an error. Each is given once per agent."""

from __future__ import annotations

import math
import warnings

import numpy as np

from tfagents_lite.errors import TrainingWarning
from tfagents_lite.runtime.history import History, tables
from tfagents_lite.runtime.layout import REWARD, TERMINATED, TRUNCATED, VALID

# Steps per environment before a lack of something counts: at the end of `fit`, and during it.
PATIENCE_AT_END, PATIENCE = 1_000, 50_000


class Health:
    def __init__(self, gamma: float) -> None:
        self._horizon = 1 / (1 - gamma) if gamma < 1 else math.inf
        self._given: set[str] = set()
        self._steps_per_env = self._terminations = self._truncations = 0
        self._rewards = self._checksums = (math.inf, -math.inf)

    def observe(self, outcomes: np.ndarray, checksums: np.ndarray) -> None:
        real = outcomes[..., VALID] > 0
        self._steps_per_env += len(outcomes)
        self._terminations += np.count_nonzero(outcomes[..., TERMINATED][real])
        self._truncations += np.count_nonzero(outcomes[..., TRUNCATED])
        self._rewards = _widen(self._rewards, outcomes[..., REWARD][real])
        self._checksums = _widen(self._checksums, checksums)

    def check(self, history: History, at_end: bool) -> None:
        self._check_q_values(history)
        self._check_entropy(history)
        if self._steps_per_env < (PATIENCE_AT_END if at_end else PATIENCE):
            return
        if self._checksums[0] == self._checksums[1]:
            self.warn(
                "Observations never change, so the agent cannot tell states apart.",
                "Unless this is a bandit, check that step returns the new state.",
            )
        # A constant reward still says something if episodes can end sooner or later.
        if self._rewards[0] == self._rewards[1] and not (self._rewards[0] and self._terminations):
            self.warn(
                "Every reward has been the same, so there is nothing to learn from.",
                f"It is always {self._rewards[0]:g}. Check the reward, or explore more.",
            )
        if not self._terminations and not self._truncations:
            self.warn(
                "No episode has finished, so there are no returns to report.",
                "If the task is endless, wrap it in gymnasium.wrappers.TimeLimit.",
            )

    def warn(self, symptom: str, advice: str) -> None:
        if symptom not in self._given:
            self._given.add(symptom)
            warnings.warn(f"{symptom} {advice}", TrainingWarning, stacklevel=2)

    def _check_q_values(self, history: History) -> None:
        latest = tables(history)["metrics"].column("max_q", -1)
        possible = max(map(abs, self._rewards)) * self._horizon
        if len(latest) and latest[0] > 10 * possible + 10:
            self.warn(
                "Q values are exploding.",
                f"They reach {latest[0]:.3g}, but the rewards allow about {possible:.3g}. Lower "
                "learning_rate or tau, or keep layer_norm and the target network on.",
            )

    def _check_entropy(self, history: History) -> None:
        metrics, episodes = tables(history)["metrics"], tables(history)["episodes"]
        recent = metrics.column("relative_entropy", -5)
        if len(recent) < 5 or not recent.max() < 0.01 or len(episodes) < 40:
            return
        # A certain policy is only a fault if it is no better than the first one.
        returns = episodes.column("return")
        if returns[-20:].mean() <= returns[:20].mean():
            self.warn(
                "The policy's entropy has collapsed while returns have not improved.",
                "It has stopped exploring. Lower learning_rate, raise entropy_weight, or set "
                "normalize_observations and normalize_rewards.",
            )


def _widen(bounds: tuple[float, float], values: np.ndarray) -> tuple[float, float]:
    return float(values.min(initial=bounds[0])), float(values.max(initial=bounds[1]))
