"""A policy as a plain callable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.spaces.observations import Codec

# (observation blocks, state) -> (action, state)
Step = Callable[[Sequence[np.ndarray], np.ndarray], tuple[Any, np.ndarray]]


class Policy:
    """Call it with one observation to get one action. Call `reset()` as each episode starts."""

    def __init__(self, codec: Codec, step: Step, state_size: int) -> None:
        self._codec, self._step = codec, step
        self._state = np.zeros((1, state_size), np.float32)

    def __call__(self, observation: Any, *, action_mask: Any = None) -> Any:
        action, self._state = self._step(self._codec.pack(observation, action_mask), self._state)
        return action

    def reset(self) -> None:
        """Forget the recurrent state."""
        self._state = np.zeros_like(self._state)
