"""Pong steps a second of processor time, for each way to get the standard preprocessing."""

from __future__ import annotations

import functools
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from tfagents_lite.envs.maker import EnvMaker

STEPS, REPEATS = 1000, 5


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
    for actions in np.random.default_rng(0).integers(6, size=(STEPS // batch.size, batch.size)):
        if ended := [i for i, step in enumerate(batch.step(actions)) if step[2] or step[3]]:
            list(batch.restart(ended))
    return STEPS / (time.process_time() - start)


def runs() -> list[dict[str, Any]]:
    return [{"copies": 1}, {"copies": 8}]


def measure(copies: int) -> dict[str, float]:
    batches = {name: EnvMaker(env).batch(copies) for name, env in contestants(copies).items()}
    speeds = [[*map(speed, batches.values())] for _ in range(REPEATS)]
    return dict(zip(batches, np.median(speeds, 0).round().tolist(), strict=True))
