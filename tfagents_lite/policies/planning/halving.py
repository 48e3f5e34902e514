"""Where chance has a part: successive halving finds a challenger, which must then prove itself.

This is one step of policy improvement (Bertsekas's rollout), with the sampling of Temizöz et al.
(2020).
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.policies.planning.budget import SearchOver
from tfagents_lite.policies.planning.rollouts import Lookahead

SELECTING = 0.6  # the share of the budget that finds the challenger
FEWEST_FUTURES = 2  # for each candidate in the first round
NEEDED_ERRORS = 1.645  # standard errors by which it must win: a one-sided test at 5%
ROUNDING = 1e-6  # of a return


def choose(rollouts: Lookahead) -> Any:
    decision = rollouts.decision
    candidates = decision.alternatives(_affordable(decision.budget.room(SELECTING)))
    if not candidates:
        return decision.action
    duels = [np.zeros((2, 0))]
    with contextlib.suppress(SearchOver):
        challenger = _best_of(rollouts, candidates)
        # On new futures, because the best of many owes some of its lead to luck.
        for returns in _batches(rollouts, [decision.action, challenger], 1.0):
            duels.append(returns)
    usual, changed = np.hstack(duels)
    gains = np.where(np.isclose(changed, usual, ROUNDING, 0), 0, changed - usual)
    return challenger if is_gain(gains) else decision.action


def is_gain(gains: np.ndarray) -> bool:
    """With one more future that loses as much as any differed, which keeps small samples honest."""
    if not gains.any():
        return False
    gains = np.append(gains, -np.abs(gains).max())
    return bool(gains.mean() > NEEDED_ERRORS * gains.std(ddof=1) / math.sqrt(len(gains)))


def _best_of(rollouts: Lookahead, candidates: list[Any]) -> Any:
    alive, totals = np.arange(len(candidates)), np.zeros(len(candidates))
    rounds = _rounds(len(candidates))
    for index in range(1, rounds + 1):
        actions = [candidates[place] for place in alive]
        for returns in _batches(rollouts, actions, SELECTING * index / rounds):
            totals[alive] += returns.sum(1)
        alive = alive[np.argsort(-totals[alive], kind="stable")[: math.ceil(len(alive) / 2)]]
    return candidates[alive[0]]


def _batches(rollouts: Lookahead, actions: Sequence[Any], share: float) -> Iterator[np.ndarray]:
    """Returns as `[action, future]`, until this share of the budget is spent."""
    most = max(rollouts.present.most_copies // len(actions), 1)
    while futures := min(rollouts.decision.budget.room(share) // len(actions), most):
        yield rollouts.on_shared_futures(actions, futures)


def _rounds(candidates: int) -> int:
    return math.ceil(math.log2(candidates))


def _affordable(simulations: int) -> int:
    """The most candidates that so many simulations can sift."""
    count = 1
    while FEWEST_FUTURES * (count + 1) * _rounds(count + 1) <= simulations:
        count += 1
    return count
