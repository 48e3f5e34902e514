import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import stats

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import table, train
from tests.agents.known_envs import Bandit, Scripted, naming_bandit, random_steps


def test_the_loss_is_the_gaussian_likelihood_of_targets_made_from_the_means():
    env = Scripted(random_steps(0))
    settings = {**by_hand.NSTEP, "rollout_length": 9, "n_step": 2, "target_update_every": None}
    agent = tfl.GaussianQ(env, **settings)
    by_hand.scramble(agent.network)
    means, stds = table(agent.q_values), table(agent.q_stds)
    loss = train(agent)["loss"]
    states, actions, targets = by_hand.experience([env], means.max(-1), slice(9), n_step=2)
    likelihood = stats.norm.logpdf(targets, means[states, actions], stds[states, actions]).mean()
    assert loss == pytest.approx(-2 * likelihood - np.log(2 * np.pi), rel=1e-4)


@pytest.mark.parametrize(("temperature", "epsilon"), [(1.0, 0.0), (3.0, 0.3), (0.0, 0.3)])
def test_an_arm_is_chosen_as_often_as_its_draw_is_the_larger(temperature, epsilon):
    settings = {"temperature": temperature, "epsilon": epsilon, "learning_rate": 0.0}
    settings = {**by_hand.NSTEP, **settings, "n_envs": 20_000, "rollout_length": 1}
    agent = tfl.GaussianQ(naming_bandit(2), **settings)
    for head, values in (("q_head", [0.0, 1.0]), ("log_variance_head", [1.0, -1.0])):
        agent.network.get_layer(head).set_weights([np.zeros((1, 2)), np.array(values)])
    spread = max(temperature, 1e-9) * np.linalg.norm(agent.q_stds(0))
    wanted = (1 - epsilon) * stats.norm.cdf(1 / spread) + epsilon / 2
    assert agent.fit(1, verbose=0).episode_returns.mean() == pytest.approx(wanted, abs=0.012)
    assert agent.act(0) == 1


@pytest.mark.parametrize("raw", [-1e4, 1e4])
def test_the_variance_is_bounded(raw):
    agent = tfl.GaussianQ(Scripted(random_steps(0)), **{**by_hand.NSTEP, "rollout_length": 4})
    agent.network.get_layer("log_variance_head").set_weights([np.zeros((4, 3)), np.full(3, raw)])
    assert 1e-4 < agent.q_stds(0)[0] < 1e4
    assert np.isfinite(train(agent)["loss"])


@pytest.mark.filterwarnings("ignore::tfagents_lite.errors.TrainingWarning")
@pytest.mark.long
def test_it_recovers_a_noisy_bandits_means_and_spreads_in_reward_units():
    env = Bandit(spaces.Discrete(3), lambda arm, noise: 10 * (arm - 1) + (12 - 5 * arm) * noise)
    settings = {"optimizer": "adam", "learning_rate": tfl.schedules.Linear(0.02, 0.0, 300_000)}
    settings |= {"n_envs": 100, "rollout_length": 1, "epsilon": 0.5, "run_eagerly": False}
    agent = tfl.GaussianQ(env, **{**by_hand.NSTEP, **settings, "normalize_rewards": True})
    agent.fit(300_000, verbose=0)
    assert_allclose(agent.q_values(0), [-10, 0, 10], atol=0.4)
    assert_allclose(agent.q_stds(0), [12, 7, 2], rtol=0.04)
