"""Rollouts made by hand, and an agent that does nothing but hold parts."""

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfagents_lite import Agent, Rollout
from tfagents_lite.envs.maker import Absent
from tfagents_lite.spaces.observations import Codec

CODEC = Codec(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(1000), None)


class Owner(Agent):
    max_grad_norm: float | None = None
    learning_rate: float | None = None

    def build(self):
        self.network = keras.layers.Identity()

    def choose(self, observations, state, noise):
        return tf.zeros([1, self.actions.width]), state


def owner(codec=CODEC, **settings):
    return Owner(Absent(codec, "nothing", None), **{"seed": 0, "n_envs": 1, **settings})


def rollout(rewards, **fields):
    """`[T, B]` arrays as a Rollout, in which observations and actions are one number each."""
    zeros = np.zeros(np.shape(rewards))
    names = ("observations", "next_observations", "actions", "terminated", "truncated", "first")
    given = {**dict.fromkeys(names, zeros), "valid": zeros + 1, "rewards": rewards, **fields}
    tensors = {name: tf.constant(np.asarray(value, np.float32)) for name, value in given.items()}
    for name in names[:2]:
        tensors[name] = (tensors[name][..., None] if tensors[name].ndim == 2 else tensors[name],)
    tensors["actions"] = tensors["actions"][..., None]
    return Rollout(**tensors, raw_rewards=tensors["rewards"], state=tf.zeros([zeros.shape[1], 0]))
