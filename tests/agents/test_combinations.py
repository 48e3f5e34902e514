"""Drawn combinations of the off-policy options train, resume exactly and export."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.agents.goal_envs import KEYS, Line


class Seen(Line):
    """The same with a picture and, if its actions are discrete, a mask."""

    observation_space = spaces.Dict(
        {**Line.observation_space, "picture": spaces.Box(0, 255, (5, 5), np.uint8)}
    )

    def __init__(self, discrete):
        self.action_space = spaces.Discrete(3) if discrete else Line.action_space
        self.discrete = discrete

    def observe(self, state):
        shade = tf.cast(255 * state[KEYS[0]], tf.uint8)
        return {**state, "picture": tf.tile(shade[:, None], [1, 5, 5])}

    def step(self, state, action, random):
        move = tf.cast(action, tf.float32)[:, None] - 1 if self.discrete else action
        return super().step(state, move, random)

    def action_mask(self, state):
        return (
            tf.tile([[True, False, True]], [state[KEYS[0]].shape[0], 1]) if self.discrete else None
        )


SHARED = {"prioritized": True, "n_step": 3, "hindsight": 0.5}
OPTIONS = {
    "DQN": {**SHARED, "quantiles": 3, "dueling": True, "recurrent": "lstm"},
    "SAC": {**SHARED, "quantiles": 3, "noise_correlation": 0.7, "batch_norm": True},
    "TD3": {**SHARED, "noise_correlation": 0.7},
}
SMALL = {"hidden": (4,), "n_envs": 2, "buffer_size": 60, "batch_size": 4, "learning_starts": 4}
SMALL |= {"train_every": 2, "run_eagerly": True, "info_keys": ()}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.long(but="DQN-1")
def test_a_combination(name, seed, tmp_path):
    generator = np.random.default_rng([seed, len(OPTIONS[name])])
    settings = {key: value for key, value in OPTIONS[name].items() if generator.random() < 0.75}
    if "recurrent" in settings:
        settings |= {"hindsight": False, "sequence_length": 2, "burn_in": 1}
    env = Seen(name == "DQN")
    agent = getattr(tfl, name)(env, seed=seed, **SMALL, **settings)
    agent.fit(4, verbose=0)
    agent.save(tmp_path / "a", replay=True)
    loaded = tfl.load(tmp_path / "a", env)
    for one in (agent, loaded):
        assert one.fit(4, verbose=0).metrics["updates"].sum() == 1
    for ours, theirs in zip(agent._runtime.state, loaded._runtime.state, strict=True):
        np.testing.assert_array_equal(ours.variable, theirs.variable, ours.name)
    if seed == 0:
        agent.export(tmp_path / "a.tflite")
        observation, mask = env.observation_space.sample(), [1, 0, 1] if env.discrete else None
        policies = tfl.load_policy(tmp_path / "a.tflite"), agent.policy()
        np.testing.assert_allclose(*(p(observation, action_mask=mask) for p in policies), atol=1e-5)
