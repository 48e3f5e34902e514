"""An environment over any pair of spaces."""

import copy

import gymnasium
import numpy as np


class Sampled(gymnasium.Env):
    """Random observations, five steps an episode, and masks over `options` actions if given."""

    def __init__(self, observation_space, action_space, options=0):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))
        self._options = options

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self._time = 0
        return self.observation_space.sample(), self._info()

    def step(self, action):
        self._time += 1
        reward = self.np_random.normal()
        return self.observation_space.sample(), reward, self._time == 5, False, self._info()

    def _info(self):
        if not self._options:
            return {}
        mask = self.np_random.random(self._options) < 0.4
        mask[self.np_random.integers(self._options)] = True
        return {"action_mask": mask.astype(np.int8)}


def shake(agent, scale=0.3):
    """Give the network weights that choose varied actions, as a new policy head does not."""
    generator = np.random.default_rng(0)
    for weight in agent.network.trainable_weights:
        weight.assign(weight + scale * generator.normal(size=weight.shape).astype(np.float32))
    return agent
