import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from tfagents_lite.ops import Noise, Random, choices

Q, MASK = np.float32([[1.0, 9.0, 2.0, -0.5]]), np.float32([[1, 0, 1, 1]])


def test_take_reads_one_value_and_sends_the_gradient_only_there():
    values = tf.Variable([[[1.0, 2.0], [3.0, 4.0]]])
    with tf.GradientTape() as tape:
        taken = choices.take(values, [[1, 0]])
    np.testing.assert_array_equal(taken, [[2, 3]])
    np.testing.assert_array_equal(tape.gradient(taken, values), [[[0, 1], [1, 0]]])


def test_the_best_action_is_legal_however_low_the_legal_values_are():
    assert choices.best(Q, None).numpy() == [1]
    assert choices.best(Q, MASK).numpy() == [2]
    assert choices.best(np.float32([[-3e12, 0, -2e12, -4e12]]), MASK).numpy() == [2]


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize("temperature", [0.0, 1e-20, 0.5, 3.0])
@pytest.mark.parametrize("epsilon", [0.0, 0.3, 1.0])
def test_exploration_mixes_a_softmax_with_uniform_legal_actions(mask, temperature, epsilon):
    legal = np.ones(4, bool) if mask is None else mask[0] > 0
    soft = scipy.special.softmax(np.float64(Q[0, legal]) / (temperature or 1e-6))
    expected = np.zeros(4)
    expected[legal] = (1 - epsilon) * soft + epsilon / legal.sum()
    found = choices.exploration_probabilities(Q, mask, epsilon, temperature)
    np.testing.assert_allclose(found[0], expected, atol=1e-6)


def test_epsilon_greedy_draws_with_the_stated_frequencies():
    noise = Noise(Random(0, 0).uniform([40_000, 5]))
    drawn = choices.epsilon_greedy(np.tile(Q, (40_000, 1)), MASK, 0.3, noise).numpy()
    assert 1 not in drawn
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [0.1, 0, 0.8, 0.1], atol=0.01)
