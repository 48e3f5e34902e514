import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf

from tfagents_lite.ops import losses

A, B, C = np.random.default_rng(0).normal(0, 2, (3, 40)).astype(np.float32)
WEIGHTS = np.tile(np.float32([1, 0, 1, 1]), 10)
KEPT = WEIGHTS > 0


def gradients(function, *arrays):
    variables = [tf.Variable(array) for array in arrays]
    with tf.GradientTape() as tape:
        output = function(*variables)
    return tape.gradient(output, variables)


@pytest.mark.parametrize(
    "loss",
    [
        losses.squared,
        losses.huber,
        losses.policy_gradient,
        losses.weighted_mean,
        losses.standardize,
        lambda a, b: losses.gaussian(a, a, b),
        lambda a, b: losses.gaussian(a, b, a),
        lambda a, b: losses.clipped_surrogate(a, b, 0.2),
        lambda a, b: losses.explained_variance(a, b, b),
    ],
)
def test_a_column_against_a_vector_is_refused(loss):
    with pytest.raises(ValueError, match="same shape"):
        loss(tf.ones([4, 1]), tf.ones([4]))


def test_huber_matches_scipy():
    np.testing.assert_allclose(losses.huber(A, B), scipy.special.huber(1.0, A - B), rtol=1e-5)


def test_gaussian_loss_is_twice_scipys_negative_log_density_less_a_constant():
    log_density = scipy.stats.norm.logpdf(C, loc=A, scale=np.exp(B / 2))
    expected = -2 * log_density - np.log(2 * np.pi)
    np.testing.assert_allclose(losses.gaussian(A, B, C), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "slope"),
    [
        (losses.squared, 2 * (A - B)),
        (losses.huber, np.clip(A - B, -1, 1)),
        (losses.policy_gradient, -B),
        (lambda a, b: losses.gaussian(a, tf.zeros_like(a), b), 2 * (A - B)),
    ],
)
def test_only_the_prediction_gets_a_gradient(loss, slope):
    for_prediction, for_target = gradients(loss, A, B)
    np.testing.assert_allclose(for_prediction, slope, rtol=1e-5)
    assert for_target is None


@pytest.mark.parametrize(
    ("ratio", "advantage", "objective", "is_clipped"),
    [
        (1.1, 2.0, 2.2, False),
        (1.5, 2.0, 2.4, True),
        (0.5, 2.0, 1.0, False),
        (0.5, -2.0, -1.6, True),
        (1.5, -2.0, -3.0, False),
    ],
)
def test_the_surrogate_clips_only_changes_that_pay(ratio, advantage, objective, is_clipped):
    def loss(log_ratio):
        return losses.clipped_surrogate(log_ratio, tf.constant(advantage), 0.2)

    log_ratio = np.float32(np.log(ratio))
    assert float(loss(tf.constant(log_ratio))) == pytest.approx(-objective)
    slope = float(gradients(loss, log_ratio)[0])
    assert slope == pytest.approx(0.0 if is_clipped else -objective)


def test_the_surrogate_stays_finite_for_a_huge_ratio():
    (slope,) = gradients(lambda x: losses.clipped_surrogate(x, tf.ones([]), 0.2), np.float32(500))
    assert float(slope) == 0


def test_statistics_leave_out_rows_of_weight_zero():
    assert float(losses.weighted_mean(A, WEIGHTS)) == pytest.approx(A[KEPT].mean(), abs=1e-6)
    standard = losses.standardize(A, WEIGHTS).numpy()
    np.testing.assert_allclose(standard[KEPT], scipy.stats.zscore(A[KEPT]), atol=1e-5)
    explained = 1 - np.var(0.3 * B[KEPT]) / np.var(A[KEPT])
    found = losses.explained_variance(A + 0.3 * B, A, WEIGHTS)
    assert float(found) == pytest.approx(explained, abs=1e-5)


def test_statistics_do_not_divide_by_zero():
    ones = np.ones_like(A)
    assert float(losses.weighted_mean(A, 0 * ones)) == 0
    assert float(losses.explained_variance(A, 0 * ones, ones)) == 0
    assert not losses.standardize(0 * ones, ones).numpy().any()
