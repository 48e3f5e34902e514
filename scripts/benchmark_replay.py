"""The memory that a full replay of stacked frames takes, and that saving and loading it add.

Reads Linux's /proc.
"""

from __future__ import annotations

import multiprocessing
import re
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from absl import app, flags

import tfagents_lite as tfl

_ROWS = flags.DEFINE_integer("rows", 80_000, "the size of replay", lower_bound=2000)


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


def save(path: Path, rows: int) -> None:
    settings = {"buffer_size": rows, "learning_starts": 2 * rows, "train_every": 32, "hidden": (8,)}
    agent = tfl.DQN(make_env, **settings)
    agent.fit(rows, verbose=0)
    before = restart_peak()
    agent.save(path, replay=True)
    size = path.stat().st_size
    print(f"{size / 1e6:,.0f} MB, {size / rows:,.0f} bytes a step")
    print(f"saving added {megabytes('VmHWM') - before:,.0f} MB at its peak", flush=True)


def load(path: Path, rows: int) -> None:
    tfl.DQN(make_env, buffer_size=1000, hidden=(8,))  # what any agent needs is not counted
    before = restart_peak()
    tfl.load(path, env=make_env)
    added = megabytes("VmHWM") - before - path.stat().st_size / 1e6
    print(f"loading took {added:,.0f} MB beyond the buffer at its peak", flush=True)


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for job in (save, load):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(job, (Path(folder, "full.agent"), _ROWS.value))


if __name__ == "__main__":
    app.run(main)
