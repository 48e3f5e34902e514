"""What DQN, NStepQ and GaussianQ share: exploration, the target network and the action table."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import GAMMA, RATE, softmax, train
from tests.agents.known_envs import Bandit, Scripted, Step, naming_bandit, together

SETTINGS = {tfl.DQN: by_hand.DQN, tfl.NStepQ: {**by_hand.NSTEP, "rollout_length": 1}}
Q = np.array([0.5, 2.0, 1.0, -1.0])


@pytest.mark.parametrize(
    ("kind", "epsilon", "temperature", "legal"),
    [
        (tfl.DQN, 0.3, 0.0, None),
        (tfl.DQN, 0.2, 0.7, [1, 0, 1, 1]),
        (tfl.NStepQ, 0.3, 0.0, [1, 0, 1, 1]),
        (tfl.NStepQ, 0.0, 2.0, None),
    ],
)
def test_exploration_mixes_a_softmax_with_uniform_legal_actions(kind, epsilon, temperature, legal):
    settings = {"epsilon": epsilon, "temperature": temperature, "learning_rate": 0.0}
    settings |= {"buffer_size": 100_000} if kind is tfl.DQN else {}
    agent = kind(naming_bandit(4, legal), n_envs=20_000, **{**SETTINGS[kind], **settings})
    agent.network.set_weights([Q[None], np.zeros(4)])
    allowed = np.array(legal or [1] * 4)
    values = np.where(allowed, Q, -np.inf)
    wanted = (1 - epsilon) * softmax(values / (temperature or 1e-9)) + epsilon * allowed / sum(
        allowed
    )
    counts = np.bincount(agent.fit(1, verbose=0).episode_returns.astype(int), minlength=4)
    assert_allclose(counts / 20_000, wanted, atol=0.012)
    assert not counts[allowed == 0].any()
    assert_allclose(agent.action_probabilities(0, action_mask=legal), wanted, atol=1e-6)
    assert agent.value(0, action_mask=legal) == values.max()
    assert agent.evaluate(episodes=5).returns.tolist() == [values.argmax()] * 5


def test_epsilon_follows_its_schedule_in_steps_over_all_environments():
    settings = {"epsilon": tfl.schedules.Linear(1.0, 0.0, 20_000), "learning_rate": 0.0}
    agent = tfl.NStepQ(naming_bandit(2), n_envs=10_000, **{**SETTINGS[tfl.NStepQ], **settings})
    agent.network.set_weights([np.array([[1.0, 0.0]]), np.zeros(2)])
    shares = [agent.fit(1, verbose=0).episode_returns.mean() for _ in range(3)]
    assert_allclose(shares, [0.5, 0.25, 0.0], atol=0.016)


@pytest.mark.parametrize(
    ("kind", "every", "tau", "settings"),
    [
        (tfl.DQN, 1, 0.25, {}),
        (tfl.DQN, 2, 1.0, {}),
        (tfl.DQN, 4, None, {"updates_per_train": 3}),
        (tfl.DQN, None, None, {}),
        (tfl.NStepQ, 2, 0.25, {}),
        (tfl.NStepQ, 2, None, {"accumulate": 2}),
        (tfl.NStepQ, 1, 0.25, {"accumulate": 2}),
    ],
)
def test_the_target_moves_by_tau_every_so_many_updates(kind, every, tau, settings):
    """One state and one action make Q a number. Three environments must not shorten the period."""
    envs = [Scripted([Step(0, 1.0, 0)], action_space=spaces.Discrete(1)) for _ in range(3)]
    agent = kind(
        together(envs), **{**SETTINGS[kind], **settings, "target_update_every": every, "tau": tau}
    )
    summed = settings.get("accumulate", 1)
    online = target = agent.value(0)
    updates = 6 * settings.get("updates_per_train", 1) // summed
    for update in range(1, updates + 1):
        online += summed * 4 * RATE * (1.0 + GAMMA * (target if every else online) - online)
        if every and update % every == 0:
            target += (tau or 1.0) * (online - target)
    train(agent, 5 * 3)
    metrics = train(agent)
    assert agent.value(0) == pytest.approx(online, rel=1e-5)
    assert metrics.get("target_updates") == (every and updates // every)


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize(
    ("space", "options"),
    [
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), ([1, 2], [-1, 0, 1])),
        (spaces.Box(np.float32([0, -4]), np.float32([1, 2])), ([0, 0.5, 1], [-4, -1, 2])),
    ],
    ids=["multi_discrete", "grid"],
)
def test_every_combination_of_an_action_gets_its_own_value(kind, space, options):
    def pay(first, second):
        return 10 * first - (second + 1) ** 2

    combinations = list(itertools.product(*options))
    settings = {"n_envs": 4000, "learning_rate": len(combinations) / 4}
    settings |= {"grid_points": 3} if isinstance(space, spaces.Box) else {}
    settings |= {"buffer_size": 20_000, "batch_size": 4000} if kind is tfl.DQN else {}
    env = Bandit(space, lambda action, noise: pay(action[:, 0], action[:, 1]))
    agent = kind(env, **{**SETTINGS[kind], **settings})
    train(agent, 4 * 4000)
    assert_allclose(agent.q_values(0), [pay(*action) for action in combinations], atol=0.01)
    assert agent.act(0).tolist() == [options[0][-1], -1]
    assert space.contains(agent.act(0))


def test_mean_and_max_q_keep_their_sign():
    env = Scripted([Step(0, 0.0, 1), Step(1, 0.0, 0)], action_space=spaces.Discrete(1))
    agent = tfl.NStepQ(env, **{**SETTINGS[tfl.NStepQ], "rollout_length": 2})
    agent.network.set_weights([np.array([[-1.0], [-5.0], [0.0], [0.0]]), np.zeros(1)])
    metrics = train(agent)
    assert (metrics["mean_q"], metrics["max_q"]) == (-3, -1)
