"""Seeds, and the counter-based generator behind every random draw in training.

TensorFlow's stateless generators give different numbers with and without XLA, and LiteRT has no
equivalent. Hashing (key, counter, position) with SplitMix64's finaliser gives the same numbers in
NumPy, eager TensorFlow and XLA, and leaves no generator state to save or to send to workers.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

COUNTER_STRIDE = np.uint64(0xD1B54A32D192ED03)
POSITION_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = (
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
)
# 23 bits and a half-step offset are exact in float32, so a draw is never 0 or 1.
UNIFORM_SHIFT, UNIFORM_STEP = np.uint64(41), 2.0**-23


class Stream(enum.IntEnum):
    WEIGHTS = 0
    ENVIRONMENTS = 1
    ACTING = 2
    LEARNING = 3
    EVALUATION = 4


def derive(seed: int, *path: int) -> int:
    """An independent 63-bit seed for each path under `seed`."""
    sequence = np.random.SeedSequence(seed, spawn_key=path)
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


def scramble(x: Any, xor: Callable[..., Any], shift_right: Callable[..., Any]) -> Any:
    for shift, multiplier in _ROUNDS:
        x = xor(x, shift_right(x, shift)) * multiplier
    return x


class HostNoise:
    """Uniform noise `[length, copies, size]`; a copy's share does not depend on who holds it."""

    def __init__(self, key: int, length: int, copies: range, size: int, n_envs: int = 1) -> None:
        positions = np.arange(copies.start * size, copies.stop * size, dtype=np.uint64)
        # Small rollouts are drawn many at a time, because NumPy's overhead is per call.
        self._ahead = max(1, 4096 // max(1, length * len(positions)))
        self._stride = length * n_envs
        times = np.arange(self._ahead)[:, None] * self._stride + np.arange(length)
        offsets = times.astype(np.uint64)[..., None, None] * COUNTER_STRIDE + np.uint64(key)
        self._grid = positions.reshape(len(copies), size) * POSITION_STRIDE + offsets
        self._drawn: dict[int, np.ndarray] = {}

    def __call__(self, counter: int) -> np.ndarray:
        if counter not in self._drawn:
            x = self._grid + np.uint64(counter * int(COUNTER_STRIDE) % 2**64)
            bits = scramble(x, np.bitwise_xor, np.right_shift) >> UNIFORM_SHIFT
            uniforms = (bits.astype(np.float32) + 0.5) * UNIFORM_STEP
            self._drawn = {counter + i * self._stride: own for i, own in enumerate(uniforms)}
        return self._drawn[counter]
