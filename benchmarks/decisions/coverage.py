"""Where to open depots on a road map: the cheapest dominating set of a graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import optimize

from benchmarks.decisions.problem import SetProblem

NEAREST = 3


class Coverage(SetProblem):
    """Every town needs a depot, in it or one road away.

    A node has a depot's rent in euros a month, and 1 while the town is not served. An edge has
    the road's kilometres, and is listed both ways. The mask forbids a depot that serves nobody new.
    """

    field, sizes = "towns", range(10, 21)
    observation_space = spaces.Dict(
        towns=spaces.Graph(spaces.Box(0, np.float32([9000, 1])), spaces.Box(0, 500, (1,)))
    )
    reach = 1.5  # in the rule; above 1, it shuns cheap depots that serve few

    def draw(self, size: int) -> None:
        places = self.np_random.uniform(0, 20 * size**0.5, (size, 2))
        distances = np.linalg.norm(places[:, None] - places, axis=-1)
        is_near = distances <= np.sort(distances)[:, NEAREST, None]
        self.serves = is_near | is_near.T
        self.links = np.argwhere(self.serves & ~np.eye(size, dtype=bool))
        self.roads = distances[tuple(self.links.T)][:, None].astype(np.float32)
        rents = 100 * self.np_random.integers(30, 91, size)
        self.towns = np.stack([rents, np.ones(size)], 1).astype(np.float32)

    def look(self) -> tuple[Any, dict[str, Any]]:
        graph = spaces.GraphInstance(self.towns.copy(), self.roads, self.links)
        return {"towns": graph}, {"action_mask": self.serves @ self.towns[:, 1] > 0}

    def step(self, town: int) -> Any:
        self.towns[self.serves[town], 1] = 0
        observation, info = self.look()
        return observation, -float(self.towns[town, 0]), not self.towns[:, 1].any(), False, info

    def rule(self, observation: Any, action_mask: Any = None) -> int:
        """The most towns newly served for the rent."""
        (rents, waiting), links = observation["towns"].nodes.T, observation["towns"].edge_links
        served = waiting + np.bincount(links[:, 0], waiting[links[:, 1]], len(rents))
        return int(np.argmax(served**self.reach / rents))

    def optimum(self) -> float:
        """By integer programming."""
        all_served = optimize.LinearConstraint(self.serves, lb=1)
        exactly = {"integrality": 1, "bounds": (0, 1), "options": {"mip_rel_gap": 0}}
        return -optimize.milp(self.towns[:, 0], constraints=all_served, **exactly).fun
