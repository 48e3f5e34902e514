import copy
import functools
import itertools

import numpy as np
import pytest
from scipy import stats

from benchmarks import solving
from benchmarks.decisions import PROBLEMS, sourcing, stock
from benchmarks.decisions.as_vectors import AsVectors
from benchmarks.decisions.problem import SetProblem


def brute_force(env):
    """The best return of any order of legal picks, by playing them all."""
    mask = env.look()[1].get("action_mask")
    returns = []
    for item in range(len(env.jobs)) if mask is None else np.flatnonzero(mask):
        after = copy.copy(env)
        vars(after).update({k: v.copy() for k, v in vars(env).items() if isinstance(v, np.ndarray)})
        _, reward, is_over, _, _ = after.step(item)
        returns.append(reward + (0 if is_over else brute_force(after)))
    return max(returns)


@pytest.mark.parametrize(("name", "size"), [("scheduling", 5), ("packing", 7), ("coverage", 9)])
def test_a_sets_optimum_is_the_best_of_all_plays(name, size):
    env = PROBLEMS[name](size)
    for seed in range(4):
        env.reset(seed=seed)
        assert env.optimum() == pytest.approx(brute_force(env))


def test_the_heating_bound_is_just_above_the_best_plan_on_a_grid():
    env = PROBLEMS["heating"]()
    env.hours, env.limit = 3, 0.1
    bound, kept = env.best([3])["return"], []
    start = env.indoors
    for plan in itertools.product(np.linspace(0, 2.4, 17), repeat=3):
        env.indoors, env.hour = start, 0
        steps = [env.step([power]) for power in plan]
        if sum(step[4]["cost"] for step in steps) <= env.limit:
            kept.append(sum(step[1] for step in steps))
    assert bound - 0.03 < max(kept) <= bound < -0.2


def test_the_stock_plan_is_the_best_of_all_orders_under_all_demands():
    env, price = PROBLEMS["stock"](), 6.0
    env.days, demands = 4, range(90)
    chances = [stats.nbinom.pmf(demands, mean / 1.5, 0.4) for mean in stock.MEANS]
    env._look = lambda: None

    @functools.cache
    def least(day, units, due):
        if day == env.days:
            return 0.0
        totals = []
        for cases in range(5 if day < 2 else 1):  # later orders come too late
            total = 0.0
            for demand in demands:
                env.day, env.stock, env.due, env.demands = day, units, due, [demand] * env.days
                _, reward, _, _, info = env.step(cases)
                euros = price * info["cost"] - reward + least(env.day, env.stock, env.due)
                total += chances[day][demand] * euros
            totals.append(total)
        return min(totals)

    orders, euros, lost = env.plan(price)
    assert orders[0, 20, 0] > 0
    assert euros[20, 0] == pytest.approx(least(0, 20, 0))
    # The lost sales are what a slightly higher price multiplies.
    assert lost[20, 0] == pytest.approx((env.plan(price + 1e-6)[1] - euros)[20, 0] / 1e-6, rel=1e-4)


def test_the_sourcing_plan_is_the_best_of_all_orders_under_all_quotes(monkeypatch):
    monkeypatch.setattr(sourcing, "FACTORS", np.array([0.85, 1.15]))
    env = PROBLEMS["sourcing"]()
    env.weeks, env._look = 2, lambda: (None, {})
    chances = stats.poisson.pmf(range(45), sourcing.DEMAND)
    env.is_available = np.ones((2, 3), bool)

    def step(week, tonnes, supplier, amount, demand):
        env.week, env.stock, env.demands = week, tonnes, [demand] * 2
        return -env.step({"supplier": supplier, "amount": [amount]})[1]

    @functools.cache
    def offer(tonnes, supplier, factor):
        env.quotes = np.tile(factor * sourcing.PRICES, (2, 1))
        return min(
            chances @ [step(1, tonnes, supplier, amount, demand) for demand in range(45)]
            for amount in range(26)
        )

    def last_week(tonnes):
        cases = [
            [(offer(tonnes, supplier, f), p / 2) for f in sourcing.FACTORS] + [(1e9, 1 - p)]
            for supplier, p in enumerate(sourcing.AVAILABLE)
        ]
        together = (zip(*case, strict=True) for case in itertools.product(*cases))
        return sum(min(euros) * np.prod(odds) for euros, odds in together)

    env.quotes = np.zeros((2, 3))
    wanted = chances @ [step(0, 6, 0, 0, demand) + last_week(env.stock) for demand in range(45)]
    assert env.plan()[0, 6] == pytest.approx(wanted)


@pytest.mark.parametrize("name", PROBLEMS)
def test_observations_fit_their_space_even_at_twice_the_size(name):
    kind, seen = PROBLEMS[name], []
    env = kind(2 * kind.sizes[-1]) if issubclass(kind, SetProblem) else kind()

    def watched(observation, action_mask):
        seen.append(observation)
        return env.rule(observation, action_mask)

    watched.reset = getattr(env.rule, "reset", lambda: None)
    assert env.score(watched, range(3)) == env.score(env.rule, range(3))
    assert all(observation in env.observation_space for observation in seen)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_peer_can_take_any_action(name):
    env = AsVectors(PROBLEMS[name]())
    env.action_space.seed(0)
    observation, is_over = env.reset(seed=1)[0], False
    while not is_over:
        assert observation in env.observation_space
        observation, _, *ends, _ = env.step(env.action_space.sample())
        is_over = any(ends)


@pytest.mark.long
@pytest.mark.parametrize("name", ["perishables", "queues", "maintenance"])
def test_the_rule_is_a_tenth_behind_value_iteration(name):
    env, seeds = PROBLEMS[name](), range(300)
    assert env.score(env.rule, seeds)["return"] < 1.1 * env.best(seeds)["return"] < 0


def test_the_table_gives_the_worst_seeds_share_of_the_gap():
    scores = [
        ("rule", -8),
        ("best", -6),
        ("solve", -7.5),
        ("solve", -6.5),
        ("solve", -7),
        ("sb3", -5),
    ]
    shared = {"task": "heating", "cost": 1.2, "winner": "PPO"}
    records = [{**shared, "by": by, "return": x, "beats": x > -7.2} for by, x in scores]
    tables = solving.tables(records)
    assert "| heating | −8 | −6 | −5 | −7.5; −6.5; −7 | 25% | 2 of 3 | PPO |" in tables["solving"]
    assert "| heating | 1 | 1.2 | 1.2; 1.2; 1.2 |" in tables["solving_costs"]
