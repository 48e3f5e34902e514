"""Small environments with known answers, and an agent that only writes down what it is given."""

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl


class Walk(gymnasium.Env):
    """Observes (time, position). An episode terminates at position 3 or is cut after 4 steps."""

    observation_space = spaces.Box(0, 9, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.position = 0, int(self.np_random.integers(3))
        return self.observe(), self.info()

    def step(self, action):
        self.time += 1
        self.position += int(action)
        reward = self.time + 0.5 * self.position
        return self.observe(), reward, self.position >= 3, self.time >= 4, self.info()

    def observe(self):
        return np.array([self.time, self.position], np.float32)

    def info(self):
        return {}


class Sampler(gymnasium.Env):
    """Shows random members of any space, and fails on an action outside its own."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed or 0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        reward, ended = self.np_random.normal(), len(self.actions) % 5 == 0
        return self.observation_space.sample(), reward, ended, False, {}


class TensorWalk(tfl.TensorFlowEnv):
    """`Walk` in tensors."""

    observation_space, action_space = Walk.observation_space, Walk.action_space
    max_episode_steps = 4

    def reset(self, n, random):
        return tf.stack([tf.zeros([n]), tf.cast(random.integers([n], 3), tf.float32)], 1)

    def step(self, state, action, random):
        time, position = state[:, 0] + 1, state[:, 1] + tf.cast(action, tf.float32)
        return tf.stack([time, position], 1), time + 0.5 * position, position >= 3


class Scribe(tfl.Agent):
    """Takes random legal discrete actions, or greedily the first, and keeps its rollouts."""

    n_envs: int = 2
    seed: int = 0
    hidden: tuple = (2,)
    run_eagerly: bool = True

    def build(self):
        self.network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        self.rollouts = []

    def choose(self, observations, state, noise):
        size, mask = self.policy_size, self.action_mask(observations)
        scores = noise.uniform(size) if noise else tf.ones([observations[0].shape[0], size])
        return tf.argmax(scores if mask is None else scores * mask, 1)[:, None], state

    def learn(self, rollout):
        fields = rollout._asdict()
        for name, key in (("observations", "mask"), ("next_observations", "next_mask")):
            if (mask := self.action_mask(fields[name])) is not None:
                fields[key] = mask
            fields[name] = self.forward(lambda inputs: inputs, fields[name])
        del fields["state"]
        self.rollouts.append(tf.nest.map_structure(np.array, fields))
        return {}

    def collect(self, rollouts=1):
        """Every field of all rollouts so far, as `[time, envs, ...]`."""
        self.fit(rollouts * 32 * self.n_envs, verbose=0)
        return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *self.rollouts)


def assert_same(first, second):
    tf.nest.map_structure(np.testing.assert_array_equal, first, second)
