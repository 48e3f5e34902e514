"""Environments whose right answers can be worked out on paper."""

from typing import NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl

STATES, ACTIONS = 4, 3


class Step(NamedTuple):
    state: int
    reward: float
    following: int
    terminated: bool = False
    truncated: bool = False


class Scripted(gymnasium.Env):
    """Plays its steps in a cycle, whatever the agent does, and notes the actions."""

    def __init__(self, steps, legal=None, action_space=None):
        self.observation_space = spaces.Discrete(STATES)
        self.action_space = spaces.Discrete(ACTIONS) if action_space is None else action_space
        self.steps, self.legal, self.actions, self.seeds = steps, legal, [], []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return self._due().state, self._info(self._due().state)

    def step(self, action):
        step = self._due()
        self.actions.append(action)
        flags = step.terminated, step.truncated
        return step.following, step.reward, *flags, self._info(step.following)

    def _due(self):
        return self.steps[len(self.actions) % len(self.steps)]

    def _info(self, state):
        return {} if self.legal is None else {"action_mask": np.array(self.legal[state], np.int8)}


def random_steps(seed, length=24, truncations=True):
    """Episodes that end in each possible way, of which the first three within eight steps."""
    generator, steps = np.random.default_rng(seed), []
    endings = [(True, False), (False, truncations), (True, truncations)]
    state = int(generator.integers(STATES))
    while len(steps) < length:
        for size, ending in zip(generator.permutation([1, 2, 4]), endings, strict=True):
            for left in reversed(range(size)):
                following = int(generator.integers(STATES))
                flags = (False, False) if left else ending
                steps.append(Step(state, float(generator.normal()), following, *flags))
                # A new episode never starts where the last one stopped.
                state = (following + any(flags)) % STATES
    return steps


def together(envs):
    """These very environments as one vector environment that spends no steps on resets."""
    mode = gymnasium.vector.AutoresetMode.SAME_STEP
    return gymnasium.vector.SyncVectorEnv(
        [lambda env=env: env for env in envs], autoreset_mode=mode
    )


class Tabular(tfl.TensorFlowEnv):
    """A finite MDP with `transitions` `[S, A, S]`. Reaching a `terminal` state ends an episode."""

    def __init__(self, transitions, rewards, *, starts, terminal=(), legal=None, limit=None):
        size, actions = np.shape(rewards)
        self.observation_space, self.action_space = spaces.Discrete(size), spaces.Discrete(actions)
        self.max_episode_steps = limit
        self.transitions, self.rewards = np.array(transitions), np.array(rewards, np.float32)
        self.terminal = np.isin(np.arange(size), terminal)
        self.legal = None if legal is None else np.array(legal, bool)
        self._starts = np.array(starts, np.int32)

    def reset(self, n, random):
        return tf.gather(self._starts, random.integers([n], len(self._starts)))

    def step(self, state, action, random):
        pairs = tf.stack([state, action], -1)
        edges = tf.gather_nd(self.transitions.cumsum(-1)[..., :-1].astype(np.float32), pairs)
        passed = random.uniform([state.shape[0], 1]) > edges
        following = tf.reduce_sum(tf.cast(passed, tf.int32), -1)
        return following, tf.gather_nd(self.rewards, pairs), tf.gather(self.terminal, following)

    def action_mask(self, state):
        return None if self.legal is None else tf.gather(self.legal, state)


class Bandit(tfl.TensorFlowEnv):
    """One-step episodes from the observation 0. `pay` maps float actions and noise to rewards."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, pay, legal=None):
        self.action_space, self._pay, self._legal = action_space, pay, legal

    def reset(self, n, random):
        return tf.zeros([n], tf.int32)

    def step(self, state, action, random):
        rewards = self._pay(tf.cast(action, tf.float32), random.normal(state.shape))
        return state, rewards, tf.ones(state.shape, tf.bool)

    def action_mask(self, state):
        return None if self._legal is None else tf.constant([self._legal] * state.shape[0])


def naming_bandit(actions, legal=None):
    """Pays each action its own number, so that the episodes' returns list the choices."""
    return Bandit(spaces.Discrete(actions), lambda action, noise: action, legal)


class Drift(tfl.TensorFlowEnv):
    """Draws no random numbers, so every runner meets the same data if it acts alike.

    Episodes end at an edge or at the time limit. Moving right is illegal on odd steps.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    max_episode_steps = 5

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(0.0, 2.0, ()) if continuous else spaces.Discrete(3)
        self._continuous = continuous

    def reset(self, n, random):
        return tf.tile([[0.1, 0.0]], [n, 1])

    def step(self, state, action, random):
        position = state[:, 0] + 0.4 * (tf.cast(action, tf.float32) - 1.0)
        return tf.stack([position, state[:, 1] + 1], 1), 1.0 + position, tf.abs(position) > 0.6

    def action_mask(self, state):
        always = tf.ones(state.shape[0], tf.bool)
        return None if self._continuous else tf.stack([always, always, state[:, 1] % 2 < 1], 1)
