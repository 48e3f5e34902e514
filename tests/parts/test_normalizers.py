import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

from tests.parts.rollouts import rollout
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.parts.normalizers import Moments, PopArt, RewardScaler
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
def test_a_constant_or_an_outlier_leaves_a_usable_scale(value):
    moments = Moments(1)
    for rows in ([[value], [value]], [[value], [0.0]]):
        feed(moments, rows)
        assert 0 < moments.scale().numpy() < np.inf


def test_rewards_are_scaled_by_the_spread_of_discounted_sums_within_episodes():
    generator, scaler = np.random.default_rng(0), RewardScaler(3, gamma=0.9)
    rewards, first = generator.normal(size=(20, 3)), generator.random((20, 3)) < 0.2
    valid = generator.random((20, 3)) < 0.9
    for part in np.split(np.arange(20), [1, 8]):
        scaler.update(rollout(rewards[part], first=first[part], valid=valid[part]))
    running, sums = np.zeros(3), []
    for reward, starts in zip(rewards, first, strict=True):
        running = reward + 0.9 * running * ~starts
        sums.append(running)
    assert float(scaler.scale()) == pytest.approx(np.array(sums)[valid].std(), rel=1e-4)


def test_popart_standardises_targets_and_keeps_predictions():
    generator, popart = np.random.default_rng(0), PopArt(horizon=1000)
    features = np.float32(generator.normal(size=(5, 3)))
    kernel, bias = (tf.Variable(np.float32(generator.normal(size=s))) for s in [(3, 2), (2,)])
    before = popart.denormalize(features @ kernel + bias)
    targets = np.float32(generator.normal([[500], [-3000]], 1000, (2, 50)))
    for batch in targets:
        popart.update(tf.constant(batch), tf.ones(50), [kernel, bias], [bias])
        assert_allclose(popart.denormalize(features @ kernel + bias), before, atol=1e-2)
    assert_allclose(
        popart.normalize(targets), (targets - targets.mean()) / targets.std(), atol=1e-4
    )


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
