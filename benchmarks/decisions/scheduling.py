"""One machine and a queue of jobs: the least weighted tardiness."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from benchmarks.decisions.problem import SetProblem


class Scheduling(SetProblem):
    """A job has its minutes of work, the minute when it is due, and a fine in euros an hour late.

    Due dates are drawn as by Potts and Van Wassenhove, with a tightness and a spread that vary
    from queue to queue.
    """

    field, sizes = "jobs", range(5, 11)
    observation_space = spaces.Dict(
        jobs=spaces.Sequence(spaces.Box(0, np.float32([120, 5000, 100])), stack=True),
        clock=spaces.Box(0, 5000, (1,)),
    )
    lookahead = 1.0  # in mean jobs

    def draw(self, size: int) -> None:
        random = self.np_random
        minutes, fines = random.integers(10, 121, size), random.integers(10, 101, size)
        tightness, spread = random.uniform(0.3, 0.7), random.uniform(0.2, 1.0)
        shares = 1 - tightness + spread * random.uniform(-0.5, 0.5, size)
        due = np.maximum(shares * minutes.sum(), 0).round()
        self.jobs, self.clock = np.stack([minutes, due, fines], 1).astype(np.float32), 0.0

    def look(self) -> tuple[Any, dict[str, Any]]:
        return {"jobs": self.jobs.copy(), "clock": np.float32([self.clock])}, {}

    def step(self, job: int) -> Any:
        minutes, due, fine = self.jobs[job].tolist()
        self.clock += minutes
        self.jobs = np.delete(self.jobs, job, 0)
        observation, info = self.look()
        return observation, -fine * max(self.clock - due, 0) / 60, not len(self.jobs), False, info

    def rule(self, observation: Any, action_mask: Any = None) -> int:
        """Apparent tardiness cost: the fine for each minute of work, discounted by the slack."""
        minutes, due, fines = observation["jobs"].T
        slack = np.maximum(due - minutes - observation["clock"], 0)
        return int(np.argmax(np.log(fines / minutes) - slack / (self.lookahead * minutes.mean())))

    def optimum(self) -> float:
        """By dynamic programming over the subsets of jobs that are done."""
        minutes, due, fines = self.jobs.T.astype(float)
        bits = 1 << np.arange(len(minutes))
        subsets = np.arange(2 * bits[-1])[:, None]
        is_in = subsets & bits > 0
        lateness = np.maximum((is_in @ minutes)[:, None] - due, 0)
        as_last = np.where(is_in, fines * lateness / 60, np.inf)
        least = np.zeros(len(subsets))
        for count in range(1, len(bits) + 1):
            these = is_in.sum(1) == count
            least[these] = (least[subsets[these] ^ bits] + as_last[these]).min(1)
        return -least[-1]
