import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfagents_lite as tfl
from tests.parts.rollouts import rollout
from tfagents_lite.parts.policy_gradient.siblings import SiblingBaseline


def advantages(luck, seed=0):
    """Noise of variance 1, and luck of that variance which each four have in common."""
    normal = np.random.default_rng(seed).normal
    return np.float32(normal(size=(2000, 8)) + luck**0.5 * normal(size=(2000, 2)).repeat(4, 1))


def correct(baseline, values, valid=None):
    valid = np.ones_like(values) if valid is None else valid
    return baseline(tf.constant(values), tf.constant(valid)).numpy()


@pytest.mark.parametrize("luck", [0, 0.2, 9])
def test_the_coefficient_is_that_of_least_variance_whatever_the_mean_and_the_scale(luck):
    baseline = SiblingBaseline()
    correct(baseline, 1000 * advantages(luck) + 5000)
    assert float(baseline.coefficient()) == pytest.approx(luck / (luck + 1 / 3), abs=0.06)


def test_the_coefficient_follows_a_task_that_stops_sharing():
    baseline = SiblingBaseline()
    for seed, luck in enumerate([9, 9] + [0] * 8):
        correct(baseline, advantages(luck, seed))
    assert float(baseline.coefficient()) < 0.06


def test_a_step_loses_the_mean_of_the_others_that_are_real_and_nothing_of_its_own():
    baseline, first = SiblingBaseline(), advantages(9)
    assert_array_equal(correct(baseline, first), first)  # there is no evidence yet
    share = float(baseline.coefficient())
    values, valid = np.float32([[1, 2, 4, 100, 7]]), np.float32([[1, 1, 1, 0, 1]])
    expected = [1 - share * 3, 2 - share * 2.5, 4 - share * 1.5, 7]
    assert_allclose(correct(baseline, values, valid)[valid > 0], expected, atol=1e-5)


def test_what_is_left_of_standardised_advantages_is_not_scaled_up_again():
    model, values = tfl.PPO("CartPole-v1", hidden=(), normalize_rewards=False)._model, advantages(9)
    before, after = (np.var(model.advantages(rollout(values), tf.constant(values))) for _ in "12")
    assert before == pytest.approx(1, abs=1e-3)
    assert after == pytest.approx((1 + 9 / 28) / 10, abs=0.02)
