import copy
import functools
import itertools

import numpy as np
import pytest
from scipy import integrate

from benchmarks.decisions import PROBLEMS, battery, lost_sales, tanks, tours
from benchmarks.decisions.lost_sales import LostSales


def test_the_batterys_plan_is_just_below_the_cheapest_on_a_grid(monkeypatch):
    monkeypatch.setattr(battery, "LOAD_NOISE", 0)
    env = battery.Battery()
    env.reset(seed=0)
    hours = np.array([[0.1, -1.0], [0.2, 0.5], [0.5, 3.0]])

    def euros(plan):
        env.charge, env.forecasts = 0.5, hours
        return -sum(env.step([power])[1] for power in plan)

    plan, least = battery.cheapest_plan(0.5, *hours.T)
    assert euros(plan) == pytest.approx(least)
    on_grid = min(map(euros, itertools.product(np.linspace(-5, 5, 21), repeat=3)))
    assert least - 1e-9 <= on_grid < least + 0.05


def test_the_tanks_follow_torricellis_law_after_the_dead_time():
    env = tanks.Tanks()
    env.reset(seed=0)
    start = env.levels

    def slopes(time, levels):
        between, out = tanks.OUTLET * np.sqrt(levels)
        pump = 0.5 if time < tanks.DEAD_TIME else 0.7
        return tanks.PUMP * pump - between, between - out - env.leak

    wanted = integrate.solve_ivp(slopes, (0, 12), start, max_step=0.1).y[:, -1]
    for _ in range(12):
        env.step([0.7])
    assert env.levels == pytest.approx(wanted, abs=0.005)


@pytest.mark.parametrize(("name", "episodes"), [("battery", 2), ("tanks", 8), ("tours", 5)])
def test_the_best_known_beats_the_rule_which_beats_the_plain_one(name, episodes):
    env, seeds = PROBLEMS[name](), range(episodes)
    rule, plain = (env.score(rule, seeds)["return"] for rule in (env.rule, env.plain_rule))
    assert env.best(seeds)["return"] > rule >= plain


def test_the_shortest_tour_is_the_best_of_all_orders():
    env = tours.Tours(8)
    for seed in range(6):
        env.reset(seed=seed)
        orders = np.array([(0, *order, 0) for order in itertools.permutations(range(1, 8))])
        legs = np.diff(np.vstack([env.home, env.cities])[orders], axis=1)
        assert env.optimum() == pytest.approx(-np.linalg.norm(legs, axis=2).sum(1).min())


def test_no_reversal_shortens_the_tour_of_two_opt():
    env, route = tours.Tours(), []

    def watched(observation, action_mask):
        route.append(observation["here"])
        return env.rule(observation)

    def length(places):
        return np.linalg.norm(np.diff(places, axis=0), axis=1).sum()

    found = -env.score(watched, [0])["return"]
    route += [env.here, env.home]
    assert found == pytest.approx(length(route))
    for i, j in itertools.combinations(range(1, len(route)), 2):
        assert length(route[:i] + route[i:j][::-1] + route[j:]) > found - 1e-5


def zipkins_cases(quick_up_to):
    return [
        pytest.param(*case, marks=[pytest.mark.long] * (case[1] > quick_up_to))
        for case in lost_sales.OPTIMAL_COSTS
    ]


@pytest.mark.parametrize(("penalty", "lead_time"), zipkins_cases(quick_up_to=2))
def test_lost_sales_cost_what_zipkin_found(penalty, lead_time):
    env, case = LostSales(penalty, lead_time), (penalty, lead_time)
    optimum, capped, plain = map(env.exact_cost, (env.optimal_policy(), env.rule, env.plain_rule))
    assert optimum == pytest.approx(lost_sales.OPTIMAL_COSTS[case], abs=0.0051)
    assert plain == pytest.approx(lost_sales.BASE_STOCK_COSTS[case], abs=0.0051)
    assert optimum < capped < plain


def test_the_simulator_gives_zipkins_cost_of_base_stock():
    env = LostSales(4, 4)
    assert env.simulated_cost(env.plain_rule, range(40)) == pytest.approx(5.20, abs=0.1)


def played(env, action, steps):
    """The observations and rewards under one action, as a flat array."""
    found = []
    for _ in range(steps):
        observation, reward, *_ = env.step(action)
        fields = observation.values() if isinstance(observation, dict) else [observation]
        found += [*map(np.ravel, fields), [reward]]
    return np.concatenate(found)


ACTIONS = {
    "heating": [1.0],
    "stock": 1,
    "sourcing": {"supplier": 0, "amount": [9.0]},
    "battery": [0.5],
    "tanks": [0.5],
    "lost_sales": [5],
}


@pytest.mark.parametrize("name", ACTIONS)
def test_a_resampled_copy_has_a_future_of_its_own(name):
    env = PROBLEMS[name]()
    play = functools.partial(played, action=ACTIONS[name], steps=5)
    env.reset(seed=0)
    play(env)

    def future(seed):
        twin = copy.deepcopy(env)
        twin.np_random = np.random.default_rng(seed)
        twin.resample()
        if name in ("heating", "stock", "sourcing"):
            np.testing.assert_equal(twin._look(), env._look())
        return play(twin)

    assert np.array_equal(future(1), future(1))
    assert not np.array_equal(future(1), future(2))


@pytest.mark.parametrize(
    ("name", "hidden"),
    [
        ("heating", lambda env: env.prices[12:]),
        ("stock", lambda env: env.demands),
        ("sourcing", lambda env: env.demands),
        ("sourcing", lambda env: env.quotes[1:]),
        ("sourcing", lambda env: env.is_available[1:]),
    ],
)
def test_resampling_forgets_what_was_hidden(name, hidden):
    futures = []
    for is_changed in (False, True):
        env = PROBLEMS[name]()
        env.reset(seed=0)
        if is_changed:
            hidden(env)[:] = np.zeros_like(hidden(env))
        env.resample()
        futures.append(hidden(env))
    np.testing.assert_array_equal(*futures)


def test_resampled_prices_are_as_near_to_the_truth_as_to_each_other():
    env, days = PROBLEMS["heating"](), []
    for seed in range(100):
        env.reset(seed=seed)
        days.append([env.prices])
        for _ in range(2):
            env.resample()
            days[-1].append(env.prices)
    truth, first, second = np.swapaxes(days, 0, 1)
    assert (truth - first).std() == pytest.approx((first - second).std(), rel=0.25)
