import math

import numpy as np
import pytest

from tfagents_lite.errors import SettingError
from tfagents_lite.evidence import interval, judge_limit

RUNS = 400
MOST_FALSE = 0.05 + 2.5 * math.sqrt(0.05 * 0.95 / RUNS)  # 5%, and the simulation's own error
# Each has a mean of 1, and its long tail on the high side.
COSTS = {
    "normal": lambda rng, shape: rng.normal(1, 1, shape),
    "two-valued": lambda rng, shape: rng.choice([0.0, 2.0], shape),
    "log-normal": lambda rng, shape: rng.lognormal(-(1.5**2) / 2, 1.5, shape),
    "Pareto": lambda rng, shape: 1.5 * rng.pareto(2.5, shape),
    "Student": lambda rng, shape: 1 + rng.standard_t(3, shape),
    "one in 4": lambda rng, shape: rng.binomial(10, 0.03, shape) / 0.3,
    "one in 20": lambda rng, shape: 20.0 * (rng.random(shape) < 0.05),
    "one in 20, with noise": lambda rng, shape: (
        20.0 * (rng.random(shape) < 0.05) + rng.normal(0, 0.5, shape)
    ),
}


def share(verdict, judge, samples):
    return np.mean([judge(sample).verdict == verdict for sample in samples])


@pytest.mark.parametrize("kind", COSTS)
def test_a_false_verdict_is_rare(kind):
    rng = np.random.default_rng(0)
    for episodes in (3, 10, 40, 60, 100, 300):
        samples = COSTS[kind](rng, (RUNS if episodes > 40 else RUNS // 4, episodes))
        assert share("better", lambda costs: interval(1 - costs), samples) <= MOST_FALSE
        assert share("kept", lambda costs: judge_limit(costs, 0.95), samples) <= MOST_FALSE
        assert share("broken", lambda costs: judge_limit(costs, 0.96), samples[:100]) <= MOST_FALSE


def test_a_strict_limit_on_rare_accidents_is_not_kept_by_luck():
    samples = np.random.default_rng(0).random((RUNS, 300)) < 0.012
    for episodes in (60, 150, 300):
        assert share("kept", lambda x: judge_limit(x, 0.01), samples[:, :episodes]) <= MOST_FALSE


@pytest.mark.parametrize(
    ("kind", "gain", "episodes"),
    [
        ("normal", 1, 60),
        ("normal", 0.5, 100),
        ("two-valued", 0.5, 100),
        ("log-normal", 3, 200),
        ("one in 4", 1.5, 100),
        ("one in 20", 2, 200),
    ],
)
def test_plain_cases_are_told(kind, gain, episodes):
    samples = COSTS[kind](np.random.default_rng(0), (200, episodes))
    assert share("better", interval, 1 + gain - samples) > 0.9
    assert share("worse", interval, samples - 1 - gain) > 0.9
    assert share("kept", lambda costs: judge_limit(costs, 1 + gain), samples) > 0.9
    assert share("broken", lambda costs: judge_limit(costs, 0.2), samples) > 0.8


@pytest.mark.parametrize("kind", ["two-valued", "log-normal", "one in 20"])
def test_the_closed_form_is_the_quantile_of_dirichlet_weighted_means(kind):
    rng = np.random.default_rng(0)
    sample = COSTS[kind](rng, 80)
    sample -= sample.mean()
    weights, found = rng.dirichlet(np.ones(81), 20_000), interval(sample)
    low = np.quantile(weights @ np.append(sample, 2 * sample.min()), 0.025)
    high = np.quantile(weights @ np.append(sample, 2 * sample.max()), 0.975)
    assert (found.low, found.high) == pytest.approx((low, high), rel=0.06)


@pytest.mark.parametrize("gap", [1e-200, 0.1, 1e200])
def test_equal_gaps_need_59_episodes(gap):
    for episodes in (1, 3, 58):
        found = interval([gap] * episodes)
        assert found.low < 0 < gap < found.high and found.episodes_needed == 59
        assert "cannot tell, but about 59 episodes would" in repr(found)
    found = interval([gap] * 59)
    assert (found.verdict, found.episodes_needed) == ("better", None) and found.low < found.high


@pytest.mark.parametrize("gaps", [[], [0.0] * 100, [1, -1] * 50])
def test_no_gain_is_never_told(gaps):
    found = interval(gaps)
    assert found.low < 0 < found.high
    assert (found.verdict, found.episodes_needed) == ("cannot tell", None)


def test_the_episodes_needed_do_tell_and_many_fewer_do_not():
    gaps = [1.1, -0.9] * 10
    needed = interval(gaps).episodes_needed
    assert interval(np.resize(gaps, needed)).verdict == "better"
    assert interval(np.resize(gaps, needed // 10 * 8)).verdict == "cannot tell"


@pytest.mark.parametrize(
    ("costs", "limit", "verdict", "needed"),
    [
        ([0] * 3, 0.1, "cannot tell", 59),
        ([0] * 59, 0.1, "kept", None),
        ([0] * 100, 0.01, "cannot tell", 300),
        ([0] * 58, 0, "cannot tell", 59),
        ([0] * 59, 0, "kept", None),
        ([0] * 999 + [1e-6], 0, "broken", None),
        ([104] * 59, 100, "kept", None),
        ([106] * 59, 100, "broken", None),
        ([200] * 5, 100, "broken", None),
        ([-96] * 59, -100, "kept", None),
        ([-1, 1] * 50, 0, "cannot tell", None),
        ([], 1, "cannot tell", None),
    ],
)
def test_limits(costs, limit, verdict, needed):
    found = judge_limit(costs, limit)
    assert (found.verdict, found.episodes_needed) == (verdict, needed) and found.low < found.high


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_what_is_not_a_number_is_an_error(bad):
    with pytest.raises(SettingError, match=f"cost of episode 1 is {bad}"):
        judge_limit([0, bad], 1)
    with pytest.raises(SettingError, match="limit must be a finite"):
        judge_limit([0], bad)
    with pytest.raises(SettingError, match="finite"):
        interval([bad])
