"""Zipkin's (2008) lost-sales inventory: Poisson demand of mean 5, and a holding cost of 1.

His figures are long-run costs a period, which an episode's return is not, since it includes the
start. Compare them with `exact_cost`, or with `simulated_cost` for a policy that has memory, draws
its actions or plans.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import sparse, stats

from benchmarks.decisions.problem import Policy, Problem, Score

DEMAND, MOST_ORDERED, SHELF = 5, 20, 100
WARM_UP, MEASURED = 50, 1000  # periods of `simulated_cost`


def _by_case(*rows: Sequence[Any]) -> dict[tuple[int, int], Any]:
    by_penalty = zip((4, 9, 19, 39), rows, strict=True)
    return {(p, lead): value for p, row in by_penalty for lead, value in enumerate(row, 1)}


# All by (penalty, lead time). The first two are Zipkin's costs.
OPTIMAL_COSTS = _by_case(
    (4.04, 4.40, 4.60, 4.73),
    (5.44, 6.09, 6.53, 6.84),
    (6.68, 7.66, 8.36, 8.89),
    (7.84, 9.11, 10.04, 10.79),
)
BASE_STOCK_COSTS = _by_case(
    (4.16, 4.64, 4.98, 5.20),
    (5.55, 6.32, 6.86, 7.27),
    (6.73, 7.84, 8.60, 9.23),
    (7.86, 9.19, 10.22, 11.06),
)
# The best whole numbers by `exact_cost`: a base-stock level, and a capped rule's level and cap.
LEVELS = _by_case((12, 16, 20, 25), (13, 19, 23, 28), (15, 21, 26, 31), (16, 22, 28, 33))
CAPPED = _by_case(
    ((12, 6), (17, 5), (21, 5), (26, 5)),
    ((14, 6), (19, 6), (24, 6), (29, 5)),
    ((15, 8), (21, 7), (26, 6), (31, 6)),
    ((16, 9), (22, 8), (28, 7), (34, 6)),
)


def base_stock(observation: Any, action_mask: Any = None, level: int = 30) -> np.ndarray:
    """Order what brings the stock and all that is on its way up to `level`."""
    return capped_base_stock(observation, level=level, cap=MOST_ORDERED)


def capped_base_stock(
    observation: Any, action_mask: Any = None, level: int = 30, cap: int = 10
) -> np.ndarray:
    """The same, but never more than `cap` at once (Xin, 2021)."""
    return np.array([min(max(level - int(observation.sum()), 0), cap, MOST_ORDERED)])


class LostSales(Problem):
    """The action is the units to order, which can be sold `lead_time` periods later.

    The observation is the stock, with this period's delivery, and then the deliveries to come. The
    reward is minus the units left over, and minus `penalty` for each sale that is lost. The task
    has no end: `periods` is a time limit. No sensible policy fills the shelf.
    """

    action_space = spaces.Box(0, MOST_ORDERED, (1,), np.int64)

    def __init__(self, penalty: float = 9, lead_time: int = 4, periods: int = 200) -> None:
        self.penalty, self.lead_time, self.periods = penalty, lead_time, periods
        self.observation_space = spaces.Box(
            0, np.float32([SHELF] + [MOST_ORDERED] * (lead_time - 1))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.units, self.period = (DEMAND,) * self.lead_time, 0
        return np.float32(self.units), {}

    def resample(self) -> None:
        """`step` draws each demand as it comes."""

    def step(self, action: Any) -> Any:
        balance = self.units[0] - int(self.np_random.poisson(DEMAND))
        self.units = _next_units(self.units, max(balance, 0), _whole(action))
        self.period += 1
        cost = float(max(balance, -self.penalty * balance))
        return np.float32(self.units), -cost, False, self.period >= self.periods, {}

    @property
    def rule(self) -> Policy:
        level, cap = CAPPED[self.penalty, self.lead_time]
        return functools.partial(capped_base_stock, level=level, cap=cap)

    @property
    def plain_rule(self) -> Policy:
        return functools.partial(base_stock, level=LEVELS[self.penalty, self.lead_time])

    def best(self, seeds: Sequence[int]) -> Score:
        return self.score(self.optimal_policy(), seeds)

    def optimal_policy(self, most_stock: int = 45, most_ordered: int = 14) -> Policy:
        best = self.regrets(most_stock, most_ordered).argmin(-1)

        def act(observation: Any, action_mask: Any = None) -> np.ndarray:
            return np.array([best[tuple(observation.astype(int))]])

        return act

    def regrets(self, most_stock: int = 45, most_ordered: int = 14) -> np.ndarray:
        """By [*observation, order]: how much more it costs in the long run than the best order.

        By relative value iteration, within bounds that Zipkin's cases do not reach.
        """
        leaves, costs = self._demand_tables(most_stock)
        stocks, orders = np.arange(most_stock + 1), np.arange(most_ordered + 1)
        refilled = np.minimum(stocks[:, None] + orders, most_stock)
        values = np.zeros((len(stocks), *[len(orders)] * (self.lead_time - 1)))
        change = np.array([0.0, 1.0])
        while np.ptp(change) > 1e-4:
            by_order = np.tensordot(leaves, values[refilled], 1)
            change = (by_order.min(-1).T + costs).T - values
            values += change - change.flat[0]
        return by_order - by_order.min(-1, keepdims=True)

    def exact_cost(self, policy: Policy) -> float:
        """The long-run cost a period, with no noise, of a policy that is a function of the state.

        It asks the policy once in each state that it can reach, and solves that Markov chain.
        """
        leaves, costs = self._demand_tables(SHELF)
        states = [(DEMAND,) * self.lead_time]
        numbers, sources, targets, chances = {states[0]: 0}, [], [], []
        for source, units in enumerate(states):  # which grows
            order = _whole(policy(np.float32(units)))
            for left in np.flatnonzero(leaves[units[0]] > 1e-9).tolist():
                after = _next_units(units, left, order)
                if after not in numbers:
                    numbers[after] = len(states)
                    states.append(after)
                sources.append(source)
                targets.append(numbers[after])
                chances.append(leaves[units[0], left])
        moves = sparse.csr_array((chances, (targets, sources)), (len(states), len(states)))
        shares = np.eye(1, len(states))[0]
        for _ in range(100_000):
            before, shares = shares, shares + moves @ shares  # half stays, in case of a cycle
            shares /= shares.sum()
            if np.abs(shares - before).sum() < 1e-9:
                break
        return float(shares @ costs[[units[0] for units in states]])

    def simulated_cost(self, policy: Policy, seeds: Sequence[int]) -> float:
        """The mean cost of `MEASURED` periods that follow `WARM_UP`, in one episode for each seed.

        100 seeds leave a standard error near 0.5%. It is the difference of two scores on the same
        seeds, so a policy that draws its actions adds a little noise, and no bias.
        """
        whole, start = (
            LostSales(self.penalty, self.lead_time, periods).score(policy, seeds)["return"]
            for periods in (WARM_UP + MEASURED, WARM_UP)
        )
        return (start - whole) / MEASURED

    def _demand_tables(self, most_stock: int) -> tuple[np.ndarray, np.ndarray]:
        """The chance of [stock, what is left of it], and each stock's expected cost."""
        stocks = np.arange(most_stock + 1)
        leaves = stats.poisson.pmf(stocks[:, None] - stocks, DEMAND)
        leaves[:, 0] = stats.poisson.sf(stocks - 1, DEMAND)
        left = leaves @ stocks
        return leaves, left + self.penalty * (DEMAND - stocks + left)


def _whole(action: Any) -> int:
    return min(max(round(float(action[0])), 0), MOST_ORDERED)


def _next_units(units: tuple[int, ...], left: int, order: int) -> tuple[int, ...]:
    arriving, *later = *units[1:], order
    return min(left + arriving, SHELF), *later
