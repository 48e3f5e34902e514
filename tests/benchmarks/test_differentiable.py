import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from benchmarks.decisions import battery, differentiable, heating, lost_sales, supply_chain
from tfagents_lite.ops import Random

TWINS = {
    "lost sales": (differentiable.LostSales(19, 3, 30), lost_sales.LostSales(19, 3, 30), 4, 7),
    "no pipeline": (differentiable.LostSales(4, 1, 30), lost_sales.LostSales(4, 1, 30), 4, 7),
    "battery": (differentiable.Battery(), battery.Battery(), -5, 5),
    "heating": (differentiable.Heating(0.5), heating.Heating(0.5), 0, 3),
}


def row(observation, reward, info, is_over):
    fields = observation if isinstance(observation, dict) else {"": observation}
    scalars = np.stack([reward, info.get("cost", 0 * reward), is_over], -1)
    return np.concatenate([*(fields[name] for name in sorted(fields)), scalars], -1)


@pytest.mark.parametrize("name", TWINS)
def test_twins_have_one_law_under_the_same_actions(name):
    env, twin, low, high = TWINS[name]
    plan = np.random.default_rng(0).uniform(low, high, (env.max_episode_steps, 1))
    plan, n = plan.astype(env.action_space.dtype), 300
    state, ours, theirs = env.reset(n, Random(0, 0)), [], []
    for time, action in enumerate(plan, 1):
        state, reward, is_over = env.step(state, np.tile(action, (n, 1)), Random(0, time))
        ours.append(row(env.observe(state), reward, env.info(state), np.float32(is_over)))
    for seed in range(n):
        twin.reset(seed=seed)
        steps = map(twin.step, plan)
        theirs.append([row(seen, reward, info, over) for seen, reward, over, _, info in steps])
    both = np.array([np.swapaxes(ours, 0, 1), theirs])
    both += np.random.default_rng(0).normal(0, 1e-4, both.shape)  # hides the rounding of float32
    for values in (both[:, :, ::5], np.diff(both, axis=2)[:, :, ::5]):
        gap = stats.ks_2samp(*values, method="asymp")
        assert gap.statistic.max() < 0.24  # chance exceeds it in one of 10 million columns


@pytest.mark.parametrize(
    "env",
    [*(twin[0] for twin in TWINS.values()), supply_chain.SupplyChain()],
    ids=[*TWINS, "chain"],
)
def test_gradients_agree_with_finite_differences(env):
    def total(amount):
        state, earned = env.reset(64, Random(0, 0)), 0.0
        for time in range(1, 7):
            action = amount * tf.ones([64, *env.action_space.shape])
            state, reward, _ = env.step(state, action, Random(0, time))
            earned += tf.reduce_mean(reward)
        return earned

    amount = tf.constant(1.37)
    with tf.GradientTape() as tape:
        tape.watch(amount)
        earned = total(amount)
    wanted = float(total(amount + 0.01) - total(amount - 0.01)) / 0.02
    assert abs(wanted) > 0.1
    assert float(tape.gradient(earned, amount)) == pytest.approx(wanted, rel=0.03)


def test_a_step_of_the_supply_chain_is_as_worked_by_hand(monkeypatch):
    monkeypatch.setattr(supply_chain, "DEMAND_NOISE", 0.0)
    state = {"stock": [[4.0, 3, 8]], "due": [[1.0, 2, 3]], "forecast": [[6.0]]}
    state = {name: tf.constant(value) for name, value in state.items()}
    after, reward, _ = supply_chain.SupplyChain().step(state, np.float32([[5, 6, 7]]), Random(0, 0))
    assert after["stock"].numpy().tolist() == [[1, 2, 5]]
    assert after["due"].numpy().tolist() == [[3, 6, 7]]
    assert float(reward[0]) == -(9 * 2 + 0.5 * (3 + 1) + 0.25 * (2 + 6 + 2))


def test_the_supply_chains_rule_scores_what_is_stated():
    found = supply_chain.mean_return(supply_chain.echelon_base_stock, episodes=4000)
    assert float(found) == pytest.approx(supply_chain.RULE_RETURN, abs=8)
