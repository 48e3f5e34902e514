"""A shop's orders over eight weeks, under a service level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from benchmarks.decisions.problem import Problem, Score

CASE, MOST_CASES, SHELF = 12, 10, 180
DELIVERY, HOLDING = 25.0, 0.2  # euros for each order, and for each unit left overnight
MEANS = np.array([12, 10, 11, 14, 22, 30, 13])  # of each weekday's demand
VARIANCE = 2.5  # times the mean
STARTS = range(30, 71)


class Stock(Problem):
    """Each morning's action is the cases to order. They arrive two mornings later.

    The reward is minus the euros for deliveries and storage. The cost is the units of demand that
    are lost, and its limit is a fill rate of 97%. What does not fit on the shelf is sent back.
    """

    days = 56
    limit = round(0.03 * MEANS.mean() * days)
    observation_space = spaces.Dict(
        stock=spaces.Box(0, SHELF, (1,)),
        due_tomorrow=spaces.Box(0, CASE * MOST_CASES, (1,)),
        weekday=spaces.Discrete(7),
        days_left=spaces.Box(0, days, (1,)),
    )
    action_space = spaces.Discrete(MOST_CASES + 1)
    lot = 66

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.resample()
        self.stock = int(self.np_random.integers(STARTS.start, STARTS.stop))
        self.due = self.day = 0
        return self._look(), {}

    def resample(self) -> None:
        """Days are independent, and past demand is never read again."""
        shapes = np.resize(MEANS, self.days) / (VARIANCE - 1)
        self.demands = self.np_random.negative_binomial(shapes, 1 / VARIANCE).tolist()

    def step(self, cases: int) -> Any:
        demand = self.demands[self.day]
        left, lost = max(self.stock - demand, 0), max(demand - self.stock, 0)
        self.stock, self.due = min(left + self.due, SHELF), CASE * int(cases)
        self.day += 1
        reward = -DELIVERY * (self.due > 0) - HOLDING * left
        return self._look(), reward, self.day == self.days, False, {"cost": float(lost)}

    def rule(self, observation: Any, action_mask: Any = None) -> int:
        """Order a lot when stock falls below the next three days' forecast."""
        days_left = int(observation["days_left"][0])
        forecast = MEANS[(observation["weekday"] + np.arange(days_left)) % 7]
        position = observation["stock"][0] + observation["due_tomorrow"][0]
        point = forecast[:3].sum()  # a safety margin on top is not needed for this fill rate
        if position >= point or days_left < 3:
            return 0
        level = point + min(self.lot, forecast[3:].sum())
        return min(round((level - position) / CASE), MOST_CASES)

    def best(self, seeds: Sequence[int]) -> Score:
        """The optimal policy at the lowest price on a lost sale that keeps the limit."""
        low, high = 0.0, 20.0
        for _ in range(14):
            middle = (low + high) / 2
            is_kept = self.plan(middle)[2][STARTS, 0].mean() <= self.limit
            low, high = (low, middle) if is_kept else (middle, high)
        orders = self.plan(high)[0]
        return self.score(lambda *_, **__: orders[self.day, self.stock, self.due // CASE], seeds)

    def plan(self, price: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By dynamic programming, with `price` on each lost sale.

        Gives the orders by day, stock and cases due; and by the first day's stock and cases due,
        the expected euros with that price, and the expected lost sales.
        """
        units, cases = np.arange(SHELF + 1), np.arange(MOST_CASES + 1)
        refilled = np.minimum(units[:, None] + CASE * cases, SHELF)
        euros, lost = np.zeros((2, *refilled.shape))
        orders = np.zeros((self.days, *refilled.shape), int)
        for day in reversed(range(self.days)):
            mean = MEANS[day % 7]
            chances = stats.nbinom.pmf(units, mean / (VARIANCE - 1), 1 / VARIANCE)
            leaves = np.tril(chances[units[:, None] - units])  # the chance of [stock, what is left]
            leaves[:, 0] = 1 - leaves[:, 1:].sum(1)
            left = leaves @ units
            short = (mean - units + left)[:, None]
            by_order = np.tensordot(leaves, euros[refilled], 1) + DELIVERY * (cases > 0)
            orders[day] = by_order.argmin(-1)
            euros = by_order.min(-1) + HOLDING * left[:, None] + price * short
            later = np.tensordot(leaves, lost[refilled], 1)
            lost = short + np.take_along_axis(later, orders[day, ..., None], -1)[..., 0]
        return orders, euros, lost

    def _look(self) -> dict[str, Any]:
        return {
            "stock": np.float32([self.stock]),
            "due_tomorrow": np.float32([self.due]),
            "weekday": self.day % 7,
            "days_left": np.float32([self.days - self.day]),
        }
