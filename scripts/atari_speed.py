"""Pong steps a second of processor time, for each way to get the standard preprocessing."""

from __future__ import annotations

import functools
import importlib.util
import time
from collections.abc import Callable, Sequence
from typing import Any

import ale_py
import gymnasium
import numpy as np
from absl import app, flags
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from tfagents_lite.envs.maker import EnvMaker

STEPS = flags.DEFINE_integer("steps", 1600, "steps in each measurement")
REPEATS = flags.DEFINE_integer("repeats", 3, "measurements, of which the median is shown")


def wrapped() -> gymnasium.Env:
    return FrameStackObservation(AtariPreprocessing(gymnasium.make("ALE/Pong-v5", frameskip=1)), 4)


def contestants(size: int) -> dict[str, Any]:
    sticky = {"num_envs": size, "repeat_action_probability": 0.25}
    found: dict[str, str | Callable[[], Any]] = {
        "tfl.envs.atari": "atari/Pong",
        "AtariVectorEnv": functools.partial(ale_py.AtariVectorEnv, "pong", **sticky),
    }
    if importlib.util.find_spec("envpool"):
        make = importlib.import_module("envpool").make_gymnasium
        found["EnvPool"] = functools.partial(make, "Pong-v5", **sticky)
    if importlib.util.find_spec("cv2"):
        found["Gymnasium's wrappers"] = wrapped
    return found


def speed(batch: Any) -> float:
    list(batch.reset(range(batch.size)))
    start = time.process_time()
    for actions in np.random.default_rng(0).integers(
        6, size=(STEPS.value // batch.size, batch.size)
    ):
        if ended := [i for i, step in enumerate(batch.step(actions)) if step[2] or step[3]]:
            list(batch.restart(ended))
    return STEPS.value / (time.process_time() - start)


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected arguments: {' '.join(arguments[1:])}")
    for size in (1, 8):
        batches = {name: EnvMaker(env).batch(size) for name, env in contestants(size).items()}
        speeds = [[*map(speed, batches.values())] for _ in range(REPEATS.value)]
        for name, median in zip(batches, np.median(speeds, 0), strict=True):
            print(f"{name}, n_envs={size}: {median:,.0f}")


if __name__ == "__main__":
    app.run(main)
