import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

from tests.parts.rollouts import owner, rollout
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.parts.normalizers import Moments, RewardScaler
from tfagents_lite.parts.values import ValueScale
from tfagents_lite.spaces.observations import Codec


def feed(moments, rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    moments.update(tf.constant(np.float32(rows)), tf.constant(np.float32(weights)))


def test_moments_merged_in_batches_are_those_of_all_valid_rows():
    generator, moments = np.random.default_rng(0), Moments(2)
    rows = generator.normal([1000, 0], [1, 50], (60, 2)) + np.arange(60)[:, None]
    valid = generator.random(60) < 0.7
    valid[:3] = False
    for part in np.split(np.arange(60), [3, 4, 30]):
        feed(moments, rows[part], valid[part])
    assert_allclose(moments.mean.numpy(), rows[valid].mean(0), rtol=1e-5)
    assert_allclose(moments.variance.numpy(), rows[valid].var(0), rtol=1e-4)


def test_with_a_horizon_old_samples_fade():
    fading, lasting = Moments(1, horizon=10), Moments(1)
    for value in [0.0] * 10 + [1.0] * 10:
        feed(fading, [[value]] * 10)
        feed(lasting, [[value]] * 10)
    assert fading.mean.numpy() == pytest.approx(1 - 0.5**10)
    assert lasting.mean.numpy() == pytest.approx(0.5)


@pytest.mark.parametrize("value", [0.0, 7.0, np.finfo(np.float32).max])
def test_a_constant_or_an_outlier_leaves_finite_moments(value):
    moments = Moments(1)
    for rows in ([[value], [value]], [[value], [0.0]]):
        feed(moments, rows)
        assert np.isfinite([moments.mean.numpy(), moments.variance.numpy()]).all()


def test_a_large_constant_has_no_spread():
    moments = Moments(1)
    for _ in range(3):
        feed(moments, np.full((37, 1), 1.7e9))
    assert moments.variance.numpy() == 0


@pytest.mark.parametrize(
    "usual", [np.ones(1000), np.linspace(0.0, 2.0, 1000)], ids=["constant", "varied"]
)
def test_one_wild_value_is_shrugged_off_and_reported_once(usual):
    moments = Moments(1)
    feed(moments, usual[:, None])
    feed(moments, np.r_[usual, 65535][:, None])
    assert moments.mean.numpy() == pytest.approx(1, abs=0.01)
    assert moments.variance.numpy() == pytest.approx(usual.var(), abs=0.02)
    assert [list(moments.outliers(1000)) for _ in range(2)] == [[0], []]


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_lasting_change_of_scale_is_followed_in_its_column_alone(factor):
    generator, moments = np.random.default_rng(0), Moments(2)
    for scale in [1.0] * 20 + [factor] * 10:
        feed(moments, generator.normal(3, 1, (1000, 2)) * [scale, 1])
    assert_allclose(moments.mean.numpy(), [3 * factor, 3], rtol=0.1)
    assert_allclose(np.sqrt(moments.variance.numpy()), [factor, 1], rtol=0.15)


def test_sparse_rewards_are_no_outliers():
    moments, rewards = Moments(1, recurring=True), np.arange(20_000) % 500 == 0
    for part in np.split(rewards, 40):
        feed(moments, part[:, None])
    assert moments.variance.numpy() == pytest.approx(rewards.var(), rel=0.1)


def test_rewards_are_scaled_by_the_spread_of_discounted_sums_within_episodes():
    generator, scaler = np.random.default_rng(0), RewardScaler(3)
    rewards, first = generator.normal(size=(20, 3)), generator.random((20, 3)) < 0.2
    valid = generator.random((20, 3)) < 0.9
    for part in np.split(np.arange(20), [1, 8]):
        scaler.update(rollout(rewards[part], first=first[part], valid=valid[part]), 0.9)
    running, sums = np.zeros(3), []
    for reward, starts in zip(rewards, first, strict=True):
        running = reward + 0.9 * running * ~starts
        sums.append(running)
    assert float(scaler.scale()) == pytest.approx(np.array(sums)[valid].std(), rel=1e-4)


def test_value_scale_standardises_targets_and_keeps_predictions():
    generator, head = np.random.default_rng(0), keras.layers.Dense(2)
    features = np.float32(generator.normal(size=(5, 3)))
    head.build(features.shape)
    scale = ValueScale(owner(), [head], always=True)
    targets = np.float32(generator.normal([[500], [-3000]], 1000, (2, 40)))
    scale.adapt(tf.constant(targets[0]), tf.ones(40))
    before = scale.in_reward_units(head(features))
    scale.adapt(tf.constant(targets[1]), tf.ones(40))
    assert_allclose(scale.in_reward_units(head(features)), before, atol=1e-2)
    assert_allclose(scale.normalize(targets), (targets - targets.mean()) / targets.std(), atol=1e-4)


def test_the_encoder_standardises_continuous_fields_only_and_clips_outliers():
    space = spaces.Dict(speed=spaces.Box(-np.inf, np.inf, (1,)), gear=spaces.Discrete(3))
    codec = Codec(space, spaces.Discrete(2), None)
    encoder = Encoder(codec, normalize=True)

    def blocks(*speeds):
        rows = [codec.pack({"speed": [speed], "gear": 2}, None)[0] for speed in speeds]
        return (tf.constant(np.concatenate(rows)),)

    encoder.update(blocks(90, 110, 5000), tf.constant([1.0, 1.0, 0.0]))
    encoded = encoder(blocks(120, -1e6), {})
    assert_allclose(encoded["speed"], [[2], [-10]], rtol=1e-5)
    assert_allclose(encoded["gear"], [[0, 0, 1]] * 2)
