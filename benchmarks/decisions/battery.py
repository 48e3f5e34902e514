"""A home battery beside solar panels, over two days of hourly prices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import optimize

from benchmarks.decisions.problem import Problem, Score

AHEAD = 24  # hours of forecasts
POWER, CAPACITY = 5.0, 10.0  # kW and kWh
EFFICIENCY = 0.95  # each way
FEED_IN = 0.4  # the share of the price that an exported kWh earns
LOAD_NOISE = 0.15  # kW: the forecast's error
MEMORY = 0.9  # the correlation of one hour's deviation from the usual with the next one's


def _bump(hour: float, width: float) -> np.ndarray:
    return np.exp(-(((np.arange(24) - hour) / width) ** 2))


# By [hour of the day, price or load]. The load is the household's, less what the panels make.
_PRICES = 0.2 + 0.1 * _bump(8, 2) - 0.06 * _bump(13, 2.5) + 0.2 * _bump(19, 2.5)
_LOADS = 0.4 + 0.6 * _bump(7.5, 1.5) + 1.3 * _bump(19, 2.5) - 2.93 * _bump(13, 3)
USUAL = np.stack([_PRICES, _LOADS], 1)
SPREAD = np.stack([0.15 * _PRICES, 0.08 + 0.5 * _bump(13, 3)], 1)


def look_ahead(
    observation: Any, action_mask: Any = None, cheap: float = 0.55, dear: float = 0.89
) -> np.ndarray:
    """Store spare sun, fill up when power is cheap, and cover the load when it is dear.

    `cheap` and `dear` are shares of the next 24 hours' mean price.
    """
    prices, load = observation["prices"], observation["loads"][0]
    share, hours_left = prices[0] / prices.mean(), observation["hours_left"][0]
    if share < cheap and hours_left > 5:
        power = max(-load, 1.0)
    else:
        power = -load if load < 0 or share > dear or hours_left <= 5 else 0.0
    return np.float32([np.clip(power, -POWER, POWER)])


def linear_programme(observation: Any, action_mask: Any = None) -> np.ndarray:
    """Model-predictive control: the first hour of the cheapest plan, were the forecasts true."""
    hours = min(AHEAD, int(observation["hours_left"][0]))
    prices, loads = observation["prices"][:hours], observation["loads"][:hours]
    return np.float32(cheapest_plan(float(observation["charge"][0]), prices, loads)[0][:1])


def cheapest_plan(charge: float, prices: np.ndarray, loads: np.ndarray) -> tuple[np.ndarray, float]:
    """Each hour's kilowatts, and their euros.

    The variables are every hour's charging, then discharging, then buying, then selling.
    """
    hours = len(prices)
    one, so_far = np.eye(hours), np.tri(hours)
    stored = np.hstack([EFFICIENCY * so_far, -so_far / EFFICIENCY, 0 * one, 0 * one])
    found = optimize.milp(
        np.concatenate([np.zeros(2 * hours), prices, -FEED_IN * prices]),
        constraints=[
            optimize.LinearConstraint(stored, -charge, CAPACITY - charge),
            optimize.LinearConstraint(np.hstack([-one, one, one, -one]), loads, loads),
        ],
        bounds=(0, np.repeat([POWER, np.inf], 2 * hours)),
    )
    return (found.x[:hours] - found.x[hours : 2 * hours]).clip(-POWER, POWER), found.fun


class Battery(Problem):
    """The action is the hour's kilowatts into the battery, which takes or gives what it can.

    The reward is minus the hour's bill in euros. Both forecasts start at the present hour. That of
    prices is exact, and the true load differs from its forecast by noise.
    """

    hours = 48
    observation_space = spaces.Dict(
        charge=spaces.Box(0, CAPACITY, (1,)),
        hours_left=spaces.Box(0, hours, (1,)),
        prices=spaces.Box(0, 1, (AHEAD,)),
        loads=spaces.Box(-8, 8, (AHEAD,)),
    )
    action_space = spaces.Box(-POWER, POWER, (1,))
    rule = staticmethod(look_ahead)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.charge, self.hour = self.np_random.uniform(0, CAPACITY / 2), 0
        self.deviation = self.np_random.normal(size=2)  # in spreads, at the forecasts' last hour
        self.forecasts = np.array([self._forecast(hour) for hour in range(AHEAD)])
        return self._look(), {}

    def resample(self) -> None:
        """`step` draws each hour as it comes into view."""

    def step(self, action: Any) -> Any:
        most_in = min(POWER, (CAPACITY - self.charge) / EFFICIENCY)
        most_out = min(POWER, self.charge * EFFICIENCY)
        power = min(max(float(action[0]), -most_out), most_in)
        stored = power * EFFICIENCY if power > 0 else power / EFFICIENCY
        self.charge = min(max(self.charge + stored, 0.0), CAPACITY)
        price, load = self.forecasts[0].tolist()
        bought = load + self.np_random.normal(0, LOAD_NOISE) + power
        euros = price * max(bought, FEED_IN * bought)
        self.forecasts = np.concatenate([self.forecasts[1:], [self._forecast(self.hour + AHEAD)]])
        self.hour += 1
        return self._look(), -euros, self.hour == self.hours, False, {}

    def best(self, seeds: Sequence[int]) -> Score:
        """The best known."""
        return self.score(linear_programme, seeds)

    def _forecast(self, hour: int) -> np.ndarray:
        news = self.np_random.normal(0, (1 - MEMORY**2) ** 0.5, 2)
        self.deviation = MEMORY * self.deviation + news
        return USUAL[hour % 24] + SPREAD[hour % 24] * self.deviation

    def _look(self) -> dict[str, np.ndarray]:
        return {
            "charge": np.float32([self.charge]),
            "hours_left": np.float32([self.hours - self.hour]),
            "prices": self.forecasts[:, 0].astype(np.float32),
            "loads": self.forecasts[:, 1].astype(np.float32),
        }
