"""A task that cannot be solved without memory."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.settings import checks


class CueRecall(gymnasium.Env):
    """See one of `cues` cues, then nothing; name it `delay` steps later for a reward of 1.

    The observation is the cue, one-hot and on the first step only, then a flag that asks for it.
    """

    def __init__(self, delay: int = 10, cues: int = 2) -> None:
        delay = checks.checked("delay", delay, checks.integer(0))
        cues = checks.checked("cues", cues, checks.integer(2))
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (cues + 1,))
        self.action_space = gymnasium.spaces.Discrete(cues)
        self._delay, self._cues = delay, cues

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(self._cues)), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        asked = self._time == self._delay
        recalled = asked and bool(action == self._cue)
        self._time += 1
        return self._observe(), float(recalled), asked, False, {"is_success": recalled}

    def _observe(self) -> np.ndarray:
        observation = np.zeros(self._cues + 1, np.float32)
        observation[self._cue] = self._time == 0
        observation[-1] = self._time == self._delay
        return observation
