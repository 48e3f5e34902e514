import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from tfagents_lite.ops import Noise, Random

COUNT = 20_000


def noise():
    return Noise(Random(3, 0).uniform([COUNT, 4]))


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: Random(0, 0).uniform([COUNT], -1.0, 3.0), scipy.stats.uniform(-1, 4)),
        (lambda: Random(0, 0).normal([COUNT]), scipy.stats.norm()),
        (lambda: noise().normal(1)[:, 0], scipy.stats.norm()),
        (lambda: noise().gumbel(1)[:, 0], scipy.stats.gumbel_r()),
    ],
)
def test_draws_follow_their_distribution(draw, distribution):
    assert scipy.stats.kstest(draw(), distribution.cdf).pvalue > 1e-4


def test_integers_cover_their_range_evenly():
    counts = np.bincount(Random(0, 0).integers([COUNT], 7))
    assert len(counts) == 7
    assert scipy.stats.chisquare(counts).pvalue > 1e-4


def test_calls_counters_and_keys_are_uncorrelated():
    random, source = Random(0, 0), noise()
    draws = [r.uniform([COUNT]) for r in (random, random, Random(0, 1), Random(1, 0))]
    draws += [source.uniform(1)[:, 0], source.uniform(1)[:, 0]]
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(6), atol=0.03)


def test_xla_draws_the_same_numbers():
    def draw(counter):
        random = Random(2**62 + 5, counter)
        return random.uniform([3, 4]), random.integers([5], 1000)

    counter = tf.constant(2**40, tf.int64)
    compiled = tf.function(draw, jit_compile=True, autograph=False)(counter)
    for found, expected in zip(compiled, draw(counter), strict=True):
        np.testing.assert_array_equal(found, expected)
