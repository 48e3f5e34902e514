"""Tasks with gradients, whose best policies can be worked out on paper."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl

LINE = spaces.Box(-np.inf, np.inf, (1,))


class Regulator(tfl.TensorFlowEnv):
    """x′ = x + u/2 + noise, at a cost of x² + u². `shape` is applied to x in the cost."""

    observation_space, action_space = LINE, spaces.Box(-4, 4, (1,))

    def __init__(self, max_episode_steps=20, shape=tf.square):
        self.max_episode_steps, self.shape = max_episode_steps, shape

    def reset(self, n, random):
        return random.normal([n, 1])

    def step(self, state, action, random):
        cost = (self.shape(state) + tf.square(action))[:, 0]
        return state + 0.5 * action + 0.3 * random.normal(state.shape), -cost, cost < -1


class OneShot(tfl.TensorFlowEnv):
    """One-step episodes that `pay(action, normal noise)`. The state is what `cost` gave."""

    observation_space = LINE

    def __init__(self, action_space, pay, cost=None):
        self.action_space, self.pay, self.cost = action_space, pay, cost

    def reset(self, n, random):
        return tf.zeros([n, 1])

    def step(self, state, action, random):
        rewards = tf.reshape(self.pay(action, random.normal(state.shape)), [-1])
        return self.cost(action) if self.cost else state, rewards, tf.ones_like(rewards, tf.bool)

    def info(self, state):
        return {"cost": state[:, 0]}


class Pipe(gymnasium.Env):
    """Each action comes out three steps later, and should then match the day's target.

    The target is unaffected by actions, and is drawn anew with each episode.
    """

    observation_space = spaces.Dict(outflow=LINE, target=spaces.Discrete(2))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.pipe, self.clock = int(self.np_random.integers(2)), [0.0] * 2, 0
        return {"outflow": np.zeros(1, np.float32), "target": self.target}, {}

    def step(self, action):
        outflow, *self.pipe = *self.pipe, float(action[0])
        self.clock += 1
        observation = {"outflow": np.float32([outflow]), "target": self.target}
        reward = -((outflow - (self.target - 0.5)) ** 2)
        return observation, reward, False, self.clock == 20, {"cost": max(outflow, 0.0)}
