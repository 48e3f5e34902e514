"""Every format gives the agent's own actions, whatever its spaces and layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from keras import layers

import tfagents_lite as tfl
from tests.spaces.strategies import nested_spaces, samples
from tests.training.storage.sampled_env import Sampled, shake

FORMATS = ("policy.onnx", "policy.tflite", "saved_model")
VECTOR, UNIT = spaces.Box(-3, 3, (4,)), spaces.Box(-1, 1, (2,))
WIDE = spaces.Box(-np.inf, np.inf, (3,))  # nothing is clipped, so a wrong feature shows
SERIES, IMAGE = spaces.Box(-3, 3, (6, 4)), spaces.Box(0, 255, (12, 12, 3), np.uint8)
RAMP = np.linspace(0, 1, 432).reshape(12, 12, 3)
TIMES = spaces.Box(1.7e9, 1.7e9 + 4, (2,), np.float64)


def flat(action):
    if isinstance(action, dict | tuple):
        parts = [action[key] for key in sorted(action)] if isinstance(action, dict) else action
        return np.concatenate([*map(flat, parts)])
    return np.ravel(action).astype(float)


def assert_exports_act_alike(agent, observations, folder, formats=FORMATS):
    """Returns the agent's actions."""
    own = [*map(flat, map(agent.policy(), observations))]
    for name in formats:
        agent.export(folder / name)
        policy = tfl.load_policy(folder / name)
        actions = [*map(policy, observations)]
        found = np.concatenate([*map(flat, actions)])
        np.testing.assert_allclose(found, np.concatenate(own), rtol=1e-3, atol=1e-3, err_msg=name)
    return own


def side_by_side(*makers):
    """A network that joins what each of these layers makes of the observation."""

    def network(shape):
        inputs = keras.Input(shape)
        branches = [layers.Flatten()(make()(inputs)) for make in makers]
        joined = layers.Concatenate()(branches) if makers[1:] else branches[0]
        return keras.Model(inputs, layers.Dense(8)(joined))

    return network


def chain(*makers):
    return lambda: keras.Sequential([make() for make in makers])


def dense(activation):
    return lambda: layers.Dense(3, activation)


def attention(layer, **options):
    return lambda: lambda x: layer(**options)(x, x)


def merged(layer, **options):
    return lambda: lambda x: layer(**options)([x, layers.Dense(x.shape[-1])(x)])


ACTIVATIONS = """celu elu exponential gelu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign
sparse_plus squareplus tanh tanh_shrink""".split()  # noqa: SIM905
NETWORKS = {
    "activations": (VECTOR, [
        *map(dense, ACTIVATIONS), dense(lambda x: keras.activations.gelu(x, approximate=True)),
        layers.PReLU, layers.LeakyReLU, layers.ELU, lambda: layers.ReLU(1.0, 0.1, 0.2),
    ]),
    "normalisation": (VECTOR, [
        layers.BatchNormalization, layers.LayerNormalization, layers.RMSNormalization,
        layers.UnitNormalization, lambda: layers.GroupNormalization(2),
        lambda: layers.Normalization(mean=1.0, variance=4.0), lambda: layers.Rescaling(0.5, 1.0),
        lambda: layers.Dropout(0.5), lambda: layers.GaussianNoise(1.0),
    ]),
    "merging": (VECTOR, [
        *map(merged, (layers.Add, layers.Subtract, layers.Multiply, layers.Average)),
        *map(merged, (layers.Maximum, layers.Minimum)), merged(layers.Dot, axes=1),
        lambda: layers.EinsumDense("ab,bc->ac", 3), lambda: layers.RepeatVector(2),
        lambda: lambda x: keras.ops.log1p(keras.ops.abs(x)) * keras.ops.sign(x),
        lambda: lambda x: keras.ops.expm1(keras.ops.sin(x)) + keras.ops.clip(x, -1, 1),
    ]),
    "series": (SERIES, [
        lambda: layers.Conv1D(2, 3, padding="causal", dilation_rate=2),
        lambda: layers.SeparableConv1D(2, 3), lambda: layers.MaxPooling1D(2),
        lambda: layers.AveragePooling1D(2), layers.GlobalAveragePooling1D,
        layers.GlobalMaxPooling1D, lambda: layers.Permute((2, 1)),
        lambda: layers.TimeDistributed(layers.Dense(2)),
    ]),
    "attention": (SERIES, [
        attention(layers.MultiHeadAttention, num_heads=2, key_dim=3),
        attention(layers.GroupQueryAttention, head_dim=3, num_query_heads=2, num_key_value_heads=1),
        merged(layers.Attention), merged(layers.AdditiveAttention),
    ]),
    "lstm": (SERIES, [lambda: layers.LSTM(3)]),
    "gru": (SERIES, [lambda: layers.GRU(3, return_sequences=True)]),
    "bidirectional": (SERIES, [lambda: layers.Bidirectional(layers.SimpleRNN(3))]),
    "images": (IMAGE, [
        lambda: layers.Conv2D(2, 3, 2, "same", activation="relu6"),
        lambda: layers.SeparableConv2D(2, 3), lambda: layers.DepthwiseConv2D(3, 3),
        lambda: layers.Conv2DTranspose(1, 2, 2), lambda: layers.MaxPooling2D(4),
        lambda: layers.AveragePooling2D(5, padding="same"), layers.GlobalAveragePooling2D,
        layers.GlobalMaxPooling2D, lambda: layers.ZeroPadding2D(1), lambda: layers.Cropping2D(4),
        layers.UpSampling2D, lambda: layers.Resizing(5, 5),
        chain(lambda: layers.Conv2D(2, 5), layers.BatchNormalization, layers.ReLU),
    ]),
    "constants": (IMAGE, [lambda: lambda x: x * RAMP.astype(np.float32)]),
    "embedding": (spaces.Discrete(7, start=2), [lambda: layers.Embedding(7, 3)]),
    "embeddings": (spaces.MultiDiscrete([3, 5]), [
        lambda: layers.Embedding(5, 3), lambda: layers.CategoryEncoding(5, "one_hot"),
    ]),
    "tokens": (spaces.Box(0, 9, (5,), np.int64), [lambda: layers.Embedding(10, 3)]),
}  # fmt: skip


@pytest.mark.long
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("case", NETWORKS)
def test_the_usual_layers(case, name, tmp_path):
    seen, makers = NETWORKS[case]
    agent = shake(tfl.A2C(tfl.External(seen, WIDE), network=side_by_side(*makers), seed=0))
    actions = assert_exports_act_alike(agent, samples(seen, 12), tmp_path, [name])
    assert np.std(actions, 0).min() > 0.01


@pytest.mark.long
def test_a_float64_constant_is_exported_or_named_as_the_cause(tmp_path):
    network = side_by_side(lambda: lambda x: x * RAMP)
    agent = shake(tfl.A2C(tfl.External(IMAGE, WIDE), network=network, actor="tensorflow", seed=0))
    assert_exports_act_alike(agent, samples(IMAGE, 4), tmp_path, ["policy.onnx", "saved_model"])
    with pytest.raises(ValueError, match=r"float64: give NumPy constants dtype=np\.float32"):
        agent.export(tmp_path / "policy.tflite")


def test_bounded_actions_from_gelu_an_embedding_and_unix_times(tmp_path):
    def network(shapes):
        inputs = {"shop": keras.Input((1,), name="shop"), "times": keras.Input((2,), name="times")}
        shop = layers.Flatten()(layers.Embedding(5, 2)(inputs["shop"]))
        times = layers.Dense(4, "gelu")(inputs["times"])
        return keras.Model(inputs, layers.Concatenate()([shop, times]))

    seen = spaces.Dict(shop=spaces.Discrete(5), times=TIMES)
    agent = shake(tfl.A2C(Sampled(seen, UNIT), network=network, seed=0), 0.1)
    actions = assert_exports_act_alike(agent, samples(seen, 12), tmp_path)
    assert len(np.unique(actions)) > 12


@pytest.mark.long
@pytest.mark.parametrize("name", ["A2C", "PPO", "DQN", "NStepQ", "GaussianQ", "SAC", "TD3"])
def test_each_agent_with_its_exploration(name, tmp_path):
    chosen = spaces.Discrete(4) if name in ("DQN", "NStepQ") else UNIT
    agent = shake(getattr(tfl, name)(Sampled(TIMES, chosen), hidden=(8,), seed=0))
    observations = samples(TIMES, 12)
    assert np.ptp(assert_exports_act_alike(agent, observations, tmp_path), 0).any()
    for target in FORMATS:
        agent.export(tmp_path / target, explore=True)
    policies = [tfl.load_policy(tmp_path / name, seed=0) for name in FORMATS]
    first, *others = (x.act_batch(observations * 5, explore=True) for x in policies)
    assert not np.allclose(first, policies[0].act_batch(observations * 5, explore=False))
    for drawn in others:
        np.testing.assert_allclose(drawn, first, atol=1e-3)


@pytest.mark.long
@settings(max_examples=12, phases=[Phase.generate])
@given(seen=nested_spaces(4), chosen=nested_spaces(3), memory=st.sampled_from([None, "gru"]))
def test_generated_spaces(seen, chosen, memory, tmp_path_factory):
    agent = shake(tfl.PPO(Sampled(seen, chosen), hidden=(8,), recurrent=memory, seed=0))
    assert_exports_act_alike(agent, samples(seen, 8), tmp_path_factory.mktemp("exports"))


@pytest.mark.long
def test_an_operation_that_onnx_lacks_is_named_and_nothing_is_written(tmp_path):
    network = side_by_side(lambda: layers.Lambda(tf.math.lgamma))
    agent = tfl.A2C(tfl.External(VECTOR, UNIT), network=network, seed=0)
    with pytest.raises(tfl.errors.SettingError, match=r"ONNX cannot hold.*Lgamma"):
        agent.export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_a_layer_that_litert_lacks_does_not_hold_the_other_formats_back(tmp_path):
    seen = spaces.MultiDiscrete([3, 5])
    network = side_by_side(lambda: layers.CategoryEncoding(5, "multi_hot"))
    agent = shake(tfl.A2C(tfl.External(seen, WIDE), network=network, actor="tensorflow", seed=0))
    with pytest.raises(tfl.errors.SettingError, match=r"LiteRT cannot run.*Bincount"):
        agent.export(tmp_path / "policy.tflite")
    assert_exports_act_alike(agent, samples(seen, 12), tmp_path, ["policy.onnx", "saved_model"])
