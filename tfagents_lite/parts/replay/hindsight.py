"""Hindsight replay (Andrychowicz et al., 2017): steps relabelled with goals that were reached."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Random
from tfagents_lite.parts.replay.ring import Places, Ring
from tfagents_lite.parts.state import Kind, Part, variable
from tfagents_lite.spaces.tensors import Observations

GOALS = ("achieved_goal", "desired_goal")


class NoInfo:
    """Stands in for `info`, which replay does not keep."""

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise SettingError(
            "hindsight cannot serve a compute_reward that reads info, which replay does not keep. "
            "Put what it needs in achieved_goal."
        )

    __getitem__ = __getattr__ = __iter__ = __len__ = __contains__ = _refuse


class Hindsight(Part):
    kind = Kind.REPLAY

    def __init__(self, owner: Part, ring: Ring) -> None:
        super().__init__(owner)
        context, self._ring, self._misfit = self.part_context, ring, False
        fields = {field.key: field for field in context.codec.fields}
        if (
            not set(GOALS) <= set(fields)
            or len({(fields[k].shape, fields[k].block) for k in GOALS}) > 1
        ):
            raise SettingError(
                "hindsight needs a Dict observation with achieved_goal and desired_goal of one "
                f"shape and type, not {context.codec.observation_space}."
            )
        self._achieved, self._desired = (fields[key] for key in GOALS)
        context.encoder.tie(*GOALS)
        self._episodes = variable([ring.size], dtype=tf.int64)  # of each row
        self._last_steps = variable([ring.size], dtype=tf.int64)  # of each episode, in a ring too
        self._begun = variable([ring.n_envs], dtype=tf.int64)
        env = context.make_env()
        self._in_graph = isinstance(env, TensorFlowEnv)
        self._functions = [_find(env, name) for name in ("compute_reward", "compute_terminated")]
        context.blueprint.calls_python |= not self._in_graph
        if env is not None and not self._functions[0]:
            raise SettingError("hindsight needs the environment's compute_reward, which it lacks.")
        if env is not None and not self._in_graph:
            self._ask(*np.zeros((2, 5, self._achieved.low.size), np.float32))

    def named_state(self) -> Mapping[str, Any]:
        return {"episodes": self._episodes, "last_steps": self._last_steps, "begun": self._begun}

    def add(self, places: Places, first: tf.Tensor) -> None:
        episodes = self._begun + tf.cumsum(tf.cast(first, tf.int64))
        self._begun.assign(episodes[-1])
        self._episodes.scatter_nd_update(self._ring.rows(places)[..., None], episodes)
        last = tf.reduce_max(tf.where(episodes[:, None] == episodes, places.positions, 0), 1)
        self._last_steps.scatter_nd_update(self._entries(places.envs, episodes)[..., None], last)

    def pick(self, starts: Places, window: Places, share: float, random: Random) -> list[tf.Tensor]:
        """Which samples are relabelled, their goals, and what each step of the window achieved."""
        episodes = tf.gather(self._episodes, self._ring.rows(starts))
        left = tf.gather(self._last_steps, self._entries(starts.envs, episodes)) - starts.positions
        future = starts.later(1 + random.integers(left.shape, tf.maximum(left, 0) + 1))
        chosen = random.uniform(left.shape) < share
        own = self._read(starts, self._desired)
        goals = tf.where(chosen[:, None], self._read(future, self._achieved), own)
        return [chosen, goals, self._read(window.later(1), self._achieved)]

    def judge(self, picked: list[tf.Tensor], steps: tuple[tf.Tensor, ...]) -> list[tf.Tensor]:
        """The rewards and terminations `[n_step, N]` under the picked goals."""
        (chosen, goals, achieved), (rewards, terminated, valid) = picked, steps
        pairs = (achieved, tf.broadcast_to(goals, achieved.shape))
        rows = [tf.reshape(tf.cast(x, tf.float32), [-1, x.shape[-1]]) for x in pairs]
        if self._in_graph:
            answers = self._answers(*(tf.reshape(x, [-1, *self._achieved.shape]) for x in rows))
        else:
            known = [rewards[0], ~chosen & (valid[0] > 0)]
            answers = tf.unstack(tf.numpy_function(self._ask, rows + known, tf.float32), 2)
        new, ends = (tf.reshape(tf.cast(x, tf.float32), rewards.shape) for x in answers)
        ends = ends if self._functions[1] else terminated
        return [tf.where(chosen, new, rewards), tf.where(chosen, ends, terminated)]

    def relabel(self, observations: Observations, goals: tf.Tensor) -> Observations:
        index, columns = self._desired.block, self._desired.columns
        block = observations[index]
        block = tf.concat([block[:, : columns.start], goals, block[:, columns.stop :]], 1)
        return (*observations[:index], block, *observations[index + 1 :])

    def warnings(self) -> Iterator[tuple[str, str]]:
        if self._misfit:
            advice = "Relabelled steps are paid by another rule. Is a wrapper changing rewards?"
            yield "compute_reward does not give the rewards that step gave.", advice

    def _answers(self, achieved: Any, desired: Any) -> list[Any]:
        reward, terminated = self._functions
        rewards = reward(achieved, desired, NoInfo())
        return [rewards, terminated(achieved, desired, NoInfo()) if terminated else 0 * rewards]

    def _ask(self, achieved: Any, desired: Any, paid: Any = (), is_plain: Any = ()) -> np.ndarray:
        field = self._achieved
        offset = field.low if field.kind == "discrete" else 0
        goals = [
            (x.reshape(-1, *field.shape) + offset).astype(field.space.dtype)
            for x in (achieved, desired)
        ]
        rewards, ends = (np.asarray(x, np.float32).ravel() for x in self._answers(*goals))
        if len(rewards) != len(achieved) or len(ends) not in (1, len(achieved)):
            raise SettingError(
                "hindsight needs a compute_reward (and compute_terminated) that takes a batch of "
                f"goals and gives one value for each; for {len(achieved)} it gave {len(rewards)}."
            )
        if np.sum(is_plain) >= 8:
            differs = ~np.isclose(rewards[: len(paid)], paid, 1e-3, 1e-4)
            self._misfit |= bool(differs[is_plain].mean() > 0.5)
        return np.stack(np.broadcast_arrays(rewards, ends))

    def _read(self, places: Places, field: Any) -> tf.Tensor:
        return self._ring.observations(places)[field.block][..., field.columns]

    def _entries(self, envs: tf.Tensor, episodes: tf.Tensor) -> tf.Tensor:
        return self._ring.rows(Places(envs, episodes))


def _find(env: Any, name: str) -> Any:
    """A method from under any wrappers, or of a vector environment's first copy."""
    if hasattr(env, "get_wrapper_attr"):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    core = getattr(env, "unwrapped", env)
    if hasattr(core, "envs") and not hasattr(core, name):
        return _find(core.envs[0], name)
    return getattr(core, name, None)
