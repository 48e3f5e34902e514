"""The criss-cross network of Harrison and Wein (1989), in heavy traffic."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces

from benchmarks.decisions.tabular import State, TabularProblem

BUFFER, TURNED_AWAY = 20, 100.0  # jobs in a queue; the cost of one that finds it full
RATES = {"long job": 0.9, "short job": 0.9, "first server": 2.0, "second server": 1.0}
HOLDING = (1.0, 1.0, 1.5)  # for a job in each queue, over a step
LONG, SHORT, IDLE = range(3)


class Queues(TabularProblem):
    """The first server works on a long job or a short one, or idles. A long one then needs the
    second server. The state is those two queues and the second server's, and a step is one event.
    """

    highest, start, steps = (BUFFER,) * 3, (4, 4, 4), 300
    events = {name: rate / sum(RATES.values()) for name, rate in RATES.items()}  # noqa: RUF012
    action_space = spaces.Discrete(3)
    first = SHORT

    def follow(self, state: State, action: int, event: Any) -> tuple[State, float]:
        long, short, second = state
        cost = HOLDING[0] * long + HOLDING[1] * short + HOLDING[2] * second
        if event == "long job":
            long += 1
        elif event == "short job":
            short += 1
        elif event == "second server":
            second = max(second - 1, 0)
        elif action == LONG and long and second < BUFFER:
            long, second = long - 1, second + 1
        elif action == SHORT:
            short = max(short - 1, 0)
        cost += TURNED_AWAY * (max(long, short) > BUFFER)
        return (min(long, BUFFER), min(short, BUFFER), second), cost

    def rule(self, observation: Any, action_mask: Any = None) -> int:
        """The better of the two fixed priorities."""
        return self.first if observation[self.first] else 1 - self.first
