"""A TensorFlow environment behind Gymnasium's interface."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfagents_lite.ops import Random
from tfagents_lite.spaces import tree


class GymnasiumView(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, env: Any, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": env.render_fps}
        self._env, self._elapsed = env, 0
        self.state: Any = None  # a batch of one
        self._reset = tf.function(self._reset_tensors, autograph=False)
        self._step = tf.function(self._step_tensors, autograph=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._env, self.render_mode)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._elapsed = 0
        self.state, seen = self._reset(self._counter())
        return self._unbatch(*seen)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        values = [
            np.reshape(value, (1, *leaf.shape)).astype("f4" if leaf.dtype.kind == "f" else "i4")
            for leaf, value in _by_leaf(self.action_space, action, "action")
        ]
        self.state, reward, terminated, seen = self._step(self.state, values, self._counter())
        self._elapsed += 1
        truncated = self._elapsed >= (self._env.max_episode_steps or np.inf)
        observation, info = self._unbatch(*seen)
        ended = bool(terminated.numpy().item())
        return observation, float(reward.numpy().item()), ended, truncated, info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self._env.render(tf.nest.map_structure(lambda x: x.numpy()[0], self.state))

    def _counter(self) -> np.ndarray:
        return np.asarray(self.np_random.integers(2**62))

    def _reset_tensors(self, counter: tf.Tensor) -> tuple[Any, ...]:
        state = self._env.reset(1, Random(0, counter))
        return state, self._see(state)

    def _step_tensors(self, state: Any, values: list[tf.Tensor], counter: tf.Tensor) -> Any:
        action = tree.join(self.action_space, iter(values))
        state, reward, terminated = self._env.step(state, action, Random(0, counter))
        return state, reward, terminated, self._see(state)

    def _see(self, state: Any) -> tuple[Any, dict[str, tf.Tensor]]:
        mask = self._env.action_mask(state)
        masks = {} if mask is None else {"action_mask": tf.cast(mask, tf.int8)}
        return self._env.observe(state), {**self._env.info(state), **masks}

    def _unbatch(self, observation: Any, info: dict[str, tf.Tensor]) -> tuple[Any, dict[str, Any]]:
        space = self.observation_space
        values = (_member(*pair) for pair in _by_leaf(space, observation, "observation"))
        return tree.join(space, values), {key: value.numpy()[0] for key, value in info.items()}


def _by_leaf(space: Any, value: Any, name: str) -> list[tuple[Any, Any]]:
    leaves = [leaf for _, leaf in tree.leaves(space, name)]
    return list(zip(leaves, tree.split(space, value, name), strict=True))


def _member(leaf: Any, batch: tf.Tensor) -> Any:
    values = batch.numpy()[0, ...]
    if leaf.dtype.kind != "f" and not np.isfinite(values).all():
        return values  # a cast would hide the fault from whoever checks it
    values = (values if leaf.shape else values.reshape(())).astype(leaf.dtype)
    return values[()] if isinstance(leaf, gymnasium.spaces.Discrete) else values
