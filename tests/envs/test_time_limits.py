"""Each agent, on one of the runners, learns the known values of a task with limits and masks.

From START the task moves to LOOP, which pays 1 a step for ever, but is cut after two steps. In
episodes that are DOOMED the cut comes with a termination. The last action is never legal.
"""

import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper

import tfagents_lite as tfl
from tfagents_lite.errors import EnvError

START, LOOP, DOOMED_START, DOOMED_LOOP = range(4)
MASK = [1, 1, 0]
GAMMA = 0.5


class Endless(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.choice([START, DOOMED_START]))
        return self.state, {"action_mask": MASK}

    def step(self, action):
        assert MASK[action]
        before, self.state = self.state, self.state | 1
        return self.state, before % 2, before == DOOMED_LOOP, before % 2, {"action_mask": MASK}


class TensorEndless(tfl.TensorFlowEnv):
    observation_space, action_space = Endless.observation_space, Endless.action_space
    max_episode_steps = 2

    def reset(self, n, random):
        return 2 * random.integers([n], 2)

    def step(self, state, action, random):
        reward = tf.where(action == 2, np.nan, tf.cast(state % 2, tf.float32))
        return state // 2 * 2 + 1, reward, state == DOOMED_LOOP

    def action_mask(self, state):
        return tf.tile([MASK], [state.shape[0], 1])


class Steered(Endless):
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, **options):
        return super().reset(**options)[0], {}

    def step(self, action):
        return *super().step(0)[:4], {}


def with_reset_steps(env):
    return lambda: VectorWrapper(SyncVectorEnv([env] * 4))


REPLAY = {"learning_starts": 0, "batch_size": 32, "buffer_size": 500, "train_every": 2, "tau": 0.2}
CASES = {
    "A2C": (with_reset_steps(Endless), {"rollout_length": 5, "optimizer": "adam"}),
    "PPO": (TensorEndless, {"rollout_length": 5, "epochs": 1, "batch_size": 20}),
    "DQN": (TensorEndless, {**REPLAY, "n_step": 3, "epsilon": 0.5}),
    "NStepQ": (with_reset_steps(Endless), {"rollout_length": 5, "epsilon": 0.5, "tau": 0.2}),
    "GaussianQ": (Endless, {"rollout_length": 5, "epsilon": 0.5, "tau": 0.2}),
    "SAC": (with_reset_steps(Steered), {**REPLAY, "initial_alpha": 1e-6, "target_entropy": -50}),
}


@functools.cache
def trained(name):
    env, settings = CASES[name]
    rate = tfl.schedules.Linear(0.03, 0.001, 4000)
    network = {"hidden": (8,), "activation": "tanh", "layer_norm": False}
    agent = getattr(tfl, name)(
        env, n_envs=4, seed=0, gamma=GAMMA, learning_rate=rate, **network, **settings
    )
    if name in ("DQN", "NStepQ", "GaussianQ"):
        # No data ever corrects this, so a target that saw the illegal action would be far off.
        agent.network.get_layer("q_head").bias.assign([0, 0, 50])
    agent.fit(4000, verbose=0)
    return agent


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long(but="NStepQ")
def test_values_bootstrap_through_a_time_limit_unless_the_episode_terminates(name):
    agent, mask = trained(name), None if name == "SAC" else MASK
    values = [agent.value(state, action_mask=mask) for state in range(4)]
    endless = 1 / (1 - GAMMA)
    assert values == pytest.approx([GAMMA * endless, endless, GAMMA, 1], abs=0.12)
    assert set(agent.history.episode_lengths) == {2}
    assert set(agent.history.episode_returns) == {1}


@pytest.mark.parametrize("name", ["A2C", "PPO", "NStepQ", "GaussianQ"])
@pytest.mark.long(but="NStepQ")
def test_no_illegal_action_is_chosen(name):
    agent = trained(name)
    assert agent.evaluate(Endless, episodes=4).mean == 1
    assert [agent.act(LOOP, action_mask=mask) for mask in np.eye(3)] == [0, 1, 2]
    with pytest.raises(EnvError, match="action_mask"):
        agent.act(LOOP)


@pytest.mark.parametrize("name", ["A2C", "DQN"])
@pytest.mark.long(but="NStepQ")
def test_an_exported_policy_obeys_the_mask(name, tmp_path):
    trained(name).export(tmp_path / "policy.tflite")
    policy = tfl.load_policy(tmp_path / "policy.tflite")
    assert [policy(LOOP, action_mask=mask) for mask in np.eye(3)] == [0, 1, 2]
    with pytest.raises(EnvError, match="action_mask"):
        policy(LOOP)
