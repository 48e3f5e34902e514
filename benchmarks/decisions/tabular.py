"""Problems with few enough states that value iteration gives their best policy."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from benchmarks.decisions.problem import Policy, Problem, Score

State = tuple[int, ...]


class TabularProblem(Problem):
    """The state is some whole numbers, all in view. It has no end but the limit of `steps`."""

    highest: ClassVar[State]
    start: ClassVar[State]
    steps: ClassVar[int]
    events: ClassVar[dict[Any, float]]  # what may happen in a step, and its probability

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, np.float32(self.highest))
        self._events = [*self.events]
        self._thresholds = [*itertools.accumulate(self.events.values())][:-1]

    def follow(self, state: State, action: int, event: Any) -> tuple[State, float]:
        """The next state, and the cost."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.time = self.start, 0
        return np.float32(self.state), {}

    def resample(self) -> None:
        """`step` draws each event as it comes."""

    def step(self, action: Any) -> Any:
        event = self._events[bisect.bisect(self._thresholds, self.np_random.random())]
        self.state, cost = self.follow(self.state, int(action), event)
        self.time += 1
        return np.float32(self.state), -float(cost), False, self.time >= self.steps, {}

    def best(self, seeds: Sequence[int]) -> Score:
        return self.score(self.optimal_policy, seeds)

    @functools.cached_property
    def optimal_policy(self) -> Policy:
        """For the long-run cost, by relative value iteration."""
        states = [*np.ndindex(*np.add(self.highest, 1))]
        numbers = {state: number for number, state in enumerate(states)}
        cases = itertools.product(states, range(self.action_space.n), self._events)
        outcomes = [(numbers[after], x) for after, x in itertools.starmap(self.follow, cases)]
        after, costs = np.array(outcomes).T.reshape(2, len(states), -1, len(self._events))
        after, weights = after.astype(int), np.array([*self.events.values()])
        values, change = np.zeros(len(states)), np.array([0.0, 1.0])
        while np.ptp(change) > 1e-3:
            by_action = (costs + values[after]) @ weights
            change = by_action.min(1) - values
            values += 0.9 * (change - change[0])  # damped, in case of a cycle
        best = by_action.argmin(1).tolist()
        return lambda observation, action_mask=None: best[numbers[tuple(map(int, observation))]]
