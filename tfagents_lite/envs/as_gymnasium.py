"""A TensorFlow environment behind Gymnasium's interface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfagents_lite.ops import Random
from tfagents_lite.spaces import tree
from tfagents_lite.system import seeding


class GymnasiumView(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    takes_options = False

    def __init__(self, env: Any, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": env.render_fps}
        self._env, self.copies = env, Copies(env, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._env, self.render_mode)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.copies.start(self._counter())[0][1:]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        return self.copies.advance([action], self._counter())(0)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self._env.render(tf.nest.map_structure(lambda x: x.numpy()[0], self.state))

    @property
    def state(self) -> Any:
        """A batch of one."""
        return self.copies.state

    @state.setter
    def state(self, state: Any) -> None:
        self.copies.state = state

    def _counter(self) -> int:
        return int(self.np_random.integers(2**62))


class Copies:
    """A batch that takes and gives NumPy values, and never resets by itself.

    `reset` and `step` draw the random numbers that an agent's compiled evaluation does.
    """

    def __init__(self, env: Any, size: int) -> None:
        self.env, self._size, self.elapsed = env, size, 0
        self.state: Any = None
        self._key = seeding.derive(0, seeding.Stream.ENVIRONMENTS)
        self._reset = tf.function(self._reset_tensors, autograph=False)
        self._step = tf.function(self._step_tensors, autograph=False)

    def reset(self, seed: int) -> list[Any]:
        self._origin, self._ended = seed >> 1, set[int]()
        return self.start(-1 - self._origin)

    def step(self, actions: Sequence[Any]) -> list[Any]:
        result = self.advance(actions, self._origin + self.elapsed)
        over = None, 0.0, True, False, None
        return [over if copy in self._ended else result(copy) for copy in range(self._size)]

    def restart(self, ended: Sequence[int]) -> tuple[()]:
        self._ended.update(ended)
        return ()

    def start(self, counter: int) -> list[Any]:
        self.elapsed = 0
        self.state, seen = self._reset(np.asarray(counter))
        seen = tf.nest.map_structure(np.array, seen)
        return [(copy, *self._unbatch(copy, *seen)) for copy in range(self._size)]

    def advance(self, actions: Sequence[Any], counter: int) -> Callable[[int], Any]:
        """One step, as a function from a copy to what Gymnasium's `step` returns."""
        each = [
            [
                np.reshape(value, leaf.shape).astype("f4" if leaf.dtype.kind == "f" else "i4")
                for leaf, value in _by_leaf(self.env.action_space, action, "action")
            ]
            for action in actions
        ]
        values = [np.stack(leaf) for leaf in zip(*each, strict=True)]
        self.state, *rest = self._step(self.state, values, np.asarray(counter))
        rewards, terminated, seen = tf.nest.map_structure(np.array, rest)
        self.elapsed += 1
        truncated = self.elapsed >= (self.env.max_episode_steps or np.inf)

        def result(copy: int) -> Any:
            observation, info = self._unbatch(copy, *seen)
            reward, ended = (x.reshape(self._size)[copy] for x in (rewards, terminated))
            return observation, float(reward), bool(ended), truncated, info

        return result

    def _reset_tensors(self, counter: tf.Tensor) -> tuple[Any, ...]:
        state = self.env.reset(self._size, Random(self._key, counter))
        return state, self._see(state)

    def _step_tensors(self, state: Any, values: list[tf.Tensor], counter: tf.Tensor) -> Any:
        action = tree.join(self.env.action_space, iter(values))
        state, reward, terminated = self.env.step(state, action, Random(self._key, counter))
        return state, reward, terminated, self._see(state)

    def _see(self, state: Any) -> tuple[Any, dict[str, tf.Tensor]]:
        mask = self.env.action_mask(state)
        masks = {} if mask is None else {"action_mask": tf.cast(mask, tf.int8)}
        return self.env.observe(state), {**self.env.info(state), **masks}

    def _unbatch(self, copy: int, observation: Any, info: Any) -> tuple[Any, dict[str, Any]]:
        space = self.env.observation_space
        leaves = _by_leaf(space, observation, "observation")
        values = (_member(leaf, batch[copy, ...]) for leaf, batch in leaves)
        return tree.join(space, values), tf.nest.map_structure(lambda x: x[copy], info)


def _by_leaf(space: Any, value: Any, name: str) -> list[tuple[Any, Any]]:
    leaves = [leaf for _, leaf in tree.leaves(space, name)]
    return list(zip(leaves, tree.split(space, value, name), strict=True))


def _member(leaf: Any, values: np.ndarray) -> Any:
    if leaf.dtype.kind != "f" and not np.isfinite(values).all():
        return values  # a cast would hide the fault from whoever checks it
    values = (values if leaf.shape else values.reshape(())).astype(leaf.dtype)
    return values[()] if isinstance(leaf, gymnasium.spaces.Discrete) else values
