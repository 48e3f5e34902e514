"""What users do with Keras layers and optimizers means here what it means there."""

import contextlib
import warnings

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.known_envs import Scripted, Step
from tfagents_lite.errors import SettingError, TrainingWarning

SMALL = {"seed": 0, "n_envs": 1, "rollout_length": 2, "run_eagerly": True}
OBSERVATION = np.array([0.1, -0.2, 0.05, 0.3], np.float32)


class Showing(gymnasium.Env):
    def __init__(self, space):
        self.observation_space, self.action_space = space, spaces.Discrete(2)
        space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


def reloaded(agent, folder, **overrides):
    agent.save(folder / "a.agent")
    with warnings.catch_warnings():
        warnings.simplefilter("error", TrainingWarning)
        return tfl.load(folder / "a.agent", **overrides)


def by_its_own_trunk(agent, trunk, inputs):
    """Q values as they are if the trunk gets exactly these inputs."""
    features = tf.reshape(trunk(inputs[None]), [1, -1])
    return agent._scale.in_reward_units(agent.network.get_layer("q_head")(features))[0]


def adapted(width):
    trunk = keras.Sequential(
        [keras.Input((width,)), layers.Normalization(), layers.Dense(5, "relu")]
    )
    trunk.layers[0].adapt(np.random.default_rng(0).normal(-3, 0.1, (50, width)))
    return trunk


def test_an_adapted_normalization_gets_raw_values_and_survives_saving(tmp_path):
    agent = tfl.NStepQ("CartPole-v1", network=(trunk := adapted(4)), **SMALL)
    agent.fit(6, verbose=0)
    wanted = by_its_own_trunk(agent, trunk, OBSERVATION)
    for one in (agent, reloaded(agent, tmp_path)):
        assert_allclose(one.q_values(OBSERVATION), wanted, rtol=1e-5)


def test_copies_of_a_trunk_are_adapted_and_frozen_as_it_is():
    trunk = adapted(3)
    trunk.layers[1].kernel.trainable = False
    agent = tfl.SAC("Pendulum-v1", network=trunk, buffer_size=100)
    copies = [layer for layer in agent.critics.layers if isinstance(layer, keras.Model)]
    assert len(copies) == 2
    for copy in copies:
        assert_array_equal(copy(OBSERVATION[None, :3]), trunk(OBSERVATION[None, :3]))
        assert len(copy.trainable_weights) == 1


@pytest.mark.long
def test_freezing_and_unfreezing_between_compiled_fits(tmp_path):
    inputs, attention = keras.Input((4,)), layers.MultiHeadAttention(1, 2)
    pairs = layers.Reshape((2, 2))(inputs)
    trunk = keras.Model(inputs, attention(pairs, pairs))
    agent = tfl.NStepQ("tf/CartPole-v1", network=trunk, **SMALL | {"run_eagerly": False})

    def moves(agent, layer):
        before = layer.get_weights()
        agent.fit(8, verbose=0)
        return any((a != b).any() for a, b in zip(before, layer.get_weights(), strict=True))

    assert moves(agent, trunk)
    attention.trainable = False
    assert not moves(agent, trunk)
    loaded = reloaded(agent, tmp_path, run_eagerly=True)
    own = loaded.network.layers[1].layers[-1]
    assert not moves(loaded, own)
    own.trainable = True
    assert moves(loaded, own)
    assert reloaded(loaded, tmp_path).steps == 32


class Halved(layers.Layer):
    def call(self, pixels):
        return pixels / 127.5 - 1.0


PIXELS = spaces.Box(0, 255, (6, 7, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "make_layers", "expects"),
    [
        (PIXELS, lambda: [layers.Rescaling(1 / 255), layers.Conv2D(2, 3)], lambda x: x),
        (PIXELS, lambda: [Halved(), layers.Conv2D(2, 3)], lambda x: x),
        (PIXELS, lambda: [layers.Rescaling(2.0, -1.0), layers.Conv2D(2, 3)], lambda x: x / 255),
        (
            PIXELS,
            lambda: [keras.Input((3, 6, 7)), layers.Conv2D(2, 3, data_format="channels_first")],
            lambda x: x.transpose(2, 0, 1) / 255,
        ),
        (spaces.Box(0, 200, (3,), np.uint8), lambda: [layers.Embedding(201, 3)], lambda x: x),
        (spaces.Discrete(9), lambda: [layers.Embedding(9, 3)], lambda x: x[None]),
        (
            spaces.Box(1.0, 9.0, (2,)),
            lambda: [layers.Lambda(keras.ops.log), layers.Dense(3)],
            lambda x: x,
        ),
    ],
    ids=[
        "Rescaling",
        "a layer's own",
        "from 0 to 1",
        "channels first",
        "bytes",
        "Embedding",
        "log",
    ],
)
def test_a_network_gets_the_values_that_it_expects(space, make_layers, expects):
    trunk = keras.Sequential(make_layers())
    if getattr(trunk.layers[0], "data_format", None) == "channels_first":
        try:
            trunk(np.zeros((1, 3, 6, 7)))
        except tf.errors.UnimplementedError:
            pytest.skip("this Keras has no such convolution on a CPU")
    agent = tfl.NStepQ(Showing(space), network=trunk, **SMALL)
    agent.fit(2, verbose=0)
    observation = space.sample()
    wanted = by_its_own_trunk(agent, trunk, expects(np.asarray(observation, np.float32)))
    assert_allclose(agent.q_values(observation), wanted, rtol=1e-4, atol=1e-5)


def test_a_one_input_network_takes_a_tuples_fields_side_by_side(tmp_path):
    def build(shape):
        made.append(keras.Sequential([keras.Input(shape), layers.Dense(5, "relu")]))
        return made[-1]

    made = []
    agent = tfl.NStepQ("Blackjack-v1", network=build, **SMALL)
    joined = np.concatenate([np.eye(size)[i] for size, i in [(32, 14), (11, 3), (2, 1)]])
    wanted = by_its_own_trunk(agent, made[-1], joined)
    assert_allclose(reloaded(agent, tmp_path).q_values((14, 3, 1)), wanted, rtol=1e-5)


class Penalised(layers.Dense):
    def call(self, inputs):
        outputs = super().call(inputs)
        self.add_loss(0.5 * tf.reduce_sum(tf.square(outputs)))
        return outputs


def test_activity_regularizers_and_add_loss_join_the_loss():
    def kernel_after_a_step(layer):
        trunk = keras.Sequential([keras.Input((4,)), layer])
        layer.set_weights([np.ones((4, 4)), np.zeros(4)])
        settings = by_hand.NSTEP | {"rollout_length": 1}
        by_hand.train(tfl.NStepQ(Scripted([Step(0, 1.0, 1)]), network=trunk, **settings))
        return layer.kernel.numpy()[0]

    plain = kernel_after_a_step(layers.Dense(4))
    for layer in (layers.Dense(4, activity_regularizer=keras.regularizers.L2(0.5)), Penalised(4)):
        assert_allclose(kernel_after_a_step(layer), plain - by_hand.RATE, rtol=1e-5)


@contextlib.contextmanager
def globally(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@pytest.mark.parametrize(
    ("policy", "cls", "settings"),
    [
        ("mixed_float16", tfl.PPO, {"rollout_length": 4, "epochs": 8, "recurrent": "gru"}),
        ("mixed_bfloat16", tfl.SAC, {"learning_starts": 0, "batch_size": 4, "buffer_size": 99}),
    ],
)
@pytest.mark.long
def test_mixed_precision_trains_and_loads_under_another_policy(policy, cls, settings, tmp_path):
    with globally(keras.config.set_dtype_policy, policy, "float32"):
        agent = cls("tf/Pendulum-v1", seed=0, n_envs=1, hidden=(4,), **settings)
        before = by_hand.flat_weights(agent)
        agent.fit(16, verbose=0)
    assert (by_hand.flat_weights(agent) != before).mean() > 0.5
    assert reloaded(agent, tmp_path).value(OBSERVATION[:3]) == agent.value(OBSERVATION[:3])


def test_a_global_channels_first_changes_no_network():
    def weights():
        agent = tfl.A2C(Showing(PIXELS), hidden=(2,), **SMALL)
        return by_hand.flat_weights(agent)

    with globally(keras.config.set_image_data_format, "channels_first", "channels_last"):
        theirs = weights()
        assert keras.config.image_data_format() == "channels_first"
    assert_array_equal(theirs, weights())


def test_a_keras_2_model_is_told_so():
    model = type("Sequential", (), {"__module__": "tf_keras.src.engine.sequential"})
    for network in (type("Mine", (model,), {})(), lambda: model()):
        with pytest.raises(SettingError, match="Keras 2"):
            tfl.A2C("CartPole-v1", network=network)


def test_the_default_clipping_gives_way_to_the_optimizers():
    optimizer = keras.optimizers.Adam(global_clipnorm=10)
    assert tfl.A2C("CartPole-v1", hidden=(), optimizer=optimizer).max_grad_norm is None
    assert (
        tfl.A2C("CartPole-v1", hidden=(), optimizer=optimizer, max_grad_norm=1).max_grad_norm == 1
    )


def test_ppo_takes_keras_accumulation_and_ends_on_the_moving_average():
    optimizer = keras.optimizers.SGD(0.1, gradient_accumulation_steps=2, use_ema=True)
    agent = tfl.PPO("CartPole-v1", hidden=(), optimizer=optimizer, epochs=4, **SMALL)
    assert by_hand.train(agent)["updates"] == 2
    averages = [v.numpy() for v in agent.optimizer.variables if v.name.endswith("average")]
    for weight, average in zip(agent.network.get_weights(), averages, strict=True):
        assert_array_equal(weight, average)


def test_what_was_set_on_an_optimizer_is_saved_or_asked_for(tmp_path):
    optimizer = keras.optimizers.AdamW(0.1)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    agent = tfl.NStepQ("CartPole-v1", hidden=(), optimizer=optimizer, **SMALL)
    assert reloaded(agent, tmp_path).part_context.updater.undecayed() == [1]
    agent = tfl.NStepQ(
        "CartPole-v1", hidden=(), optimizer=keras.optimizers.SGD(lambda: 0.25), **SMALL
    )
    assert by_hand.train(agent)["learning_rate"] == 0.25
    with pytest.warns(TrainingWarning, match=r"tfl\.load\(path, optimizer=\.\.\.\)"):
        agent.save(tmp_path / "a.agent")
    assert tfl.load(tmp_path / "a.agent", optimizer=keras.optimizers.SGD(lambda: 0.25)).steps == 2


def test_a_network_too_large_for_memory_is_refused_with_its_size():
    with pytest.raises(SettingError, match=r"\(100000, 100000000\) would take [\d,.]+ GiB"):
        tfl.A2C("CartPole-v1", hidden=(10**5, 10**8))
