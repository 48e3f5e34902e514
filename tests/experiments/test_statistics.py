import numpy as np
import pytest
import scipy.stats

from tfagents_lite.experiments.statistics import (
    bootstrap_interval,
    interquartile_mean,
    student_interval,
)


@pytest.mark.parametrize("count", range(1, 14))
def test_the_interquartile_mean_is_scipys_trimmed_mean(count):
    scores = np.random.default_rng(count).lognormal(size=count)
    assert interquartile_mean(scores) == pytest.approx(scipy.stats.trim_mean(scores, 0.25))


def test_the_interval_is_scipys_percentile_bootstrap():
    scores = np.random.default_rng(0).normal(100, 20, size=20)
    expected = scipy.stats.bootstrap(
        [scores],
        lambda x, axis: scipy.stats.trim_mean(x, 0.25, axis),
        method="percentile",
        rng=np.random.default_rng(1),
    )
    assert bootstrap_interval(scores) == pytest.approx(expected.confidence_interval, abs=0.5)
    assert bootstrap_interval(scores) == bootstrap_interval(scores[::-1])


def test_one_seed_claims_no_interval():
    assert np.isnan(bootstrap_interval(np.array([3.0]))).all()


def test_the_t_interval_is_scipys():
    scores = np.random.default_rng(0).normal(size=7)
    expected = scipy.stats.ttest_1samp(scores, 0).confidence_interval()
    assert student_interval(scores) == pytest.approx(expected, rel=1e-4)
