"""Hindsight replay (Andrychowicz et al., 2017): steps relabelled with goals that were reached."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.ops import Random
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.part import Part
from tfagents_lite.parts.replay.goals import GoalRules
from tfagents_lite.parts.replay.ring import Places, Ring
from tfagents_lite.parts.state import Kind, variable
from tfagents_lite.spaces.tensors import Observations

GOALS = ("achieved_goal", "desired_goal")


class Hindsight(Part):
    kind = Kind.REPLAY

    def __init__(self, context: Context, ring: Ring) -> None:
        self._ring = ring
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
        # The highest reward after which an episode went on, and the lowest above it that ended one.
        self._marks = tf.Variable([-np.inf, np.inf], trainable=False)
        self._unpaid = variable(value=False, dtype=tf.bool)  # whether a reward was not finite
        self._rules = GoalRules(context.make_env(), self._achieved)
        self.calls_python = not self._rules.in_graph

    def named_state(self) -> Mapping[str, Any]:
        own = {"episodes": self._episodes, "last_steps": self._last_steps, "begun": self._begun}
        return {**own, "marks": self._marks}

    def add(self, places: Places, rollout: Rollout) -> None:
        paid, is_real, ends = rollout.raw_rewards, rollout.valid > 0, rollout.terminated > 0
        going = tf.maximum(self._marks[0], tf.reduce_max(tf.where(is_real & ~ends, paid, -np.inf)))
        ending = tf.concat([self._marks[1:], tf.reshape(tf.where(is_real, paid, np.inf), [-1])], 0)
        self._marks.assign([going, tf.reduce_min(tf.where(ending > going, ending, np.inf))])
        episodes = self._begun + tf.cumsum(tf.cast(rollout.first, tf.int64))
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

    def judge(self, picked: list[tf.Tensor], weights: tf.Tensor, steps: Any) -> tuple[Any, Any]:
        """The weights, and the rewards and flags `[n_step, N]`, under the picked goals."""
        (chosen, goals, achieved), (rewards, terminated, valid) = picked, steps
        is_real = (valid[:-1] > 0) & (weights > 0)
        goals = tf.broadcast_to(goals, achieved.shape)
        new, ends = self._rules(achieved, goals, is_real & chosen, is_real & ~chosen, rewards)
        is_new, is_finite = is_real & chosen, tf.math.is_finite(new)
        unpaid = tf.reduce_any(is_new & ~is_finite, 0)
        self._unpaid.assign(self._unpaid | tf.reduce_any(unpaid))
        ends = is_new & ((ends > 0) | (new >= self._marks[1]))
        flags = tf.where(is_new & is_finite, new, rewards), tf.where(ends, 1.0, terminated), valid
        return tf.where(unpaid, 0.0, weights), flags

    def relabel(self, observations: Observations, goals: tf.Tensor) -> Observations:
        index, columns = self._desired.block, self._desired.columns
        block = observations[index]
        block = tf.concat([block[:, : columns.start], goals, block[:, columns.stop :]], 1)
        return (*observations[:index], block, *observations[index + 1 :])

    def warnings(self) -> Iterator[tuple[str, str]]:
        """No error can leave a compiled call. Its steps are skipped, and it is raised here."""
        if self._unpaid.numpy():
            self._unpaid.assign(False)
            raise self._rules.error or EnvError("compute_reward gave NaN or infinity in hindsight.")
        if self._rules.differs_from_step:
            advice = "Relabelled steps are paid by another rule. Is a wrapper changing rewards?"
            yield "compute_reward does not give the rewards that step gave.", advice

    def _read(self, places: Places, field: Any) -> tf.Tensor:
        return self._ring.observations(places)[field.block][..., field.columns]

    def _entries(self, envs: tf.Tensor, episodes: tf.Tensor) -> tf.Tensor:
        return self._ring.rows(Places(envs, episodes))
