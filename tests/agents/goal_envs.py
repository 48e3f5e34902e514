"""Tasks with goals, in Gymnasium-Robotics' convention."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl

KEYS = ("observation", "achieved_goal", "desired_goal")


class Bits(gymnasium.Env):
    """Flip one bit a step until they match the goal."""

    def __init__(self, size=15):
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(size) for key in KEYS})
        self.action_space, self.size = spaces.Discrete(size), size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return (
            self.observe(),
            reward,
            reward == 0,
            self.time >= self.size,
            {"is_success": reward == 0},
        )

    def observe(self):
        return dict(zip(KEYS, (self.bits.copy(), self.bits.copy(), self.goal), strict=True))

    def compute_reward(self, achieved, desired, info):
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(-1)


class Line(tfl.TensorFlowEnv):
    """Move along a line to a goal. The reward is minus the distance."""

    observation_space = spaces.Dict({key: spaces.Box(-9.0, 9.0, (1,)) for key in KEYS})
    action_space = spaces.Box(-1.0, 1.0, (1,))
    max_episode_steps = 4

    def reset(self, n, random):
        return {key: random.uniform([n, 1]) for key in KEYS}

    def step(self, state, action, random):
        state = {**state, "achieved_goal": state["achieved_goal"] + action}
        reward = self.compute_reward(state["achieved_goal"], state["desired_goal"], None)
        return state, reward, tf.zeros_like(reward, tf.bool)

    def compute_reward(self, achieved, desired, info):
        return -tf.abs(achieved - desired)[:, 0]
