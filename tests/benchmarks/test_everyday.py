import functools

import pytest

import tfagents_lite as tfl
from benchmarks import everyday

# The mean of |x| for a normal x whose variance is that of the demand and of two roundings.
BAKERY = -30 * (2 / 3.1416 * (1.2**2 + 2 / 12)) ** 0.5


@pytest.mark.parametrize(
    ("env", "wanted", "within"),
    [
        (everyday.Bakery, BAKERY, 2),
        (everyday.Brokerage, 10 * 8**2 / 20, 2),
        (functools.partial(everyday.Brokerage, fee=7), 10 * 3**2 / 20, 0.7),
        (everyday.WideOrders, 30 * (2 * 100 - 2 * 0.32 - 0.05 * 35.3) - 35.3, 50),
    ],
)
def test_a_rule_scores_what_theory_says(env, wanted, within):
    score = tfl.evaluate(env().rule, env, episodes=300, seed=0)
    assert score.mean == pytest.approx(wanted, abs=within)


def test_the_boiler_bursts_when_stoked_and_never_under_its_rule():
    env = everyday.Boiler
    stoked = tfl.evaluate(lambda _: 2, env, episodes=20, seed=0)
    kept = tfl.evaluate(env.rule, env, episodes=20, seed=0)
    assert stoked.returns.max() < -100
    assert kept.returns.min() > -5
