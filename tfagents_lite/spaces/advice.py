"""What a baseline rule adds to an observation, and how an agent's codes depart from its action.

The advice is the rule's action as codes, then the radius of the trust region, and then 1 if
discrete choices are free at this step, or 0 if they must follow the rule.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.fields import Field

KEY = "baseline"
CODES, RADIUS, IS_FREE = slice(-2), slice(-2, -1), slice(-1, None)
DEAD_ZONE = 0.1  # smaller codes follow the rule exactly, which matters where costs have a kink
UNBOUNDED = 1e30


class Advice(Field):
    def __init__(self, actions: ActionCodec) -> None:
        super().__init__(KEY, KEY, spaces.Box(-np.inf, np.inf, (actions.width + 2,)))
        self._is_choice = np.float32(np.arange(actions.width) < len(actions.sizes))
        self.limit = np.full(actions.width, UNBOUNDED, np.float32)  # of each code's size
        for leaf in (leaf for leaf in actions.leaves if not leaf.sizes):
            self.limit[leaf.columns] = np.where(leaf.bounded.ravel(), 1.0, UNBOUNDED)

    def departed(self, advice: Any, codes: Any, library: Any = np) -> Any:
        """The codes to act on, given an agent's own. `library` is NumPy or TensorFlow.

        A choice is the agent's where it is free. An amount is a correction to the rule's, which at
        a radius of 1 can cross the whole range.
        """

        def clipped(values: Any, limit: Any) -> Any:
            return library.minimum(library.maximum(values, -limit), limit)

        advised = advice[:, CODES]
        beyond = clipped(codes, self.limit) - clipped(codes, DEAD_ZONE)
        correction = 2 / (1 - DEAD_ZONE) * advice[:, RADIUS] * beyond
        switch = advice[:, IS_FREE] * (codes - advised)
        change = switch * self._is_choice + correction * (1 - self._is_choice)
        return clipped(advised + change, self.limit)
