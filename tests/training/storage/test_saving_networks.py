"""Saving users' own Keras networks and optimizers."""

import warnings

import keras
import numpy as np
import pytest
from keras import layers

import tfagents_lite as tfl
from tests.training.storage.sampled_env import shake
from tfagents_lite.errors import LoadError, TrainingWarning

SMALL = {"seed": 0, "n_envs": 2, "run_eagerly": True}
OBSERVATION = np.array([0.1, -0.2, 0.05, 0.3], np.float32)


class Scale(layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight(shape[-1:], "ones")

    def call(self, x):
        return x * self.factor


@keras.saving.register_keras_serializable("test_saving")
class RegisteredScale(Scale):
    pass


@keras.saving.register_keras_serializable("test_saving")
class Forgetful(layers.Dense):
    def get_config(self):
        return {**super().get_config(), "units": 3}


@keras.saving.register_keras_serializable("test_saving")
def wiggle(x):
    return keras.ops.sin(x)


def branching():
    x = keras.Input((4,))
    shared = layers.Dense(4, keras.activations.gelu, kernel_regularizer="l2")
    left = layers.LayerNormalization()(shared(shared(x)))
    right = layers.Dense(4, kernel_constraint=keras.constraints.MaxNorm(), trainable=False)(x)
    return keras.Model(x, keras.ops.concatenate([left * 2.0 + x, keras.ops.tanh(right)[:, 1:]], -1))


def compiled():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(8, "relu")])
    model.compile("adam", keras.losses.Huber(), metrics=["mae"])
    return model


STORED = {
    "registered": lambda: keras.Sequential([RegisteredScale(), layers.Dense(8, wiggle)]),
    "branching": branching,
    "compiled": compiled,
    "stateful": lambda: keras.Sequential(
        [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5), layers.PReLU()]
    ),
    "recurrent": lambda: keras.Sequential([layers.Reshape((2, 2)), layers.GRU(4, unroll=True)]),
}
NOT_STORED = {
    "Scale is neither part of Keras nor registered": lambda: keras.Sequential([Scale()]),
    "Lambda": lambda: keras.Sequential([layers.Dense(8), layers.Lambda(lambda x: x * 2)]),
    "check get_config": lambda: keras.Sequential([Forgetful(8, "relu")]),
}


@pytest.mark.parametrize("kind", STORED)
def test_keras_and_registered_layers_load_by_themselves(kind, tmp_path):
    agent = shake(tfl.A2C("CartPole-v1", **SMALL, network=STORED[kind], shared_trunk=False))
    agent.fit(1, verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", TrainingWarning)
        agent.save(tmp_path / "own.agent")
    loaded = tfl.load(tmp_path / "own.agent")
    assert loaded.value(OBSERVATION) == agent.value(OBSERVATION)
    pairs = zip(loaded.network.variables, agent.network.variables, strict=True)
    for ours, theirs in pairs:
        np.testing.assert_array_equal(ours, theirs)
        assert ours.trainable == theirs.trainable


@pytest.mark.parametrize("reason", NOT_STORED)
def test_other_networks_are_reported_at_once_and_load_when_given(reason, tmp_path):
    path, network = tmp_path / "own.agent", NOT_STORED[reason]
    agent = shake(tfl.NStepQ("CartPole-v1", **SMALL, network=network))
    with pytest.warns(TrainingWarning, match=rf"{reason}.*tfl\.load\(path, network=\.\.\.\)"):
        agent.save(path)
    with pytest.raises(LoadError, match=rf"own\.agent.*{reason}.*Pass network="):
        tfl.load(path)
    loaded = tfl.load(path, network=network)
    np.testing.assert_array_equal(loaded.q_values(OBSERVATION), agent.q_values(OBSERVATION))


def test_a_layer_that_is_no_longer_registered_is_named(tmp_path, monkeypatch):
    tfl.NStepQ("CartPole-v1", **SMALL, network=STORED["registered"]).save(tmp_path / "own.agent")
    monkeypatch.delitem(keras.saving.get_custom_objects(), "test_saving>RegisteredScale")
    with pytest.raises(LoadError, match=r"RegisteredScale is neither.*Pass network="):
        tfl.load(tmp_path / "own.agent")


def test_an_optimizer_object_keeps_its_options_and_schedule(tmp_path):
    rate = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    optimizer = keras.optimizers.SGD(rate, momentum=0.7)
    agent = tfl.A2C("CartPole-v1", **SMALL, hidden=(), optimizer=optimizer)
    agent.fit(1, verbose=0)
    agent.save(tmp_path / "own.agent")
    loaded = tfl.load(tmp_path / "own.agent")
    assert loaded.optimizer.momentum == 0.7
    assert float(loaded.optimizer.learning_rate) == pytest.approx(0.05)


def test_an_unregistered_optimizer_goes_on_when_given_again(tmp_path):
    class Own(keras.optimizers.Adam):
        pass

    agent = tfl.A2C("CartPole-v1", **SMALL, hidden=(), optimizer=Own(), learning_rate=0.25)
    agent.fit(1, verbose=0)
    with pytest.warns(TrainingWarning, match="not the optimizer setting"):
        agent.save(tmp_path / "own.agent")
    loaded = tfl.load(tmp_path / "own.agent", optimizer=Own())
    assert loaded.learning_rate == 0.25
    for ours, theirs in zip(
        loaded.optimizer.variables[2:], agent.optimizer.variables[2:], strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_sac_loads_its_own_network_into_all_three_trunks(tmp_path):
    def network():
        return keras.Sequential([layers.Dense(8, "relu")])

    agent = tfl.SAC("Pendulum-v1", **SMALL, network=network, hidden=(8,), buffer_size=64)
    agent.save(tmp_path / "own.agent")
    assert tfl.load(tmp_path / "own.agent").value(OBSERVATION[:3]) == agent.value(OBSERVATION[:3])
