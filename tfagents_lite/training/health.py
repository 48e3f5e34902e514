"""Warnings for runs that fail without an error. Each is given once per agent."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

import numpy as np

from tfagents_lite.data.layout import REWARD, TERMINATED, VALID
from tfagents_lite.errors import TrainingWarning, callers_level
from tfagents_lite.evidence import significant
from tfagents_lite.training.reporting.history import Columns, History, tables

# Steps per environment before a lack of something counts: at the end of `fit`, and during it.
PATIENCE_AT_END, PATIENCE = 1_000, 50_000
# Steps in all that a task with a cost per step, such as MountainCar, may take to find its goal.
GOAL_PATIENCE = 100_000
RANDOM_PATIENCE = 50_000  # and that any task may take to be played better than at random
RECENT = 20


class Health:
    def __init__(self, gamma: Callable[[], float], is_priced: bool = False) -> None:
        self._gamma, self._is_priced = gamma, is_priced
        self._given: set[str] = set()
        self._steps = self._steps_per_env = self._terminations = self._entropy_due = 0
        self._returns_vary = False
        self._rewards = self._checksums = (math.inf, -math.inf)

    def observe(self, outcomes: np.ndarray, checksums: np.ndarray) -> None:
        real = outcomes[..., VALID] > 0
        self._steps_per_env += len(outcomes)
        self._terminations += int(np.count_nonzero(outcomes[..., TERMINATED][real]))
        self._steps += int(np.count_nonzero(real))
        self._rewards = _widen(self._rewards, outcomes[..., REWARD][real])
        self._checksums = _widen(self._checksums, checksums)

    def check(self, history: History, at_end: bool, began_at_random: bool = False) -> None:
        """The history may be older than this object, which a saved file does not hold."""
        metrics, episodes = tables(history)["metrics"], tables(history)["episodes"]
        if not self._is_priced:  # or costs count in values, and returns may rightly fall
            self._check_q_values(metrics, episodes)
            if at_end or len(episodes) >= self._entropy_due:
                self._check_entropy(metrics, episodes)
        # Many environments take few steps each, so enough whole episodes count too.
        has_seen_enough = self._steps_per_env >= PATIENCE_AT_END or (
            self._steps >= 4 * PATIENCE_AT_END and len(episodes) >= 10
        )
        if not (has_seen_enough if at_end else self._steps_per_env >= PATIENCE):
            return
        is_bandit = set(episodes.column("length", -100)) == {1}
        if self._checksums[0] == self._checksums[1] < math.inf and not is_bandit:
            self.warn(
                "Observations never change, so the agent cannot tell states apart.",
                "Check that step returns the new state.",
            )
        if self._rewards[0] == self._rewards[1] and not self._is_priced:
            self._check_constant_reward(self._rewards[0], episodes, at_end)
        elif at_end and self._steps >= RANDOM_PATIENCE and began_at_random:
            self._check_progress(episodes)
        if not len(episodes):
            self.warn(
                "No episode has finished, so there are no returns to report.",
                "If the task is endless, wrap it in gymnasium.wrappers.TimeLimit.",
            )

    def check_greedy(self, history: History, greedy: np.ndarray) -> None:
        """Given the returns of the greedy policy on the training task."""
        episodes = tables(history)["episodes"]
        if len(episodes) < 2 * RECENT:
            return
        if episodes.column("steps", -1)[0] < 4 * PATIENCE_AT_END:
            return
        first, recent = episodes.column("return", 0, RECENT), episodes.column("return", -RECENT)
        error = math.sqrt(recent.var() / RECENT + max(recent.var(), greedy.var()) / len(greedy))
        scale = max(abs(recent.mean()), recent.mean() - first.mean())
        if recent.mean() - greedy.mean() > max(3 * error, scale / 2):
            self.warn(
                "The greedy policy scores far below training, where the agent explores.",
                f"It averages {significant(greedy.mean())} against {significant(recent.mean())}; "
                "it may repeat one move for ever. Train for longer, or pass explore=True to "
                "evaluate, Evaluate, record and export.",
            )

    def warn(self, symptom: str, advice: str) -> None:
        if symptom not in self._given:
            self._given.add(symptom)
            warnings.warn(f"{symptom} {advice}", TrainingWarning, stacklevel=callers_level())

    def _check_constant_reward(self, reward: float, episodes: Columns, at_end: bool) -> None:
        # A constant reward still says something if episodes end sooner or later.
        self._returns_vary = self._returns_vary or len(np.unique(episodes.column("return"))) > 1
        if self._returns_vary:
            return
        if reward >= 0 or self._terminations:
            self.warn(
                "Every reward has been the same, so there is nothing to learn from.",
                f"It is constant at {reward:g}. Check the reward, or explore more.",
            )
        elif at_end and self._steps >= GOAL_PATIENCE:
            self.warn(
                "Every reward has been the same, and no episode has reached a goal.",
                f"It is constant at {reward:g}. Explore more, or reward progress to the goal.",
            )

    def _check_progress(self, episodes: Columns) -> None:
        """The first episodes stand for random play."""
        if self._is_priced or len(episodes) < 4 * RECENT:
            return
        returns = episodes.column("return")
        first, last = (
            returns[: min(max(len(returns) // 50, RECENT), 200)],
            returns[-len(returns) // 4 :],
        )
        if not is_clearly_above(last, first):
            self.warn(
                "Training ended no better than the random play that it began with.",
                f"Returns went from {significant(first.mean())} to {significant(last.mean())}. Run "
                "tfl.check_env, which finds actions that change nothing, and check that the "
                "observation shows what the reward depends on.",
            )

    def _check_q_values(self, metrics: Columns, episodes: Columns) -> None:
        if not len(highest := metrics.column("max_q", -1)):
            return
        size = np.abs([*highest, *metrics.column("mean_q", -1)]).max()
        reward = max(map(abs, self._rewards))
        horizon = 1 / (1 - self._gamma()) if self._gamma() < 1 else None
        if not size > 10 * reward * (horizon or 1) + 10:
            return
        # An agent's values may hold more than the rewards, such as a bonus for entropy.
        reward += np.nanmax(np.abs(metrics.column("reward_bonus")), initial=0)
        horizon = horizon or episodes.column("length").max(initial=0) or self._steps_per_env
        possible = np.abs(episodes.column("return")).max(initial=reward * horizon)
        if size > 10 * possible + 10:
            self.warn(
                "Q values are exploding.",
                f"They reach {size:.3g}, but the rewards allow about {possible:.3g}. Lower "
                "learning_rate or tau, or keep layer_norm and the target network on.",
            )

    def _check_entropy(self, metrics: Columns, episodes: Columns) -> None:
        recent = metrics.column("relative_entropy", -3)
        if len(recent) < 3 or not recent.max() < 0.01 or len(episodes) < 40:
            return
        # Returns are noisy, so looking often would find a bad stretch in any run.
        self._entropy_due, quarter = 2 * len(episodes), len(episodes) // 4
        first = episodes.column("return", 0, min(quarter, 100))
        # A certain policy is only a fault if it is no better than the first one.
        if episodes.column("return", -quarter).mean() <= first.mean():
            self.warn(
                "The policy's entropy has collapsed while returns have not improved.",
                "It has stopped exploring. Lower learning_rate, raise entropy_weight, or set "
                "normalize_observations and normalize_rewards.",
            )


def is_clearly_above(these: np.ndarray, those: np.ndarray) -> bool:
    """Whether one mean passes the other by two standard errors."""
    error = math.hypot(*(x.std() / math.sqrt(len(x)) for x in (these, those)))
    return bool(these.mean() - those.mean() > 2 * error)


def _widen(bounds: tuple[float, float], values: np.ndarray) -> tuple[float, float]:
    return float(values.min(initial=bounds[0])), float(values.max(initial=bounds[1]))
