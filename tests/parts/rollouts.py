"""Rollouts made by hand, for parts that are tested without an agent."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfagents_lite import Rollout
from tfagents_lite.spaces.observations import Codec

CODEC = Codec(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(1000), None)


def rollout(rewards, **fields):
    """`[T, B]` arrays as a Rollout, in which observations and actions are one number each."""
    zeros = np.zeros(np.shape(rewards))
    names = ("observations", "next_observations", "actions", "terminated", "truncated", "first")
    given = {**dict.fromkeys(names, zeros), "valid": zeros + 1, "rewards": rewards, **fields}
    tensors = {name: tf.constant(np.asarray(value, np.float32)) for name, value in given.items()}
    for name in names[:2]:
        tensors[name] = (tensors[name][..., None],)
    tensors["actions"] = tensors["actions"][..., None]
    return Rollout(**tensors, raw_rewards=tensors["rewards"], state=tf.zeros([zeros.shape[1], 0]))
