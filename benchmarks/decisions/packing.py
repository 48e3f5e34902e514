"""Which consignments go on the lorry: a knapsack of weight and volume."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import optimize

from benchmarks.decisions.problem import SetProblem


class Packing(SetProblem):
    """A consignment has kilograms, cubic metres and a price in euros, which follows both loosely.

    `room` is the kilograms and cubic metres that are left. The mask forbids what no longer fits.
    """

    field, sizes = "consignments", range(8, 17)
    observation_space = spaces.Dict(
        consignments=spaces.Sequence(spaces.Box(0, np.float32([900, 4, 700])), stack=True),
        room=spaces.Box(0, np.float32([20_000, 100])),
    )

    def draw(self, size: int) -> None:
        random = self.np_random
        kilograms, volumes = random.integers(50, 901, size), random.integers(2, 33, size) / 8
        prices = ((40 + 0.2 * kilograms + 45 * volumes) * random.uniform(0.6, 1.4, size)).round()
        self.waiting = np.stack([kilograms, volumes, prices], 1).astype(np.float32)
        loads = self.waiting[:, :2]
        room = np.ceil(loads.sum(0) * random.uniform(0.3, 0.6, 2))
        self.room = np.maximum(room, loads.max(0)).astype(np.float32)

    def look(self) -> tuple[Any, dict[str, Any]]:
        observation = {"consignments": self.waiting.copy(), "room": self.room.copy()}
        return observation, {"action_mask": (self.waiting[:, :2] <= self.room).all(1)}

    def step(self, consignment: int) -> Any:
        load, price = self.waiting[consignment, :2], float(self.waiting[consignment, 2])
        if (load > self.room).any():
            raise ValueError(f"Consignment {consignment} does not fit.")
        self.room, self.waiting = self.room - load, np.delete(self.waiting, consignment, 0)
        observation, info = self.look()
        return observation, price, not info["action_mask"].any(), False, info

    def rule(self, observation: Any, action_mask: Any = None) -> int:
        """The highest price for its shares of the room left, of which the scarcer counts more."""
        waiting = observation["consignments"]
        shares = waiting[:, :2] / observation["room"]
        tightness = shares[action_mask].sum(0)
        return int(np.argmax(action_mask * waiting[:, 2] / (shares @ tightness)))

    def optimum(self) -> float:
        """By integer programming."""
        fits = optimize.LinearConstraint(self.waiting[:, :2].T, ub=self.room)
        exactly = {"integrality": 1, "bounds": (0, 1), "options": {"mip_rel_gap": 0}}
        return -optimize.milp(-self.waiting[:, 2], constraints=fits, **exactly).fun
