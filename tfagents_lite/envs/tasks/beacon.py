"""A small map game with feature planes and composite actions. It is not StarCraft."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.settings import checks
from tfagents_lite.spaces import CompositeAction, FeaturePlanes, Position

NO_OP, SELECT, MOVE = range(3)
EMPTY, UNIT, BEACON = range(3)
STRIDES = (1, 3)  # cells per step when walking and when running
_COLOURS = np.array([[235, 235, 225], [40, 90, 200], [230, 140, 20]], np.uint8)


class Beacon(gymnasium.Env):
    """Select the unit, then move it onto the beacon, which pays 1 and jumps elsewhere.

    `move` is available only while the unit is selected, and does nothing before. The terrain's
    height is a distraction.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(
        self, height: int = 6, width: int = 10, steps: int = 32, render_mode: str | None = None
    ) -> None:
        height = checks.checked("height", height, checks.integer(2))
        width = checks.checked("width", width, checks.integer(2))
        self._steps = checks.checked("steps", steps, checks.integer())
        self._size, self.render_mode = (height, width), render_mode
        self._minimap_size = ((height + 1) // 2, (width + 1) // 2)
        self.observation_space = gymnasium.spaces.Dict(
            screen=FeaturePlanes({"occupant": 3, "selected": 2, "height": "scalar"}, self._size),
            minimap=FeaturePlanes({"occupant": 3}, self._minimap_size),
            player=FeaturePlanes({"has_selection": 2, "score": "scalar"}),
        )
        self.action_space = CompositeAction(
            functions={"no_op": [], "select": [], "move": ["target", "pace"]},
            arguments={"target": Position(height, width), "pace": len(STRIDES)},
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._terrain = self.np_random.uniform(0, 2, self._size)
        self._unit = self.np_random.integers(self._size)
        self._selected, self._time, self._score = False, 0, 0
        self._place_beacon()
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action["function"] == MOVE and self._selected:
            stride = STRIDES[action["pace"]]
            self._unit = self._unit + np.clip(action["target"] - self._unit, -stride, stride)
        self._selected |= bool(action["function"] == SELECT)
        arrived = bool((self._unit == self._beacon).all())
        if arrived:
            self._score += 1
            self._place_beacon()
        self._time += 1
        observation, info = self._observe()
        return observation, float(arrived), False, self._time >= self._steps, info

    @staticmethod
    def optimal_action(observation: dict[str, np.ndarray]) -> dict[str, Any]:
        """The scripted player: select once, then always run straight at the beacon."""
        target = np.argwhere(observation["screen"][..., 0] == BEACON)[0]
        return {
            "function": MOVE if observation["player"][0] else SELECT,
            "target": target,
            "pace": 1,
        }

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        cells = _COLOURS[self._observe()[0]["screen"][..., 0].astype(int)]
        return cells.repeat(32, 0).repeat(32, 1)

    def _place_beacon(self) -> None:
        self._beacon = self._unit
        while (self._beacon == self._unit).all():
            self._beacon = self.np_random.integers(self._size)

    def _observe(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        screen = np.zeros((*self._size, 3), np.float32)
        minimap = np.zeros((*self._minimap_size, 1), np.float32)
        for (row, column), occupant in ((self._unit, UNIT), (self._beacon, BEACON)):
            screen[row, column, 0] = minimap[row // 2, column // 2, 0] = occupant
        screen[self._unit[0], self._unit[1], 1] = self._selected
        screen[..., 2] = self._terrain
        player = np.array([self._selected, self._score], np.float32)
        mask = np.array([1, 1, self._selected], np.int8)
        return {"screen": screen, "minimap": minimap, "player": player}, {"action_mask": mask}
