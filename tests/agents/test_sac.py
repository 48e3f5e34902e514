import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import stats

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import GAMMA, RATE, gradient, train
from tests.agents.known_envs import Bandit, Scripted, Step

ALPHA, REWARD = 0.5, 0.7
# Evenly spaced quantiles turn an expectation over the policy's noise into a mean.
NOISE = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)


def squashed(parameters):
    """Actions over the policy's quantiles, and their log-densities by change of variables."""
    mean, std = parameters[0], np.exp(parameters[1])
    actions = np.tanh(mean + std * NOISE)
    return actions, stats.norm.logpdf(NOISE) - np.log(std * (1 - actions**2))


def policy_at(agent, state):
    return agent.network(np.eye(4)[[state]])["policy"].numpy()[0].astype(np.float64)


def critic_lines(agent, state):
    """Each twin is a straight line in the action: `[intercepts, slopes]`."""
    at_0, at_1 = agent.critics([np.eye(4)[[state, state]], np.array([[0.0], [1.0]])]).numpy()
    return np.array([at_0, at_1 - at_0], np.float64)


def soft_value(lines, parameters, alpha=ALPHA):
    actions, log_densities = squashed(parameters)
    return np.mean((lines[0] + lines[1] * actions[:, None]).min(-1) - alpha * log_densities)


def make(step, **settings):
    """The replay will hold one transition, so a large batch averages only the policy's noise."""
    env = Scripted([step], action_space=spaces.Box(-1.0, 1.0, (1,)))
    fixed = {"batch_size": 50_000, "initial_alpha": ALPHA, "tau": 0.25, "target_update_every": 1}
    agent = tfl.SAC(env, **{**by_hand.REPLAY, **fixed, **settings})
    targets = critic_lines(agent, step.following)
    by_hand.scramble(agent.network, spread=0.3)
    by_hand.scramble(agent.critics)
    return agent, env, targets


@pytest.mark.parametrize(
    ("terminated", "truncated"), [(False, False), (False, True), (True, False), (True, True)]
)
def test_both_critics_move_toward_the_soft_value_of_the_smaller_target(terminated, truncated):
    agent, env, targets = make(Step(0, REWARD, 1, terminated, truncated))
    wanted = REWARD + (not terminated) * GAMMA * soft_value(targets, policy_at(agent, 1))
    before = critic_lines(agent, 0)
    train(agent)
    features = np.array([1.0, env.actions[0][0]])
    # The state's weight, the bias and the action's weight each take a step.
    reach = RATE * (2 + features[1] ** 2)
    implied = features @ before + features @ (critic_lines(agent, 0) - before) / reach
    assert_allclose(implied, [wanted, wanted], atol=0.015)


def test_the_policy_climbs_the_soft_value_of_the_smaller_online_critic():
    agent, _, _ = make(Step(0, REWARD, 1))
    before = policy_at(agent, 0)
    metrics = train(agent)
    lines = critic_lines(agent, 0)
    slope = gradient(lambda parameters: soft_value(lines, parameters), before)
    assert_allclose((policy_at(agent, 0) - before) / (2 * RATE), slope, atol=0.015)
    assert metrics["entropy"] == pytest.approx(-squashed(before)[1].mean(), abs=0.015)


@pytest.mark.parametrize(("setting", "target"), [(None, -1.0), (2.0, 2.0)])
def test_the_temperature_moves_against_the_entropys_excess(setting, target):
    agent, _, _ = make(Step(0, REWARD, 0), target_entropy=setting, batch_size=64)
    first, second = train(agent), train(agent)
    assert first["alpha"] == pytest.approx(ALPHA)
    wanted = ALPHA * np.exp(-RATE * (first["entropy"] - target))
    assert second["alpha"] == pytest.approx(wanted, rel=1e-5)


def test_the_target_critics_move_by_tau():
    """With frozen critics, the loss shows where the targets stand after each update."""
    agent, env, targets = make(Step(0, REWARD, 0), learning_rate=0.0, initial_alpha=1e-9)
    agent.network.set_weights([np.zeros((4, 2)), np.array([0.5, -20.0])])
    online, action = critic_lines(agent, 0), np.array([1.0, np.tanh(0.5)])
    for _ in range(3):
        errors = action @ online - REWARD - GAMMA * (action @ targets).min()
        assert train(agent)["critic_loss"] == pytest.approx(0.5 * errors @ errors, rel=2e-3)
        targets = 0.25 * online + 0.75 * targets
    assert_allclose(env.actions, action[1], atol=1e-3)


def test_with_batch_norm_both_pairs_share_their_statistics_and_weights_keep_their_length():
    env = Scripted([Step(0, REWARD, 1)], action_space=spaces.Box(-1.0, 1.0, (1,)))
    own = {"hidden": (6,), "activation": "relu", "batch_size": 8, "initial_alpha": 1e-9}
    agent = tfl.SAC(env, **{**by_hand.REPLAY, **own}, batch_norm=True)
    agent.network.get_layer("policy_head").set_weights([np.zeros((6, 2)), np.array([0.5, -20.0])])
    dense = [layer for layer in agent.critics.layers if isinstance(layer, keras.layers.Dense)]
    pairs, twins = np.c_[np.eye(4)[:2], np.full(2, np.tanh(0.5))], []
    for hidden, head in zip(dense[:2], dense[2:], strict=True):
        sums = pairs @ hidden.kernel.numpy()
        standard = (sums - sums.mean(0)) / np.sqrt(sums.var(0) + 1e-3)
        twins.append(np.maximum(standard, 0) @ head.kernel.numpy()[:, 0])
    now, following = np.transpose(twins)
    errors = now - REWARD - GAMMA * following.min()
    assert train(agent)["critic_loss"] == pytest.approx(0.5 * errors @ errors, rel=1e-3)
    for layer in (*dense[:2], agent.network.layers[1]):
        assert_allclose(np.linalg.norm(layer.kernel, axis=0), 1, rtol=1e-4)


def test_actions_are_uniform_until_learning_starts():
    env = Bandit(spaces.Box(2.0, 6.0, ()), lambda action, noise: action)
    sizes = {"n_envs": 4000, "buffer_size": 20_000, "learning_starts": 4000, "batch_size": 4}
    agent = tfl.SAC(env, **{**by_hand.REPLAY, **sizes, "learning_rate": 0.0})
    agent.network.set_weights([np.zeros((1, 2)), np.array([0.5, -1.0])])
    early, late = (agent.fit(1, verbose=0).episode_returns for _ in range(2))
    assert stats.kstest(early, stats.uniform(2, 4).cdf).statistic < 0.03
    unsquashed = np.arctanh((late - 4) / 2)
    assert stats.kstest(unsquashed, stats.norm(0.5, np.exp(-1)).cdf).statistic < 0.03
    assert agent.act(0) == pytest.approx(4 + 2 * np.tanh(0.5))


def test_the_default_n_step_gives_way_to_a_tiny_buffer():
    agent = tfl.SAC("Pendulum-v1", buffer_size=4, learning_starts=2, batch_size=2, hidden=())
    assert np.isfinite(train(agent, 8)["critic_loss"])


class Suppliers(tfl.TensorFlowEnv):
    """Each supplier has a best amount. The one who would pay most is masked."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Dict(supplier=spaces.Discrete(3), amount=spaces.Box(0.0, 10.0, ()))

    def reset(self, n, random):
        return tf.zeros([n], tf.int32)

    def step(self, state, action, random):
        best, pay = tf.unstack(
            tf.gather([[2.0, 0.0], [7.0, 1.0], [5.0, 9.0]], action["supplier"]), axis=1
        )
        return state, pay - tf.square(action["amount"] - best) / 10, tf.ones(state.shape, tf.bool)

    def action_mask(self, state):
        return tf.constant([[True, True, False]] * state.shape[0])


@pytest.mark.parametrize(
    ("kind", "steps", "settings"),
    [
        (tfl.SAC, 2500, {"batch_size": 32, "learning_starts": 100}),
        (tfl.A2C, 20_000, {"epsilon": 0.5, "initial_std": 0.3}),  # a wide draw would be clipped
    ],
)
def test_each_choice_learns_its_own_amount(kind, steps, settings):
    agent = kind(Suppliers, seed=0, hidden=(32,), **settings)
    assert agent.fit(steps, verbose=0).episode_returns.max() <= 1
    for mask, supplier, amount in (([1, 1, 0], 1, 7), ([1, 0, 0], 0, 2)):
        action = agent.act(0, action_mask=mask)
        assert (action["supplier"], action["amount"]) == (supplier, pytest.approx(amount, abs=1))


@pytest.mark.long
@pytest.mark.parametrize("choices", [1, 3])  # few combinations are listed, and many are drawn
def test_discrete_choices_settle_at_their_share_of_the_entropy(choices):
    def pay(action, noise):
        return -tf.reduce_sum(tf.abs(action - 2), -1)

    env = Bandit(spaces.MultiDiscrete([4] * choices), pay)
    agent = tfl.SAC(env, seed=0, hidden=(32,), batch_size=32, target_choice_entropy=0.5)
    entropy = agent.fit(6000, verbose=0).metrics["choice_entropy"][-1]
    assert agent.act(0).tolist() == [2] * choices
    assert entropy == pytest.approx(0.5 * choices * np.log(4), rel=0.15)
