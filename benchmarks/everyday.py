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


class Shift(gymnasium.Env):
    """What the guard's tasks share: `length` steps, and one number to keep track of."""

    length = 25
    has_changed = False  # the guard sets this halfway; only some tasks heed it

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.level, self.clock = 0.0, 0
        return self.look(), {}

    def step(self, action: Any) -> Any:
        reward, self.clock = float(self.work(action)), self.clock + 1
        return self.look(), reward, False, self.clock >= self.length, {}

    def look(self) -> np.ndarray:
        """The level, and a new sign of what this step brings, from 0 to 1."""
        self.sign = self.np_random.random()
        return np.float32([self.level, self.sign])

    def work(self, action: Any) -> float:
        raise NotImplementedError


class ChoiceShift(Shift):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3)


class AmountShift(Shift):
    observation_space, action_space = ChoiceShift.observation_space, spaces.Box(0, 1000, (1,))


class Tills(ChoiceShift):
    """Costs only: open 0 to 2 tills at 1 each. Each serves 3, and a waiting customer costs 0.3."""

    def work(self, tills: int) -> float:
        self.level = min(max(self.level + self.np_random.poisson(5 * self.sign) - 3 * tills, 0), 20)
        return -tills - 0.3 * self.level


class Press(ChoiceShift):
    """Costs and a rare disaster: run, oil for 0.5 or overhaul for 3. A breakdown costs 40."""

    def work(self, care: int) -> float:
        self.level = (self.level + self.sign * (1, 0.4, 0)[care]) * (care < 2)
        if self.np_random.random() < 0.002 * self.level**3:
            self.level = 0.0
            return -40
        return -(0, 0.5, 3)[care]


class Dam(ChoiceShift):
    """Nothing but a rare disaster: lower, hold or raise the water. A step above 9 costs 50."""

    def work(self, move: int) -> float:
        self.level = max(self.level + move - 1.25, 0)
        return -50 * (self.level > 9)


class Courier(ChoiceShift):
    """A rare prize of 1 for each step beyond 9, and on the other side a fine of 5 beyond −12."""

    def work(self, move: int) -> float:
        self.level += move - 1
        return (self.level > 9) - 5 * (self.level < -12)


class Lender(ChoiceShift):
    """Mixed signs: lend 0 to 2 units. Each earns 1, or loses 4 if the borrower defaults."""

    def work(self, units: int) -> float:
        return units * (-4 if self.np_random.random() < 0.5 * self.sign else 1)


class Carriers(ChoiceShift):
    """A task that changes: each size of parcel has its best carrier, until they swap tariffs."""

    def work(self, carrier: int) -> float:
        best_size = (2 - carrier if self.has_changed else carrier) / 2
        return self.np_random.normal(-1 - 4 * abs(self.sign - best_size), 0.5)


class Advertiser(AmountShift):
    """A wide action and mixed signs: spend up to 1,000, where 25 to 225 is best."""

    def work(self, spent: np.ndarray) -> float:
        return self.np_random.normal(10 + 20 * self.sign, 2) * np.sqrt(spent[0]) - spent[0]


class Cistern(AmountShift):
    """An action that saturates: pump up to 1,000 litres into room for 600, while power is cheap."""

    def work(self, wanted: np.ndarray) -> float:
        pumped = min(float(wanted[0]), 600 - self.level)
        lacking = max(200 - self.level - pumped, 0)
        self.level += pumped + lacking - 200
        return -(self.sign * pumped + 1.5 * lacking) / 100
