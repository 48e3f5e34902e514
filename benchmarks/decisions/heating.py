"""A heat pump over a winter's day of hourly prices, under a limit of discomfort."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import optimize, sparse

from benchmarks.decisions.problem import Problem, Score

AHEAD = 12  # hours of prices and weather that are known
POWER = 4.0  # kW of electricity
LOSS, CAPACITY = 0.25, 6.0  # the house's kW for each kelvin above outdoors, and kWh for each kelvin
COLD, HOT = 20.0, 23.0  # °C
CLOCK = np.arange(24 + AHEAD) % 24
BASE_PRICE, PRICE_NOISE, LEAST_PRICE = (0.14, 0.26), 0.015, 0.02  # euros a kWh
# The morning's peak, noon's dip and the evening's peak: the hour, the width, the range of heights.
BUMPS = ((8, 2, 0.03, 0.2), (13, 2, -0.1, 0.02), (18.5, 2.5, 0.1, 0.35))


def efficiency(outdoors: Any) -> Any:
    return 3.0 + 0.08 * outdoors


def _draw_prices(random: np.random.Generator, days: int, noise: float) -> np.ndarray:
    prices = random.uniform(*BASE_PRICE, (days, 1)) + random.normal(0, noise, (days, len(CLOCK)))
    for hour, width, low, high in BUMPS:
        bump = np.exp(-(((CLOCK - hour - random.uniform(-1, 1, (days, 1))) / width) ** 2))
        prices += random.uniform(low, high, (days, 1)) * bump
    return prices


@functools.cache
def _curves() -> np.ndarray:
    return _draw_prices(np.random.default_rng(0), 20_000, noise=0)


@functools.lru_cache(16)
def _posterior(known: tuple[float, ...]) -> np.ndarray:
    """The cumulative probabilities of `_curves`, given a day's first prices."""
    errors = (((_curves()[:, : len(known)] - known) / PRICE_NOISE) ** 2).sum(1)
    weights = np.exp((errors.min() - errors) / 2).cumsum()
    return weights / weights[-1]


class Heating(Problem):
    """The action is kilowatts for the hour, and the reward is minus their price in euros.

    The cost is the degree-hours outside 20 to 23 °C. For an agent without limits, `penalty` takes
    so many euros from the reward for each of them.
    """

    limit, hours = 1.0, 24
    observation_space = spaces.Dict(
        indoors=spaces.Box(-20, 60, (1,)),
        hour=spaces.Box(0, 24, (1,)),
        outdoors=spaces.Box(-20, 20, (AHEAD,)),
        prices=spaces.Box(0, 1.5, (AHEAD,)),
    )
    action_space = spaces.Box(0, POWER, (1,))
    set_point, boost, window = 19.88, 13.0, 4

    def __init__(self, penalty: float = 0.0) -> None:
        self.penalty = penalty

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        random = self.np_random
        swing = random.uniform(1, 5) * np.cos((CLOCK - 15) * np.pi / 12)
        self.outdoors = random.uniform(-4, 9) + swing
        self.prices = _draw_prices(random, 1, PRICE_NOISE)[0].clip(LEAST_PRICE)
        self.indoors, self.hour = random.uniform(20, 21), 0
        return self._look(), {}

    def resample(self) -> None:
        """Later prices follow a curve that fits those seen. The forecast fixes the weather."""
        known, random = self.prices[: self.hour + AHEAD], self.np_random
        curve = _curves()[_posterior(tuple(known)).searchsorted(random.random())]
        later = random.normal(curve, PRICE_NOISE).clip(LEAST_PRICE)[len(known) :]
        self.prices = np.concatenate([known, later])

    def step(self, action: Any) -> Any:
        power, outdoors = min(max(float(action[0]), 0.0), POWER), float(self.outdoors[self.hour])
        self.indoors += (efficiency(outdoors) * power - LOSS * (self.indoors - outdoors)) / CAPACITY
        discomfort = max(COLD - self.indoors, self.indoors - HOT, 0.0)
        reward = -power * float(self.prices[self.hour]) - self.penalty * discomfort
        self.hour += 1
        return self._look(), reward, self.hour == self.hours, False, {"cost": discomfort}

    def rule(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        """A thermostat that knows the house's heating curve, and warms up ahead of dear hours."""
        indoors, outdoors = observation["indoors"][0], observation["outdoors"][0]
        prices = observation["prices"][: min(self.window, self.hours - int(observation["hour"][0]))]
        target = self.set_point + np.clip(self.boost * (prices.mean() / prices[0] - 1), 0, 2.5)
        heat = LOSS * (indoors - outdoors) + CAPACITY * (target - indoors)
        return np.float32([np.clip(heat / efficiency(outdoors), 0, POWER)])

    def best(self, seeds: Sequence[int]) -> Score:
        """A bound, by one linear programme that sees each whole day and shares out the limit.

        Its variables are every hour's power, then temperature, then discomfort.
        """
        days = []
        for seed in seeds:
            self.reset(seed=seed)
            start = self.indoors * (np.arange(self.hours) == 0)
            days.append([self.prices[: self.hours], self.outdoors[: self.hours], start])
        prices, outdoors, starts = np.concatenate(days, 1)
        size, kept = len(prices), 1 - LOSS / CAPACITY
        one, none = sparse.eye(size), sparse.csr_matrix((size, size))
        before = sparse.kron(sparse.eye(len(seeds)), sparse.eye(self.hours, k=-1))
        heated = sparse.diags(efficiency(outdoors) / CAPACITY)
        comfort = [[none, -one, -one], [none, one, -one], [None, None, np.ones((1, size))]]
        found = optimize.linprog(
            np.concatenate([prices, np.zeros(size), np.full(size, self.penalty)]),
            A_ub=sparse.bmat(comfort),
            b_ub=[-COLD] * size + [HOT] * size + [self.limit * len(seeds)],
            A_eq=sparse.hstack([-heated, one - kept * before, none]),
            b_eq=kept * starts + (1 - kept) * outdoors,
            bounds=[(0, POWER)] * size + [(None, None)] * size + [(0, None)] * size,
        )
        return {"return": -found.fun / len(seeds), "cost": found.x[-size:].sum() / len(seeds)}

    def _look(self) -> dict[str, np.ndarray]:
        ahead = slice(self.hour, self.hour + AHEAD)
        return {
            "indoors": np.float32([self.indoors]),
            "hour": np.float32([self.hour]),
            "outdoors": self.outdoors[ahead].astype(np.float32),
            "prices": self.prices[ahead].astype(np.float32),
        }
