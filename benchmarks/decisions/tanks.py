"""Two tanks in series: hold the lower one's level, through a long pipe and with noisy sensors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.decisions.problem import Problem, Score

HEIGHT = 1.0  # metres
PUMP = 0.1  # metres a step, at full speed
OUTLET = 0.08  # metres a step, at a level of one metre
DEAD_TIME = 3  # steps
SENSOR_NOISE, MOST_LEAK = 0.005, 0.006  # metres, and metres a step
SET_POINTS, HOLD = (0.25, 0.55), 50  # their range in metres, and the steps that each lasts
TUNED = {"kp": 3.0, "ki": 0.05, "kd": 22.0}  # by `grid_search`
GRID_SEEDS = range(10)
GRID = {
    "kp": (1, 1.5, 2, 3, 4, 6, 8, 12),
    "ki": (0.01, 0.02, 0.03, 0.05, 0.08, 0.12, 0.2, 0.3),
    "kd": (0, 3, 6, 10, 15, 22, 33, 50),
}


def flow(upper: float, lower: float, pump: float, leak: float) -> tuple[float, float]:
    """The levels a step later, by Torricelli's law."""
    between, out = OUTLET * math.sqrt(upper), OUTLET * math.sqrt(lower)
    return _within(upper + PUMP * pump - between), _within(lower + between - out - leak)


def _within(level: float) -> float:
    return min(max(level, 0.0), HEIGHT)


class PID:
    """On the lower level, with a filtered derivative, and no integration while saturated.

    The defaults are a cautious first guess.
    """

    def __init__(self, kp: float = 1.0, ki: float = 0.02, kd: float = 0.0) -> None:
        self.kp, self.ki, self.kd = kp, ki, kd
        self.reset()

    def reset(self) -> None:
        self.integral, self.slope = 0.5, 0.0
        self.level: float | None = None

    def __call__(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        level = float(observation["levels"][1])
        error = float(observation["set_point"][0]) - level
        if self.level is not None:
            self.slope += (level - self.level - self.slope) / 2
        self.level = level
        pump = self.integral + self.kp * error - self.kd * self.slope
        if 0 < pump < 1:
            self.integral += self.ki * error
        return np.float32([min(max(pump, 0.0), 1.0)])


class Predictor:
    """Knows the plant: estimates its levels and leak, and acts on them as after the dead time."""

    def __init__(
        self, lower_gain: float = 5.0, upper_gain: float = 8.0, trust: float = 0.3
    ) -> None:
        self.lower_gain, self.upper_gain, self.trust = lower_gain, upper_gain, trust
        self.reset()

    def reset(self) -> None:
        self.levels: Any = None
        self.leak, self.pipe = MOST_LEAK / 2, [0.5] * DEAD_TIME

    def __call__(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        read, target = observation["levels"].astype(float), float(observation["set_point"][0])
        surprise = read - (read if self.levels is None else self.levels)
        now = upper, lower = (read - (1 - self.trust) * surprise).clip(0, HEIGHT)
        self.leak -= self.trust**2 / 8 * surprise[1]
        for pump in self.pipe:
            upper, lower = flow(upper, lower, pump, self.leak)
        steady = OUTLET * math.sqrt(target) + self.leak  # the flow that holds the set point
        wanted = (steady / OUTLET) ** 2 + self.lower_gain * (target - lower)
        pump = min(max(steady / PUMP + self.upper_gain * (wanted - upper), 0.0), 1.0)
        self.levels = np.array(flow(*now, self.pipe[0], self.leak))
        self.pipe = [*self.pipe[1:], pump]
        return np.float32([pump])


class Tanks(Problem):
    """The action is the pump's speed, whose water reaches the upper tank after the dead time.

    The reward is minus the metres between the lower level and its set point. The lower tank has a
    leak that nobody sees, which differs from episode to episode.
    """

    steps = 150
    observation_space = spaces.Dict(
        levels=spaces.Box(0, HEIGHT, (2,)), set_point=spaces.Box(0, HEIGHT, (1,))
    )
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        start, self.set_point = self.np_random.uniform(*SET_POINTS, 2).tolist()
        self.levels, self.pipe, self.clock = (start, start), [0.5] * DEAD_TIME, 0
        self.leak = self.np_random.uniform(0, MOST_LEAK)
        return self._look(), {}

    def resample(self) -> None:
        """The true levels are any that fit the last readings, and the leak is any at all."""
        self.levels = self._blurred(self.readings)
        self.leak = self.np_random.uniform(0, MOST_LEAK)

    def step(self, action: Any) -> Any:
        arriving, *self.pipe = *self.pipe, min(max(float(action[0]), 0.0), 1.0)
        self.levels = flow(*self.levels, arriving, self.leak)
        error = abs(self.levels[1] - self.set_point)
        self.clock += 1
        if self.clock % HOLD == 0:
            self.set_point = self.np_random.uniform(*SET_POINTS)
        return self._look(), -error, False, self.clock >= self.steps, {}

    @functools.cached_property
    def rule(self) -> PID:
        return PID(**TUNED)

    @property
    def plain_rule(self) -> PID:
        return PID()

    def best(self, seeds: Sequence[int]) -> Score:
        """The best known."""
        return self.score(Predictor(), seeds)

    def _blurred(self, levels: Sequence[float]) -> tuple[float, ...]:
        return tuple(_within(self.np_random.normal(level, SENSOR_NOISE)) for level in levels)

    def _look(self) -> dict[str, np.ndarray]:
        self.readings = self._blurred(self.levels)
        return {"levels": np.float32(self.readings), "set_point": np.float32([self.set_point])}


def grid_search() -> dict[str, float]:
    """The gains of `GRID` with the least error."""
    points = [dict(zip(GRID, gains, strict=True)) for gains in itertools.product(*GRID.values())]
    return max(points, key=lambda gains: Tanks().score(PID(**gains), GRID_SEEDS)["return"])
