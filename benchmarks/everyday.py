"""Small everyday tasks, on which no default may do harm."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Bakery(gymnasium.Env):
    """Costs only: each of 30 days costs |baked − demand|, in trays.

    The baker sees a forecast and yesterday's waste. Random play scores about −100.
    """

    observation_space = spaces.Box(0, 10, (2,))
    action_space = spaces.Discrete(11)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.day = 0
        return self._look(waste=0), {}

    def step(self, baked: int) -> Any:
        demand = max(round(self.np_random.normal(self.forecast, 1.2)), 0)
        surplus, self.day = int(baked) - demand, self.day + 1
        return self._look(max(surplus, 0)), -float(abs(surplus)), False, self.day >= 30, {}

    @staticmethod
    def rule(observation: Any) -> int:
        return round(float(observation[0]))

    def _look(self, waste: int) -> np.ndarray:
        self.forecast = self.np_random.uniform(2, 8)
        return np.float32([self.forecast, waste])


class Boiler(gymnasium.Env):
    """A rare disaster: vent, hold or stoke, and pay the distance from 5 bar, for 50 steps.

    At 10 bar it bursts, which costs 100 and ends the episode. `info["burst"]` counts that.
    """

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.pressure, self.clock = self.np_random.uniform(2, 5), 0
        return np.float32([self.pressure]), {}

    def step(self, action: int) -> Any:
        change = self.np_random.normal(0.4 * (int(action) - 1) - 0.05, 0.1)
        self.pressure, self.clock = min(max(self.pressure + change, 0), 10), self.clock + 1
        has_burst = self.pressure == 10
        cost = 100.0 if has_burst else abs(self.pressure - 5) / 5
        info = {"burst": float(has_burst)}
        return np.float32([self.pressure]), -cost, has_burst, self.clock >= 50, info

    @staticmethod
    def rule(observation: Any) -> int:
        return int(observation[0] < 4.85) + int(observation[0] < 5.25)


class Brokerage(gymnasium.Env):
    """A task that changes: take or leave 10 offers of 0 to 10, and pay `fee` for each one taken.

    The fee is not observed. When it rises from 2 to 7, the old best policy falls from 32 to −8,
    and the new one earns 4.5.
    """

    observation_space = spaces.Box(0, 10, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, fee: float = 2.0) -> None:
        self.fee = fee

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.clock = 0
        return self._look(), {}

    def step(self, is_taken: int) -> Any:
        reward, self.clock = int(is_taken) * (self.offer - self.fee), self.clock + 1
        return self._look(), reward, False, self.clock >= 10, {}

    def rule(self, observation: Any) -> int:
        return int(observation[0] > self.fee)

    def _look(self) -> np.ndarray:
        self.offer = self.np_random.uniform(0, 10)
        return np.float32([self.offer])


class WideOrders(gymnasium.Env):
    """A wide action: order up to 4,000 units on each of 30 days, for a demand near 100.

    A unit costs 1, sells for 3, and costs 0.05 a night to keep. An order arrives at once, and the
    supplier takes back for nothing what does not fit the store's 4,000. The rule earns about 5,900.
    """

    observation_space = spaces.Box(0, 4000, (1,))
    action_space = spaces.Box(0, 4000, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.stock, self.day = 0.0, 0
        return np.float32([self.stock]), {}

    def step(self, action: Any) -> Any:
        bought = min(max(float(action[0]), 0.0), 4000 - self.stock)
        sold = min(max(self.np_random.normal(100, 20), 0.0), self.stock + bought)
        self.stock, self.day = self.stock + bought - sold, self.day + 1
        profit = 3 * sold - bought - 0.05 * self.stock
        return np.float32([self.stock]), profit, False, self.day >= 30, {}

    @staticmethod
    def rule(observation: Any, level: float = 135.0) -> np.ndarray:
        return np.float32([max(level - observation[0], 0)])
