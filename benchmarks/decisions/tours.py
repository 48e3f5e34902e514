"""The travelling salesman: the shortest tour of 20 cities in the unit square."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import optimize, sparse

from benchmarks.decisions.problem import Policy, SetProblem


def nearest_neighbour(observation: Any, action_mask: Any = None) -> int:
    return int(np.argmin(((observation["cities"] - observation["here"]) ** 2).sum(1)))


class TwoOpt:
    """Plans the nearest neighbour's route, and reverses stretches of it while that shortens it.

    It plans again when it finds itself off its route.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.route = np.zeros((0, 2))  # from here to home

    def __call__(self, observation: Any, action_mask: Any = None) -> int:
        cities, here = observation["cities"], observation["here"]
        if len(self.route) != len(cities) + 2 or (self.route[0] != here).any():
            places = np.vstack([here, cities, observation["home"]])
            self.route = places[_two_opt(_distances(places))]
        self.route = self.route[1:]
        return nearest_neighbour({"cities": cities, "here": self.route[0]})


def _distances(places: np.ndarray) -> np.ndarray:
    return np.linalg.norm(places[:, None].astype(float) - places, axis=-1)


def _two_opt(distances: np.ndarray) -> np.ndarray:
    """A short order of the places, from the first to the last."""
    visited, waiting = [0], set(range(1, len(distances) - 1))
    while waiting:
        visited.append(min(waiting, key=distances[visited[-1]].__getitem__))
        waiting.remove(visited[-1])
    order = np.array([*visited, len(distances) - 1])
    while True:
        starts, ends = order[:-1], order[1:]
        legs = distances[starts, ends]
        crossed = distances[np.ix_(starts, starts)] + distances[np.ix_(ends, ends)]
        saved = np.triu(legs[:, None] + legs - crossed, 2)
        first, last = np.unravel_index(saved.argmax(), saved.shape)
        if saved[first, last] < 1e-9:
            return order
        order[first + 1 : last + 1] = order[last:first:-1]


class Tours(SetProblem):
    """`cities` are those still to visit. The reward is minus the distance, at last also home."""

    field, sizes = "cities", range(20, 21)  # with home
    observation_space = spaces.Dict(
        cities=spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
        here=spaces.Box(0, 1, (2,)),
        home=spaces.Box(0, 1, (2,)),
    )

    def draw(self, size: int) -> None:
        places = self.np_random.random((size, 2), np.float32)
        self.home, self.here, self.cities = places[0], places[0], places[1:]

    def look(self) -> tuple[Any, dict[str, Any]]:
        fields = {"cities": self.cities, "here": self.here, "home": self.home}
        return {name: value.copy() for name, value in fields.items()}, {}

    def step(self, city: int) -> Any:
        distance = np.hypot(*(self.cities[city] - self.here))
        self.here, self.cities = self.cities[city], np.delete(self.cities, city, 0)
        is_over = not len(self.cities)
        if is_over:
            distance += np.hypot(*(self.home - self.here))
        observation, info = self.look()
        return observation, -float(distance), is_over, False, info

    @functools.cached_property
    def rule(self) -> TwoOpt:
        return TwoOpt()

    @property
    def plain_rule(self) -> Policy:
        return nearest_neighbour

    def optimum(self) -> float:
        """By integer programming over the roads, forbidding each short loop as it turns up."""
        distances = _distances(np.vstack([self.home, self.cities]))
        size = len(distances)
        ends = np.array(np.triu_indices(size, 1))
        touches = (ends == np.arange(size)[:, None, None]).any(1)
        constraints = [optimize.LinearConstraint(touches, 2, 2)]
        exactly = {"integrality": 1, "bounds": (0, 1), "options": {"mip_rel_gap": 0}}
        while True:
            found = optimize.milp(distances[tuple(ends)], constraints=constraints, **exactly)
            roads = sparse.coo_array((np.ones(size), tuple(ends[:, found.x > 0.5])), (size, size))
            count, loops = sparse.csgraph.connected_components(roads, directed=False)
            if count == 1:
                return -found.fun
            leaves = (loops[ends] == np.arange(count)[:, None, None]).sum(1) == 1
            constraints.append(optimize.LinearConstraint(leaves, lb=2))
