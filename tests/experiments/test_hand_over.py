"""What `solve` hands over: rules, planners and the baseline, with an agent that learns nothing."""

import functools
import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.experiments.test_solving_safely import World, solve, world  # noqa: F401
from tfagents_lite.evidence import supported


@pytest.fixture(autouse=True)
def counted(monkeypatch):
    def tick():
        World.steps, World.seconds = World.steps + 1, World.seconds + World.step_seconds

    monkeypatch.setattr(time, "tick", tick, raising=False)


class Stall(gymnasium.Env):
    """Each of two days costs the distance between the order and the demand."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(8)

    def __init__(self, demand=5):
        self.demand = demand

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.rent = 0, self.np_random.random()
        return np.zeros(1, np.float32), {}

    def step(self, order):
        time.tick()  # which counts the step where a planner does not notice
        self.day += 1
        reward = -abs(int(order) - self.demand) - self.rent
        return np.full(1, self.day / 2, np.float32), reward, self.day == 2, False, {}


def order(observation, level=2):
    return level


class Order:
    def __init__(self, level=2):
        self.level = level

    def __call__(self, observation):
        return self.level


@pytest.mark.parametrize("rule", [order, pytest.param(Order, marks=pytest.mark.long)])
def test_a_tuned_rule_wins_and_its_code_makes_it(rule):
    result = solve(Stall, steps=3000, baseline=rule, space={"level": (0, 7)})
    assert result.is_success and result.winner.label == "the tuned rule" and not result.advice
    assert result.policy(None) == 5 and result.steps == World.steps <= 3000
    assert result.scores["policy"].versus(result.scores["baseline"]).mean == pytest.approx(6)
    assert "It earns 6.0 more in an episode" in str(result)
    assert result.standalone.baseline is None and "result.standalone" in result.shipping
    names = {"functools": functools, rule.__name__: rule}
    exec(result.code, names)
    assert names["rule"](None) == 5


@pytest.mark.long
def test_a_folder_keeps_the_parameters_that_its_agents_built_on(tmp_path):
    options = {"baseline": order, "space": {"level": (0, 7)}, "directory": tmp_path}
    first = solve(Stall, steps=3000, **options)
    again = solve(Stall, steps=600, **options)  # too few to tune
    assert again.policy(None) == 5 and again.agent.steps >= first.agent.steps
    assert solve(Stall, steps=600, directory=tmp_path).agent.baseline is None


def test_a_baseline_that_nothing_beats_is_the_policy():
    best = Order(5)
    result = solve(Stall, steps=2000, baseline=best)
    assert result.policy is best and not result.is_success
    assert result.scores["policy"].mean == result.scores["baseline"].mean
    assert result.verdict.endswith("So the policy is the baseline itself.")
    assert any("space=" in text for text in result.advice) and result.agent.steps


def test_variations_are_scored_and_never_trained_on(tmp_path):
    demands = []

    def make(demand=5):
        env = Stall(demand)
        return gymnasium.wrappers.TransformReward(env, lambda x: demands.append(demand) or x)

    variations = {"demand": np.array([1, 7])}
    result = solve(make, steps=5000, baseline=order, space={"level": (0, 7)}, variations=variations)
    gains = [x["policy"].versus(x["baseline"]).mean for x in result.variations["demand"]]
    assert gains == pytest.approx([-6, 6]) and result.steps == World.steps <= 5000
    assert set(demands[: demands.index(1)]) == {5} and demands.index(1) > 4000
    assert "With demand=1, it seems worse than the baseline" in result.verdict
    assert "demand=7" not in result.verdict
    result.report(tmp_path / "report.html")
    assert "<td>demand=7</td>" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(tfl.errors.Error, match="demnd"):
        solve(Stall, steps=5000, variations={"demnd": [1]})


@pytest.mark.parametrize("is_allowed", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_planner_is_tried_only_where_it_may_be(is_allowed, world):  # noqa: F811
    world(step_seconds=0.004)
    result = solve(Stall, minutes=1.5, baseline=order, fully_observed=is_allowed, cases=[{}] * 20)
    assert isinstance(result.policy, tfl.Planner) == is_allowed and result.seconds <= 90
    assert sum(own.steps for own in result.candidates) > 10_000  # of the 22,500 that fit
    if is_allowed:
        assert result.scores["policy"].mean > -2 and result.scores["standalone"].mean < -10
        assert result.decision_seconds > 0.02 and "needs the simulator" in result.shipping
        assert "tfl.Planner(" in result.code
    else:
        assert any("resample()" in text for text in result.advice)


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [(-5.596, 0.4, "-5.6"), (-5.596, 0.2, "-5.60"), (15234.5, 700, "15,200"), (-0.01, 5, "0")],
)
def test_a_figure_has_the_digits_that_its_interval_supports(value, margin, text):
    assert supported(value, margin) == text
