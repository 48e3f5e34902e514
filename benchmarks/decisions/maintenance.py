"""Four machines that wear out, and a crew whose visit costs more than a repair."""

from __future__ import annotations

import itertools
import math
from typing import Any

from gymnasium import spaces

from benchmarks.decisions.tabular import State, TabularProblem

BROKEN = 5  # the level of wear
WEAR = (0.15, 0.2, 0.25, 0.35)  # each machine's probability of another level in a week
VISIT, REPAIR, BREAKDOWN = 20.0, 4.0, 30.0  # the last is for each week


class Maintenance(TabularProblem):
    """The state is each machine's wear. The action's bits are the machines to make as new."""

    highest, start, steps = (BROKEN,) * len(WEAR), (0, 1, 2, 3), 52
    events = {  # noqa: RUF012
        worn: math.prod(p if x else 1 - p for p, x in zip(WEAR, worn, strict=True))
        for worn in itertools.product((0, 1), repeat=len(WEAR))
    }
    action_space = spaces.Discrete(2 ** len(WEAR))
    threshold = 4

    def follow(self, state: State, action: int, event: Any) -> tuple[State, float]:
        kept = (0 if action >> machine & 1 else wear for machine, wear in enumerate(state))
        after = tuple(min(wear + more, BROKEN) for wear, more in zip(kept, event, strict=True))
        repairs = VISIT * bool(action) + REPAIR * action.bit_count()
        return after, repairs + BREAKDOWN * after.count(BROKEN)

    def rule(self, observation: Any, action_mask: Any = None) -> int:
        """Repair each machine once its wear reaches a threshold."""
        return sum(1 << i for i, wear in enumerate(observation) if wear >= self.threshold)
