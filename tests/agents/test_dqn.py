import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import GAMMA, RATE, descend, table, train
from tests.agents.known_envs import Scripted, Step, random_steps

ONE_ACTION = spaces.Discrete(1)
# In state 1 the target network prefers action 0, then 1; the online one action 2, then 0.
TARGET = np.array([[0.1, 0.2, 0.3], [3.0, 2.0, 1.0], [9.0, 9.0, 9.0], [7.0, 7.0, 7.0]])
ONLINE = np.array([[0.5, -0.5, 0.2], [5.0, 4.0, 6.0], [8.0, 8.0, 8.0], [6.0, 6.0, 6.0]])


def make(env, **settings):
    return tfl.DQN(env, **{**by_hand.DQN, **settings})


def implied_target(step, legal=None, **settings):
    """The target that the agent sets for action 1 in `step`, given ONLINE and TARGET."""
    env = Scripted([step], [[0, 1, 0], legal or [1, 1, 1]])
    # A first update, at rate 0, copies TARGET into the target network.
    settings |= {"learning_rate": tfl.schedules.Linear(0.0, RATE, 1), "batch_size": 32}
    agent = make(env, target_update_every=1, tau=1.0, **settings)
    agent.network.set_weights([TARGET, np.zeros(3)])
    train(agent)
    agent.network.set_weights([ONLINE, np.zeros(3)])
    loss = train(agent)["loss"]
    moved = table(agent.q_values) - ONLINE
    assert_allclose(moved[:, [0, 2]], 0, atol=1e-6)
    # The loss is share·error² and the step 4·RATE·share·error, where share is the part of the
    # batch that holds transitions.
    return ONLINE[0, 1] + loss / (moved[0, 1] / (4 * RATE))


@pytest.mark.parametrize(
    ("double_q", "legal", "next_value"),
    [(False, None, 3.0), (True, None, 1.0), (False, [0, 1, 1], 2.0), (True, [1, 1, 0], 3.0)],
)
def test_the_target_network_values_the_best_legal_action(double_q, legal, next_value):
    target = implied_target(Step(0, 0.7, 1, truncated=True), legal, double_q=double_q)
    assert target == pytest.approx(0.7 + GAMMA * next_value, rel=1e-4)


@pytest.mark.parametrize(("legal", "truncated"), [(None, True), ([0, 0, 0], False)])
def test_a_termination_never_bootstraps(legal, truncated):
    target = implied_target(Step(0, 0.7, 1, True, truncated), legal)
    assert target == pytest.approx(0.7, rel=1e-4)


@pytest.mark.parametrize(("reward", "learnt"), [(5.0, 2.0), (-5.0, -2.0), (1.5, 1.5)])
def test_clipping_changes_the_learnt_reward_but_not_the_recorded_one(reward, learnt):
    agent = make(Scripted([Step(0, reward, 1, True)], action_space=ONE_ACTION), reward_clip=2.0)
    before = agent.value(0)
    assert agent.fit(1, verbose=0).episode_returns.tolist() == [reward]
    assert agent.value(0) == pytest.approx(before + 4 * RATE * (learnt - before), abs=1e-5)


@pytest.mark.parametrize(("reward", "slope"), [(0.4, 0.4), (5.0, 1.0), (-5.0, -1.0)])
def test_the_huber_loss_limits_the_pull_of_a_large_error(reward, slope):
    agent = make(Scripted([Step(0, reward, 1, True)], action_space=ONE_ACTION), loss="huber")
    by_hand.scramble(agent.network, spread=0)
    train(agent)
    assert agent.value(0) == pytest.approx(2 * RATE * slope, abs=1e-6)


def test_dueling_shares_an_error_between_the_value_and_centred_advantages():
    env = Scripted([Step(0, 2.0, 1, True)])
    agent = make(env, dueling=True)
    by_hand.scramble(agent.network)
    before = table(agent.q_values)
    train(agent)
    slope = np.zeros((4, 3))
    slope[0] = 2 * (before[0, env.actions[0]] - 2.0) * (1 + np.eye(3)[env.actions[0]] - 1 / 3)
    assert_allclose(table(agent.q_values), descend(before, slope), atol=1e-5)


@pytest.mark.parametrize("n_step", [2, 5])
def test_n_step_targets_stop_at_the_newest_transition(n_step):
    steps = [Step(0, 1.0, 1), Step(1, -2.0, 2), Step(2, 4.0, 3)]
    settings = {
        "train_every": 3,
        "updates_per_train": 25,
        "learning_rate": 0.55,
        "batch_size": 3000,
    }
    agent = make(Scripted(steps, action_space=ONE_ACTION), n_step=n_step, **settings)
    frozen = table(agent.value)
    train(agent)
    wanted = by_hand.forward_returns(steps, frozen[1:], n_step)
    assert_allclose(table(agent.value)[:3], wanted, atol=1e-3)


@pytest.mark.parametrize(("beta", "wanted"), [(1.0, 1.0), (0.0, 4 / (1 + 3**0.5))])
def test_weights_undo_the_bias_of_prioritised_sampling(beta, wanted):
    """Drawing rewards 0, 0, 0, 4 by their errors balances at 3q² = (4 - q)², not at the mean."""
    env = Scripted([Step(0, r, 1, True) for r in (0.0, 0.0, 0.0, 4.0)], action_space=ONE_ACTION)
    settings = {"train_every": 4, "updates_per_train": 16, "batch_size": 8000}
    agent = make(env, prioritized=True, priority_alpha=1.0, priority_beta=beta, **settings)
    train(agent)
    assert agent.value(0) == pytest.approx(wanted, abs=0.05)


def test_batch_normalised_targets_have_mean_0_and_spread_1():
    env = Scripted([Step(0, 100.0, 2, True), Step(1, 300.0, 2, True)], action_space=ONE_ACTION)
    settings = {"train_every": 2, "updates_per_train": 10, "learning_rate": 0.5, "batch_size": 8000}
    agent = make(env, target_norm="batch", **settings)
    train(agent)
    assert_allclose(table(agent.value)[:2], [-1, 1], atol=0.05)


@pytest.mark.parametrize("dueling", [False, True])
def test_popart_learns_the_same_at_any_scale_of_rewards(dueling):
    learnt = []
    for scale in (1.0, 1000.0, 0.001):
        steps = [step._replace(reward=scale * (step.reward + 1)) for step in random_steps(0)]
        settings = {"train_every": 8, "updates_per_train": 4, "batch_size": 16}
        settings |= {"target_update_every": 1, "tau": 0.25, "dueling": dueling}
        agent = make(Scripted(steps), target_norm="running", **settings)
        train(agent)
        learnt.append(table(agent.q_values) / scale)
    assert np.abs(learnt[0]).max() > 0.2
    assert_allclose(learnt[1:], [learnt[0]] * 2, atol=1e-4)


@pytest.mark.parametrize("dueling", [False, True])
def test_popart_keeps_online_and_target_predictions_as_its_moments_move(dueling):
    settings = {"dueling": dueling, "target_norm": "running", "target_update_every": 1, "tau": 1.0}
    agent, states = make(Scripted([Step(0, 100.0, 0)]), **settings), (tf.range(4.0)[:, None],)
    agent._scale.adapt(tf.constant([1.0, 3.0]), tf.ones(2))
    by_hand.scramble(agent.network)
    agent._target.follow()
    before, weights = table(agent.q_values), by_hand.flat_weights(agent)
    agent._scale.adapt(tf.constant([100.0, 300.0]), tf.ones(2))
    assert not np.allclose(by_hand.flat_weights(agent), weights, atol=0.1)
    assert_allclose(table(agent.q_values), before, atol=1e-3)
    outputs = [agent.forward(model, states)["q"] for model in (agent.network, agent._target)]
    assert_allclose(*outputs, atol=1e-6)


def test_updates_begin_at_learning_starts_and_keep_their_rhythm():
    settings = {"learning_starts": 7, "train_every": 3, "updates_per_train": 2}
    agent = make(Scripted(random_steps(0)), **settings)
    before = by_hand.flat_weights(agent)
    with pytest.warns(tfl.errors.TrainingWarning, match="before learning starts"):
        assert train(agent, 6)["updates"] == 0
    assert (by_hand.flat_weights(agent) == before).all()
    assert train(agent, 6)["updates"] == agent.optimizer.iterations.numpy() == 4
