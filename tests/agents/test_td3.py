import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import GAMMA, RATE, train
from tests.agents.known_envs import Scripted, Step

REWARD = 0.7


def lines(agent, state):
    """Each critic is a straight line in the action: `[intercepts, slopes]`."""
    at_0, at_1 = agent.critics([np.eye(4)[[state, state]], np.array([[0.0], [1.0]])]).numpy()
    return np.array([at_0, at_1 - at_0], np.float64)


def action(agent, state):
    return float(np.tanh(agent.network(np.eye(4)[[state]])["action"][0, 0]))


def make(**settings):
    env = Scripted([Step(0, REWARD, 1, truncated=True)], action_space=spaces.Box(-10.0, 10.0, (1,)))
    return tfl.TD3(env, **by_hand.REPLAY | {"batch_size": 20_000, **settings}), env


@pytest.mark.parametrize("n_critics", [1, 2])
def test_critics_move_to_the_lowest_target_at_a_noisy_target_action(n_critics):
    agent, env = make(n_critics=n_critics, target_noise=1.0, target_noise_clip=0.5)
    (intercepts, slopes), centre = lines(agent, 1), action(agent, 1)
    noise = np.clip(np.random.default_rng(0).normal(size=(10**5, 1)), -0.5, 0.5)
    wanted = REWARD + GAMMA * (intercepts + slopes * np.clip(centre + noise, -1, 1)).min(-1).mean()
    by_hand.scramble(agent.network)
    by_hand.scramble(agent.critics)
    before = lines(agent, 0)
    train(agent)
    features = np.array([1.0, env.actions[0][0] / 10])
    errors = features @ before - wanted
    moved = features @ (lines(agent, 0) - before)
    assert_allclose(moved, -2 * RATE * (2 + features[1] ** 2) * errors, atol=3e-3)


def test_the_policy_climbs_the_first_critic_at_every_second_update():
    agent, _ = make(batch_size=2)
    start = action(agent, 0)
    train(agent)
    assert action(agent, 0) == start
    train(agent)
    # The state's weight and the bias each take a step.
    raw = np.arctanh(start) + 2 * RATE * lines(agent, 0)[1, 0] * (1 - start**2)
    assert action(agent, 0) == pytest.approx(np.tanh(raw), abs=1e-5)


def test_correlated_noise_has_unit_variance_from_its_first_step():
    settings = {"seed": 0, "hidden": (), "buffer_size": 64, "noise_correlation": 0.8}
    agent = tfl.TD3(tfl.External(spaces.Discrete(1), spaces.Box(-1.0, 1.0, (2,))), **settings)
    part = agent._noise
    state, draws = tf.zeros([20_000, agent.state_size]), []
    for _ in range(3):
        normal, state = part.draw(state, tfl.ops.Noise(agent.random().uniform([20_000, 4])))
        draws.append(normal.numpy().ravel())
    assert_allclose(np.cov(draws), 0.8 ** np.abs(np.subtract.outer(*[np.arange(3)] * 2)), atol=0.03)
    uniform = part.warm_up(normal, normal, 1)
    assert_allclose(np.quantile(uniform, [0.1, 0.5, 0.75]), [-0.8, 0.0, 0.5], atol=0.02)
