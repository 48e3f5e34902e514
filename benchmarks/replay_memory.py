"""The memory that a full replay of stacked frames takes, and that saving and loading it add.

Reads Linux's /proc.
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import tfagents_lite as tfl
from benchmarks.runner import apart


class Noise(gymnasium.Env):
    """Frames of Atari's size that cannot be compressed."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, **options: object) -> tuple[np.ndarray, dict]:
        return self.step(0)[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        frame = np.frombuffer(self.np_random.bytes(84 * 84), np.uint8).reshape(84, 84)
        return frame, 0.0, False, False, {}


def make_env() -> gymnasium.Env:
    return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.TimeLimit(Noise(), 1000), 4)


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 976.6


def restart_peak() -> float:
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def save(path: str, rows: int) -> dict[str, float]:
    settings = {"buffer_size": rows, "learning_starts": 2 * rows, "train_every": 32, "hidden": (8,)}
    agent = tfl.DQN(make_env, **settings)
    agent.fit(rows, verbose=0)
    before = restart_peak()
    agent.save(path, replay=True)
    size = Path(path).stat().st_size
    return {"Bytes a step": size / rows, "MB to save": megabytes("VmHWM") - before}


def load(path: str) -> dict[str, float]:
    tfl.DQN(make_env, buffer_size=1000, hidden=(8,))  # what any agent needs is not counted
    before = restart_peak()
    tfl.load(path, env=make_env)
    added = megabytes("VmHWM") - before - Path(path).stat().st_size / 1e6
    return {"MB to load, beyond the buffer": added}


def runs(rows: int = 80_000) -> list[dict[str, int]]:
    return [{"rows": rows}]


def measure(rows: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/full.agent"
        return apart.call(save, {"path": path, "rows": rows}) | apart.call(load, {"path": path})
