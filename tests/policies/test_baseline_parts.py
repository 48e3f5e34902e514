"""What a baseline is made of, without TensorFlow: departures, the trust region, a rule's sample."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies.baseline.rule import Advisor, Rule, check, trust
from tfagents_lite.policies.baseline.samples import RuleSample
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.controllers import trust_region
from tfagents_lite.training.controllers.trust_region import Record

LINE = spaces.Box(0, 100, (1,))
ORDER = spaces.Dict(amount=spaces.Box(0, 20, (1,)), supplier=spaces.Discrete(3, start=1))


def order(amount, supplier):
    return {"amount": np.float64([amount]), "supplier": supplier}


def advised(rule, actions=ORDER, mask=None):
    codec = Codec(LINE, actions, None if mask is None else "info").with_advice()
    advisor, (floats,) = Advisor(Rule(rule, codec, 0)), codec.pack([1.0], mask)
    advisor.advise(codec, floats[0], 0, np.float32([1.0]), mask)
    return codec, advisor, floats


@pytest.mark.parametrize(
    ("radius", "is_free", "codes", "amount", "supplier"),
    [
        (0.0, False, [2, 1.0], 5, 1),
        (1.0, True, [0, 0.09], 5, 1),
        (0.1, False, [2, 1.0], 7, 1),  # a tenth of the range
        (0.1, True, [2, 9.0], 7, 3),
        (0.1, True, [1, -0.55], 4, 2),  # halfway from the dead zone to the end
        (1.0, True, [0, 1.0], 20, 1),
        (1.0, True, [0, -1.0], 0, 1),
    ],
)
def test_codes_depart_as_far_as_the_trust_region_allows(radius, is_free, codes, amount, supplier):
    codec, advisor, floats = advised(lambda _: order(5, 1))
    trust(codec, floats, radius, is_free)
    final = codec.advice.departed(floats[:, codec.advice.columns], np.float32([codes]))
    (action,), (departs,) = advisor.actions(codec, floats, final)
    assert (action["amount"][0], action["supplier"]) == (pytest.approx(amount, 1e-5), supplier)
    assert departs == ((amount, supplier) != (5, 1))


@pytest.mark.parametrize("amount", [1 / 3, 25.0])
def test_following_gives_the_rules_very_action(amount):
    codec, advisor, floats = advised(lambda _: order(amount, 2))
    trust(codec, floats, 1.0, True)
    final = codec.advice.departed(floats[:, codec.advice.columns], np.float32([[1, 0]]))
    assert advisor.actions(codec, floats, final)[0][0]["amount"][0] == amount


@pytest.mark.parametrize(
    ("action", "mask"),
    [
        (order(np.nan, 1), None),
        (order(1, 0), None),
        (order(1, 4), None),
        (order(1, 1.5), None),
        (order(1, 2), [1, 0, 1]),
        ({"amount": [1.0]}, None),
        ({"amount": [1.0, 2.0], "supplier": 1}, None),
    ],
)
def test_a_bad_action_is_laid_at_the_rules_door(action, mask):
    with pytest.raises(EnvError, match="baseline's action"):
        advised(lambda _: action, mask=mask)


@pytest.mark.parametrize("given", [3, "no/such/file.tflite", dict, tfl.Planner("random")])
def test_what_cannot_be_a_rule_is_refused(given):
    with pytest.raises(SettingError, match="baseline"):
        check(given)


def settled(cost_at_full_radius, spread=1.0):
    """The radius after many updates, where exploring costs in proportion to it."""
    random, radius, radii = np.random.default_rng(0), 0.0, []
    for _ in range(400):
        rule, agent = (random.normal(0, spread, size) for size in (64, 1000))
        radius = trust_region.update(radius, Record(rule, agent - cost_at_full_radius * radius))
        radii.append(radius)
    return np.median(radii[200:])


def test_the_radius_settles_where_exploring_costs_a_fifth_of_a_spread():
    assert settled(4.0) == pytest.approx(0.05, rel=0.3)
    assert settled(4000.0, spread=1000.0) == pytest.approx(0.05, rel=0.3)
    assert settled(-1.0) == 1


def test_nothing_departs_before_the_rule_has_been_measured():
    assert trust_region.update(0.0, Record(np.ones(3), np.zeros(0))) == 0
    assert trust_region.update(0.0, Record(np.ones(4), np.zeros(0))) > 0


def test_training_alone_seldom_shows_a_gain_that_is_not_there():
    random = np.random.default_rng(0)

    def verdicts(gain):
        pairs = ((random.normal(0, 1, 6), random.normal(gain, 1, 20)) for _ in range(500))
        return np.array([Record(*pair).verdict() for pair in pairs])

    assert np.mean(verdicts(0) == 1) < 0.01
    assert np.mean(verdicts(3) == 1) > 0.9 < np.mean(verdicts(-3) == -1)


class Counting:
    def __init__(self, step=1.0):
        self.step, self.total = step, 99.0

    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += self.step
        return order(self.total, 1 + int(observation[0] > 50))


def stored_sample(rule):
    codec = Codec(LINE, ORDER, None).with_advice()
    (floats,) = codec.empty(12)
    floats[:, 0] = np.linspace(0, 100, 12)
    sample = RuleSample.empty(codec).extended(codec, [floats], np.arange(12) % 4 == 0)
    return codec, json.loads(json.dumps(sample.to_json(Rule(rule, codec, 0))))


def test_a_sample_knows_a_rule_with_memory_from_its_neighbours():
    own = Counting()
    codec, stored = stored_sample(own)
    assert own.total == 99
    assert len(RuleSample.from_json(stored, Rule(Counting(), codec, 0)).is_first) == 12
    for other in (Counting(1.01), lambda _: order(1, 1), lambda _: 1 / 0, "random"):
        with pytest.raises(ValueError, match="not the rule"):
            RuleSample.from_json(stored, Rule(other, codec, 0))


def test_a_rule_that_draws_its_actions_is_not_refused_for_that():
    codec, stored = stored_sample("random")
    assert len(RuleSample.from_json(stored, Rule("random", codec, 1)).is_first) == 12
