"""Stock that keeps for three days, sold to customers who take the freshest."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from benchmarks.decisions.tabular import State, TabularProblem

MOST_ORDERED, MOST_SOLD, DEMAND = 8, 14, 4
HOLDING, WASTE, SHORTAGE = 0.2, 7.0, 5.0  # for each unit
_DEMANDS = np.diff(stats.poisson.cdf(range(MOST_SOLD), DEMAND), prepend=0, append=1)


class Perishables(TabularProblem):
    """The state is tomorrow's delivery, and the units with three, two and one days left.

    The action is the units to order for the day after tomorrow.
    """

    highest, start, steps = (MOST_ORDERED,) * 4, (DEMAND, DEMAND, 0, 0), 60
    events = dict(enumerate(_DEMANDS.tolist()))  # noqa: RUF012
    action_space = spaces.Discrete(MOST_ORDERED + 1)
    level = 12

    def follow(self, state: State, action: int, event: Any) -> tuple[State, float]:
        (coming, *shelf), wanted = state, event
        for age, units in enumerate(shelf):
            shelf[age], wanted = max(units - wanted, 0), max(wanted - units, 0)
        *kept, spoilt = shelf
        return (action, coming, *kept), HOLDING * sum(kept) + WASTE * spoilt + SHORTAGE * wanted

    def rule(self, observation: Any, action_mask: Any = None) -> int:
        """Order up to a level, whatever the stock's age."""
        return min(max(self.level - int(observation.sum()), 0), MOST_ORDERED)
