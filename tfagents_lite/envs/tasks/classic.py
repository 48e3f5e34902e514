"""Gymnasium's classic control tasks, from their equations of motion."""

from __future__ import annotations

import math
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.ops import Random

Step = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class _Twin(TensorFlowEnv):
    """Takes its spaces, time limit and picture from the Gymnasium environment it mirrors."""

    twin_id: str

    def __init__(self, max_episode_steps: int | None = None) -> None:
        self._twin: Any = gymnasium.make(self.twin_id, render_mode="rgb_array").unwrapped
        self.observation_space = self._twin.observation_space
        self.action_space = self._twin.action_space
        self.render_fps = self._twin.metadata["render_fps"]
        usual = gymnasium.spec(self.twin_id).max_episode_steps
        self.max_episode_steps = usual if max_episode_steps is None else max_episode_steps
        self._twin.reset(seed=0)  # drawing reads attributes that only reset sets

    def render(self, state: np.ndarray) -> np.ndarray:
        self._twin.state = state.astype(np.float64)
        return self._twin.render()


def _wrap(angle: tf.Tensor) -> tf.Tensor:
    return angle - 2 * math.pi * tf.round(angle / (2 * math.pi))


class CartPole(_Twin):
    """Barto, Sutton and Anderson (1983), without friction, in Euler steps of 0.02 s."""

    twin_id = "CartPole-v1"

    def reset(self, n: int, random: Random) -> tf.Tensor:
        return random.uniform([n, 4], -0.05, 0.05)

    def step(self, state: tf.Tensor, action: tf.Tensor, random: Random) -> Step:
        gravity, pole_mass, total_mass, half_length = 9.8, 0.1, 1.1, 0.5
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        force = 20.0 * tf.cast(action, tf.float32) - 10.0
        push = (force + pole_mass * half_length * spin * spin * sin) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos * cos / total_mass)
        spin_rate = (gravity * sin - cos * push) / inertia
        acceleration = push - pole_mass * half_length * spin_rate * cos / total_mass
        state += 0.02 * tf.stack([speed, acceleration, spin, spin_rate], 1)
        fell = (tf.abs(state[:, 0]) > 2.4) | (tf.abs(state[:, 2]) > math.radians(12))
        return state, tf.ones_like(speed), fell


class MountainCar(_Twin):
    """Moore (1990)."""

    twin_id = "MountainCar-v0"

    def reset(self, n: int, random: Random) -> tf.Tensor:
        return tf.stack([random.uniform([n], -0.6, -0.4), tf.zeros([n])], 1)

    def step(self, state: tf.Tensor, action: tf.Tensor, random: Random) -> Step:
        state, arrived = self._drive(state, 0.001 * (tf.cast(action, tf.float32) - 1.0), goal=0.5)
        return state, -tf.ones_like(state[:, 0]), arrived

    @staticmethod
    def _drive(state: tf.Tensor, push: tf.Tensor, goal: float) -> tuple[tf.Tensor, tf.Tensor]:
        position, speed = tf.unstack(state, axis=1)
        speed = tf.clip_by_value(speed + push - 0.0025 * tf.cos(3 * position), -0.07, 0.07)
        position = tf.clip_by_value(position + speed, -1.2, 0.6)
        speed = tf.where(position <= -1.2, tf.maximum(speed, 0.0), speed)
        return tf.stack([position, speed], 1), (position >= goal) & (speed >= 0)


class MountainCarContinuous(MountainCar):
    """MountainCar with a throttle that costs fuel, and a prize at the goal."""

    twin_id = "MountainCarContinuous-v0"

    def step(self, state: tf.Tensor, action: tf.Tensor, random: Random) -> Step:
        throttle = action[:, 0]
        state, arrived = self._drive(state, 0.0015 * tf.clip_by_value(throttle, -1, 1), goal=0.45)
        return state, tf.where(arrived, 100.0, 0.0) - 0.1 * throttle * throttle, arrived


class Pendulum(_Twin):
    """A rod of unit mass and length under gravity 10. The state is (angle from upright, spin)."""

    twin_id = "Pendulum-v1"

    def reset(self, n: int, random: Random) -> tf.Tensor:
        return random.uniform([n, 2], -1.0, 1.0) * [math.pi, 1.0]

    def step(self, state: tf.Tensor, action: tf.Tensor, random: Random) -> Step:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -2, 2)
        cost = tf.square(_wrap(angle)) + 0.1 * spin * spin + 0.001 * torque * torque
        spin = tf.clip_by_value(spin + 0.05 * (15 * tf.sin(angle) + 3 * torque), -8, 8)
        state = tf.stack([_wrap(angle + 0.05 * spin), spin], 1)
        return state, -cost, tf.zeros_like(cost, tf.bool)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, spin = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(angle), tf.sin(angle), spin], 1)


class Acrobot(_Twin):
    """Two unit links joined by a motor (Sutton and Barto), in Runge-Kutta steps of 0.2 s."""

    twin_id = "Acrobot-v1"

    def reset(self, n: int, random: Random) -> tf.Tensor:
        return random.uniform([n, 4], -0.1, 0.1)

    def step(self, state: tf.Tensor, action: tf.Tensor, random: Random) -> Step:
        torque = tf.cast(action, tf.float32) - 1.0
        reach, share = tf.constant([0.0, 0.1, 0.1, 0.2]), tf.constant([1.0, 2.0, 2.0, 1.0]) / 30

        # A loop, because XLA would fuse four unrolled stages into a great deal of repeated work.
        def stage(i: tf.Tensor, slope: tf.Tensor, result: tf.Tensor) -> tuple[tf.Tensor, ...]:
            slope = self._slope(state + reach[i] * slope, torque)
            return i + 1, slope, result + share[i] * slope

        _, _, moved = tf.while_loop(lambda i, *_: i < 4, stage, (0, tf.zeros_like(state), state))
        limits = np.array([4 * math.pi, 9 * math.pi], np.float32)
        angles, spins = _wrap(moved[:, :2]), tf.clip_by_value(moved[:, 2:], -limits, limits)
        high = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1.0
        return tf.concat([angles, spins], 1), tf.where(high, 0.0, -1.0), high

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        upper, lower, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(upper), tf.sin(upper), tf.cos(lower), tf.sin(lower), *spins], 1)

    @staticmethod
    def _slope(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        """Solves M·a = f, for masses, lengths and inertias of 1 and centres of mass at 0.5."""
        upper, lower, upper_spin, lower_spin = tf.unstack(state, axis=1)
        cos, half_sin = tf.cos(lower), 0.5 * tf.sin(lower)
        m11, m12, m22 = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
        lower_weight = 0.5 * 9.8 * tf.sin(upper + lower)
        f1 = half_sin * lower_spin * (lower_spin + 2 * upper_spin)
        f1 -= 1.5 * 9.8 * tf.sin(upper) + lower_weight
        f2 = torque - half_sin * upper_spin * upper_spin - lower_weight
        determinant = m11 * m22 - m12 * m12
        upper_rate, lower_rate = m22 * f1 - m12 * f2, m11 * f2 - m12 * f1
        return tf.stack(
            [upper_spin, lower_spin, upper_rate / determinant, lower_rate / determinant], 1
        )
