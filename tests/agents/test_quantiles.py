import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import special, stats

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.known_envs import Bandit, Scripted, Step

LEVELS = (np.arange(4) + 0.5) / 4


def test_the_loss_is_the_papers_sum_over_pairs():
    generator = np.random.default_rng(0)
    quantiles, targets = (np.float32(generator.normal(size=size)) for size in (4, 3))

    def by_pairs(quantiles):
        pairs = [
            (level, y - q) for level, q in zip(LEVELS, quantiles, strict=True) for y in targets
        ]
        return sum(abs(level - (u < 0)) * special.huber(0.5, u) / 0.5 for level, u in pairs) / 3

    with tf.GradientTape() as tape:
        tape.watch(watched := tf.constant(quantiles))
        loss = tfl.ops.quantile_huber(watched, tf.constant(targets), 0.5)
    assert float(loss) == pytest.approx(by_pairs(quantiles), rel=1e-5)
    assert_allclose(
        tape.gradient(loss, watched), by_hand.gradient(by_pairs, np.float64(quantiles)), atol=1e-5
    )


@pytest.mark.long
def test_dqn_learns_a_skewed_bandits_quantiles_in_reward_units():
    env = Bandit(spaces.Discrete(2), lambda action, noise: 100 * (action + tf.exp(noise)))
    rate = tfl.schedules.Linear(0.01, 0.0, 100_000)
    settings = {"n_envs": 16, "epsilon": 1.0, "hidden": (), "batch_size": 256, "seed": 0}
    agent = tfl.DQN(env, quantiles=4, dueling=True, learning_rate=rate, **settings)
    agent.fit(100_000, verbose=0)
    wanted = 100 * (np.arange(2)[:, None] + stats.lognorm(1).ppf(LEVELS))
    assert_allclose(agent.quantiles(0), wanted, rtol=0.05, atol=3)
    assert_allclose(agent.q_values(0), agent.quantiles(0).mean(-1), rtol=1e-5)


def test_tqc_pools_both_critics_and_drops_the_highest():
    env = Scripted([Step(0, 0.0, 1, truncated=True)], action_space=spaces.Box(-1.0, 1.0, (1,)))
    settings = by_hand.REPLAY | {"gamma": 1.0, "initial_alpha": 1e-9, "batch_size": 2, "tau": 1.0}
    agent = tfl.SAC(env, quantiles=2, drop_quantiles=1, **settings)
    for index, biases in enumerate([[1.0, 2.0], [3.0, 4.0]]):
        agent.critics.get_layer(f"{index}_head").set_weights([np.zeros((5, 2)), np.array(biases)])
    agent._target.follow()
    # Against the targets 1 and 2: quantiles at 1/4 and 3/4, each less half of kappa per pair.
    wanted = (1 * 0.25 + 1 * 0.25 + (2 + 1) * 0.75 + (3 + 2) * 0.25) / 2 / 2
    assert by_hand.train(agent)["critic_loss"] == pytest.approx(wanted, abs=0.01)
    assert agent.quantiles(2).shape == (2,)
