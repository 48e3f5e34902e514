"""A bakery buys flour each week for half a year: from whom, and how much."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from benchmarks.decisions.problem import Problem, Score

# A wholesaler, a regional mill and a distant one.
PRICES = np.array([560.0, 480.0, 430.0])  # euros a tonne, on average
FEES = np.array([0.0, 400.0, 1500.0])  # euros a delivery
LOADS = np.array([15, 25, 50])  # the most tonnes in one
AVAILABLE = np.array([1.0, 0.9, 0.7])  # the chance that it can deliver this week
FACTORS = np.linspace(0.85, 1.15, 7)  # a week's quote is the price times any of these
SILO, DEMAND = 80, 12  # tonnes, and their Poisson mean each week
HOLDING, SHORTAGE, LEFTOVER = 8.0, 900.0, 350.0  # euros a tonne: for a week, bought in sacks, sold


class Sourcing(Problem):
    """An order arrives at once, as far as the lorry and the silo hold it.

    The reward is minus the euros spent. The mask forbids a supplier who cannot deliver.
    """

    weeks = 26
    observation_space = spaces.Dict(
        stock=spaces.Box(0, SILO, (1,)),
        quotes=spaces.Box(300, 700, (3,)),
        weeks_left=spaces.Box(0, weeks, (1,)),
    )
    action_space = spaces.Dict(supplier=spaces.Discrete(3), amount=spaces.Box(0, 50, (1,)))
    point, bargain = 11, 435

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._draw()
        self.stock, self.week = float(self.np_random.integers(5, 31)), 0
        return self._look()

    def resample(self) -> None:
        """Only this week's offers are known."""
        offers = self.quotes[self.week], self.is_available[self.week]
        self._draw()
        self.quotes[self.week], self.is_available[self.week] = offers

    def step(self, action: dict[str, Any]) -> Any:
        supplier = int(action["supplier"])
        if not self.is_available[self.week, supplier]:
            raise ValueError(f"Supplier {supplier} cannot deliver.")
        amount = max(min(float(action["amount"][0]), LOADS[supplier], SILO - self.stock), 0)
        euros = amount * self.quotes[self.week, supplier] + FEES[supplier] * (amount > 0)
        balance = self.stock + amount - self.demands[self.week]
        self.stock, self.week = max(balance, 0), self.week + 1
        is_over = self.week == self.weeks
        euros += SHORTAGE * max(-balance, 0) + (HOLDING - LEFTOVER * is_over) * self.stock
        observation, info = self._look()
        return observation, -float(euros), is_over, False, info

    def rule(self, observation: Any, action_mask: Any = None) -> dict[str, Any]:
        """Fill up from the cheapest delivered tonne, when stock is low or that is a bargain."""
        stock = observation["stock"][0]
        level = min(SILO, DEMAND * observation["weeks_left"][0])
        amounts = np.clip(level - stock, 0, LOADS)
        delivered = observation["quotes"] + FEES / np.maximum(amounts, 1)
        supplier = int(np.argmin(np.where(action_mask, delivered, np.inf)))
        is_time = stock < self.point or delivered[supplier] < self.bargain
        return {"supplier": supplier, "amount": np.float32([is_time * amounts[supplier]])}

    def best(self, seeds: Sequence[int]) -> Score:
        """The optimal policy. Demand is in whole tonnes, so no fraction of one does better."""
        ahead = self.plan()

        def act(_: Any, action_mask: np.ndarray) -> dict[str, Any]:
            euros = _offers(ahead[self.week], self.quotes[self.week], self.stock)
            euros[~action_mask] = np.inf
            supplier, amount = np.unravel_index(euros.argmin(), euros.shape)
            return {"supplier": supplier, "amount": [amount]}

        return self.score(act, seeds)

    def plan(self) -> np.ndarray:
        """The expected euros still to pay, by week and by the stock after its delivery."""
        tonnes = np.arange(SILO + 1)
        chances, balance = stats.poisson.pmf(tonnes, DEMAND), tonnes[:, None] - tonnes
        left, short = np.maximum(balance, 0), np.maximum(-balance, 0)
        # Each supplier's chance of each quote, and last of none.
        odds = [[chance / len(FACTORS)] * len(FACTORS) + [1 - chance] for chance in AVAILABLE]
        ahead, euros = np.zeros((self.weeks, SILO + 1)), -LEFTOVER * tonnes
        for week in reversed(range(self.weeks)):
            ahead[week] = (HOLDING * left + SHORTAGE * short + euros[left]) @ chances
            least = np.full((len(PRICES), len(FACTORS) + 1, SILO + 1), 1e12)
            for i, factor in enumerate(FACTORS):
                least[:, i] = _offers(ahead[week], factor * PRICES, tonnes).min(-1).T
            cheapest = np.minimum(np.minimum(least[0, :, None, None], least[1, :, None]), least[2])
            euros = np.einsum("i,j,k,ijks->s", *odds, cheapest)
        return ahead

    def _draw(self) -> None:
        random, shape = self.np_random, (self.weeks + 1, len(PRICES))
        self.quotes = PRICES * random.choice(FACTORS, shape)
        self.is_available = random.random(shape) < AVAILABLE
        self.demands = random.poisson(DEMAND, self.weeks).tolist()

    def _look(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        observation = {
            "stock": np.float32([self.stock]),
            "quotes": self.quotes[self.week].astype(np.float32),
            "weeks_left": np.float32([self.weeks - self.week]),
        }
        return observation, {"action_mask": self.is_available[self.week]}


def _offers(ahead: np.ndarray, quotes: np.ndarray, stock: Any) -> np.ndarray:
    """The euros, now and later, by [the axes of `stock`, supplier, tonnes]."""
    amounts = np.arange(LOADS.max() + 1)
    filled = np.asarray(stock, int)[..., None, None] + amounts
    euros = quotes[:, None] * amounts + FEES[:, None] * (amounts > 0) + ahead[filled.clip(max=SILO)]
    return np.where((amounts <= LOADS[:, None]) & (filled <= SILO), euros, np.inf)
