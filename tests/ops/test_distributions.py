import itertools
import math

import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats
import tensorflow as tf

from tfagents_lite.ops import Noise, Random
from tfagents_lite.ops.distributions import ActionDistribution, squashed_gaussian

DRAWS = 40_000
# Three functions: one without arguments, one with the first, one with both.
SIZES, USAGE = (3, 3, 2), np.float32([[0, 0], [1, 0], [1, 1]])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def policy(row, sizes, continuous=0, rows=1, mask=None, **options):
    mask = None if mask is None else tf.tile(tf.constant([mask], tf.float32), [rows, 1])
    return ActionDistribution(
        tf.tile(row[None], [rows, 1]), sizes, continuous, mask=mask, **options
    )


def draw(distribution):
    return distribution.sample(Noise(Random(1, 0).uniform([DRAWS, 16]))).numpy()


def gradient(function, parameters):
    variable = tf.Variable(parameters)
    with tf.GradientTape() as tape:
        output = function(variable)
    return tf.convert_to_tensor(tape.gradient(output, variable)).numpy()


def test_gather_one_hot_and_sparse_cross_entropy_give_the_same_gradient():
    logits, advantages, actions = normal(6, 4), normal(6, seed=1), np.array([0, 3, 1, 1, 2, 0])
    forms = [
        lambda x: -tf.gather(tf.nn.log_softmax(x), actions, batch_dims=1),
        lambda x: -tf.reduce_sum(tf.one_hot(actions, 4) * tf.math.log(tf.nn.softmax(x)), -1),
        lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits(actions, x),
        lambda x: -ActionDistribution(x, [4]).log_prob(np.float32(actions[:, None])),
    ]
    exact = (scipy.special.softmax(logits, -1) - np.eye(4)[actions]) * advantages[:, None]
    for form in forms:
        found = gradient(lambda x, form=form: form(x) * advantages, logits)
        np.testing.assert_allclose(found, exact, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"mask": [1, 1, 0]}, {"mask": [1, 1, 0], "floor": 0.0}])
def test_a_probability_of_zero_leaves_values_and_gradients_finite(options):
    def everything(row):
        own, other = policy(row, [3], **options), policy(-row, [3], **options)
        return own.log_prob([[0.0]]) + own.log_prob([[1.0]]) + own.entropy() + own.kl(other)

    extreme = np.float32([200, -200, 0])
    assert np.isfinite(everything(tf.constant(extreme))).all()
    assert np.isfinite(gradient(everything, extreme)).all()


@pytest.mark.parametrize("floor", [None, 0.3])
def test_masks_and_the_floor_give_the_stated_probabilities(floor):
    logits, legal = normal(5), np.array([1, 0, 1, 1, 0], bool)
    expected, share = np.zeros(5), floor or 0.0
    expected[legal] = (1 - share) * scipy.special.softmax(logits[legal]) + share / 3
    masked = policy(logits, [5], rows=DRAWS, mask=legal.tolist(), floor=floor)
    np.testing.assert_allclose(masked.probabilities()[0], expected, atol=1e-6)
    assert float(masked.entropy()[0]) == pytest.approx(scipy.stats.entropy(expected), abs=1e-5)
    counts = np.bincount(draw(masked)[:, 0].astype(int), minlength=5)
    assert not counts[~legal].any()
    np.testing.assert_allclose(counts / DRAWS, expected, atol=0.01)


def test_the_greedy_action_is_the_best_legal_option_and_the_mean():
    row = np.float32([9, 1, 2, 0, 5, 0.25, 1.0])
    greedy = policy(row, [3, 2], 1, mask=[0, 1, 1, 1, 1]).sample(None)
    np.testing.assert_array_equal(greedy, [[2, 1, 0.25]])


def test_mixed_actions_match_scipy_over_time_and_batch_axes():
    sizes, (own, other) = (2, 2, 3), normal(2, 4, 5, 11) / 2
    choices = np.random.default_rng(0).integers(sizes, size=(4, 5, 3))
    reals = normal(4, 5, 2, seed=2)

    def factors(parameters):
        *logits, means, log_stds = np.split(parameters, [2, 4, 7, 9], -1)
        return [scipy.special.softmax(x, -1) for x in logits], means, np.exp(log_stds)

    (p, mean, std), (q, other_mean, other_std) = factors(own), factors(other)
    log_prob = scipy.stats.norm.logpdf(reals, mean, std).sum(-1)
    entropy = scipy.stats.norm.entropy(mean, std).sum(-1)
    spread = (std**2 + (mean - other_mean) ** 2) / (2 * other_std**2)
    kl = (np.log(other_std / std) + spread - 0.5).sum(-1)
    for i in range(3):
        log_prob += np.log(np.take_along_axis(p[i], choices[..., i : i + 1], -1))[..., 0]
        entropy += scipy.stats.entropy(p[i], axis=-1)
        kl += scipy.stats.entropy(p[i], q[i], axis=-1)
    first, second = (ActionDistribution(tf.constant(x), sizes, 2) for x in (own, other))
    actions = np.concatenate([choices, reals], -1).astype(np.float32)
    np.testing.assert_allclose(first.log_prob(actions), log_prob, rtol=1e-4)
    np.testing.assert_allclose(first.entropy(), entropy, rtol=1e-4)
    np.testing.assert_allclose(first.kl(second), kl, rtol=1e-4)


def test_samples_are_independent_and_gaussian_where_continuous():
    samples = draw(policy(np.float32([0, 0, 0, 0, 1, -2, 0, -1]), [2, 2], 2, rows=DRAWS))
    np.testing.assert_allclose(samples.mean(0), [0.5, 0.5, 1, -2], atol=0.02)
    np.testing.assert_allclose(samples.std(0)[2:], [1, math.exp(-1)], rtol=0.02)
    np.testing.assert_allclose(np.corrcoef(samples.T), np.eye(4), atol=0.025)


def distinct_actions(row, available):
    """The probability of each action that the environment can tell apart, by brute force."""
    function, *arguments = np.split(np.exp(np.float64(row)), [3, 6])
    factors = [weights / weights.sum() for weights in (function * available, *arguments)]
    table = {}
    for action in itertools.product(*map(range, SIZES)):
        chance = math.prod(factor[i] for factor, i in zip(factors, action, strict=True))
        table[effect(action)] = table.get(effect(action), 0.0) + chance
    return table


def effect(action):
    return (action[0], *(np.array(action[1:]) * USAGE[action[0]]))


@pytest.mark.parametrize("available", [[1, 1, 1], [1, 0, 1]])
def test_composite_actions_match_an_enumeration(available):
    own, other = normal(2, 8)
    p, q = distinct_actions(own, available), distinct_actions(other, available)
    actions = [a for a in itertools.product(*map(range, SIZES)) if available[a[0]]]
    first, second = (
        policy(row, SIZES, rows=len(actions), mask=available, usage=USAGE) for row in (own, other)
    )
    found = np.exp(first.log_prob(np.float32(actions)))
    np.testing.assert_allclose(found, [p[effect(action)] for action in actions], rtol=1e-5)
    np.testing.assert_allclose(first.entropy(), scipy.stats.entropy([*p.values()]), rtol=1e-5)
    kl = scipy.stats.entropy([*p.values()], [*q.values()])
    np.testing.assert_allclose(first.kl(second), kl, rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "moved"), [(0, [1, 1, 0, 0, 0, 0, 0, 0]), (1, [1, 1, 0, 1, 1, 1, 0, 0])]
)
def test_masked_functions_and_unused_arguments_get_no_policy_gradient(function, moved):
    def log_prob(row):
        return policy(row, SIZES, mask=[1, 1, 0], usage=USAGE).log_prob([[function, 2.0, 1.0]])

    np.testing.assert_array_equal(gradient(log_prob, normal(8)) != 0, moved)


def test_an_argument_of_no_available_function_gets_no_entropy_gradient():
    slope = gradient(lambda x: policy(x, SIZES, mask=[1, 1, 0], usage=USAGE).entropy(), normal(8))
    np.testing.assert_array_equal(slope != 0, [1, 1, 0, 1, 1, 1, 0, 0])


def test_the_squashed_density_is_the_slope_of_the_actions_distribution_function():
    noise = np.linspace(-4, 4, 2001, dtype=np.float32)[:, None]
    actions, log_density = squashed_gaussian(np.tile(np.float32([0.4, -0.5]), (2001, 1)), noise)
    below = scipy.integrate.cumulative_trapezoid(np.exp(log_density), actions[:, 0], initial=0)
    np.testing.assert_allclose(below, scipy.stats.norm.cdf(noise[:, 0]), atol=1e-3)
    assert float(actions[1000, 0]) == pytest.approx(math.tanh(0.4), abs=1e-6)


def test_the_squashed_density_sums_dimensions_and_survives_saturation():
    actions, log_density = squashed_gaussian(np.float32([[30, -30, 0, 0]]), tf.zeros([1, 2]))
    np.testing.assert_array_equal(actions, [[1, -1]])
    each = scipy.stats.norm.logpdf(0) + 2 * math.log(math.cosh(30))
    assert float(log_density[0]) == pytest.approx(2 * each, rel=1e-5)


def test_amounts_follow_the_first_choice():
    own, other = normal(3 + 3 * 2 + 2, seed=3) / 2, normal(3 + 3 * 2 + 2, seed=4) / 2

    def log_density(row, actions):
        options = actions[:, 0].astype(int)
        gaussian = scipy.stats.norm(row[3:9].reshape(3, 2)[options], np.exp(row[9:]))
        return scipy.special.log_softmax(row[:3])[options] + gaussian.logpdf(actions[:, 1:]).sum(1)

    distribution = policy(own, [3], 2, DRAWS)
    actions = draw(distribution)
    for option, means in enumerate(own[3:9].reshape(3, 2)):
        np.testing.assert_allclose(actions[actions[:, 0] == option, 1:].mean(0), means, atol=0.05)
    logs = log_density(own, actions)
    np.testing.assert_allclose(distribution.log_prob(actions), logs, atol=1e-4)
    assert distribution.entropy().numpy()[0] == pytest.approx(-logs.mean(), abs=0.02)
    found = policy(own, [3], 2).kl(policy(other, [3], 2)).numpy()[0]
    assert found == pytest.approx((logs - log_density(other, actions)).mean(), rel=0.03)
