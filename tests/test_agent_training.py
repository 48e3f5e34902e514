"""Layers that behave differently in training, and updates that are not finite."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import GAMMA, flat_weights, table, train
from tests.agents.known_envs import Scripted, Step, random_steps

SMALL = {"rollout_length": 3}
REPLAY = {**by_hand.REPLAY, "train_every": 3, "batch_size": 32}
SETTINGS = {
    "A2C": {**by_hand.ACTOR_CRITIC, **SMALL},
    "PPO": {**by_hand.ACTOR_CRITIC, **SMALL, "epochs": 2},
    "NStepQ": {**by_hand.NSTEP, **SMALL},
    "GaussianQ": {**by_hand.NSTEP, **SMALL},
    "DQN": {**by_hand.DQN, **REPLAY},
    "SAC": REPLAY,
}


def make(name, steps, **settings):
    env = Scripted(steps, action_space=spaces.Box(-1.0, 1.0, ()) if name == "SAC" else None)
    return getattr(tfl, name)(env, **{**SETTINGS[name], **settings})


def statistics(model):
    return [weight.numpy() for weight in model.weights if weight.name == "moving_mean"]


@pytest.mark.parametrize("name", SETTINGS)
def test_dropout_and_batch_statistics_act_in_training_only(name):
    def network():
        layers = keras.layers
        return keras.Sequential([layers.BatchNormalization(momentum=0.5), layers.Dropout(0.5)])

    agent = make(name, random_steps(0), network=network, hidden=(4,) if name == "SAC" else ())
    train(agent)
    assert all(mean.any() for mean in statistics(agent.network))
    weights, actions, values = flat_weights(agent), table(agent.act), table(agent.value)
    assert_array_equal(table(agent.act), actions)
    assert_array_equal(table(agent.value), values)
    assert_array_equal(flat_weights(agent), weights)
    # One observation at a time must give what a batch gives.
    outputs = agent.network(np.eye(4, dtype=np.float32), training=False)
    if name == "SAC":
        assert_allclose(actions, np.tanh(outputs["policy"][:, 0]), atol=1e-5)
    else:
        assert_array_equal(actions, np.argmax(outputs.get("q", outputs.get("policy")), -1))


def test_the_target_network_copies_batch_statistics():
    """At rate 0 only the statistics move. With one state, the batch itself normalises to 0."""
    env = Scripted([Step(0, 0.0, 0)], action_space=spaces.Discrete(1))
    settings = {"learning_rate": 0.0, "target_update_every": 2, "tau": 1.0, "n_step": 1}
    settings["network"] = lambda: keras.layers.BatchNormalization(momentum=0.5)
    agent = tfl.NStepQ(env, **{**SETTINGS["NStepQ"], **settings})
    values = []
    for copied_at in (0, 0, 2, 2):
        values.append(agent.value(0))
        assert train(agent)["loss"] == pytest.approx((GAMMA * values[copied_at]) ** 2, rel=1e-3)
    assert abs(values[2]) < 0.6 * abs(values[0])


def saved_state(agent):
    extra = agent.critics.weights if isinstance(agent, tfl.SAC) else []
    weights = [*agent.network.weights, *extra, *agent.optimizer.variables]
    return np.concatenate([np.ravel(weight.numpy()) for weight in weights])


@pytest.mark.parametrize("name", SETTINGS)
def test_an_update_with_an_infinite_loss_is_not_applied(name):
    steps = [Step(0, reward, 0) for reward in [1.0] * 3 + [1e30] * 3]
    agent = make(name, steps, optimizer="adam")
    train(agent)
    before = saved_state(agent)
    with pytest.raises(tfl.errors.DivergenceError, match=r"loss.*learning_rate.*rewards"):
        train(agent)
    assert_array_equal(saved_state(agent), before)
    assert agent.steps == 3


def test_an_update_whose_gradient_alone_is_not_finite_is_not_applied():
    class RootOfZero(keras.layers.Layer):
        def call(self, inputs):
            return inputs + tf.sqrt(inputs - tf.stop_gradient(inputs))

    def network():
        return keras.Sequential([keras.layers.Dense(5), RootOfZero()])

    agent = make("A2C", random_steps(0), network=network)
    before = saved_state(agent)
    with pytest.raises(tfl.errors.DivergenceError, match="gradient_norm"):
        train(agent)
    assert_array_equal(saved_state(agent), before)


class Spike(tfl.TensorFlowEnv):
    """Pays 1, except for a reward on the 30th step whose square is infinite."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, n, random):
        return tf.zeros([n], tf.int32)

    def observe(self, state):
        return 0 * state

    def step(self, state, action, random):
        return state + 1, tf.where(state == 29, 1e30, 1.0), state < 0


def test_the_compiled_loop_stops_at_its_last_good_update_and_can_go_on(tmp_path):
    settings = {**SETTINGS["NStepQ"], "n_envs": 1, "rollout_length": 4, "optimizer": "adam"}
    agent = tfl.NStepQ(Spike(), **{**settings, "run_eagerly": False})
    with pytest.raises(tfl.errors.DivergenceError, match="step 28"):
        agent.fit(400, verbose=0)
    twin = tfl.NStepQ(Spike(), **settings)
    twin.fit(28, verbose=0)
    assert agent.steps == 28
    assert_allclose(saved_state(agent), saved_state(twin), rtol=1e-4, atol=1e-5)
    agent.save(tmp_path / "survivor.agent")
    agent.fit(8, verbose=0)
    assert agent.steps == 36
    assert np.isfinite(flat_weights(agent)).all()


def test_a_step_that_is_not_finite_is_not_applied_though_its_gradient_is():
    agent = make("DQN", random_steps(0), optimizer=keras.optimizers.Adam(epsilon=0.0))
    before = saved_state(agent)
    with pytest.raises(tfl.errors.DivergenceError, match="the weights"):  # 0 / 0 for unused ones
        train(agent)
    assert_array_equal(saved_state(agent), before)
