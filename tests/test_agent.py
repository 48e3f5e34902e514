import copy
import pickle

import keras
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import flat_weights, table, train
from tests.agents.known_envs import Scripted, Step, random_steps


def make(kind=tfl.A2C, **settings):
    fixed = {"n_envs": 2, "rollout_length": 3, "hidden": (), "seed": 0, "run_eagerly": True}
    return kind(lambda: Scripted(random_steps(0)), **{**fixed, **settings})


def test_an_attribute_cannot_hide_a_setting():
    class Hiding(tfl.A2C):
        def __init__(self, env, **settings):
            self.gamma = 0.5
            super().__init__(env, **settings)

    with pytest.raises(tfl.errors.SettingError, match="would hide"):
        make(Hiding)


def test_fit_rounds_up_to_whole_rollouts_and_returns_its_own_share_of_the_history():
    agent, totals, histories = make(), [], []
    for steps in (0, 1, 6, 7):
        histories.append(agent.fit(steps, verbose=0))
        totals.append(agent.steps)
    assert totals == [0, 6, 12, 24]
    returns, running = [], 0.0
    for step in random_steps(0)[:12]:
        running += step.reward
        if step.terminated or step.truncated:
            returns, running = [*returns, running, running], 0.0
    assert_allclose(agent.history.episode_returns, returns, atol=1e-5)
    assert_allclose(np.concatenate([h.episode_returns for h in histories]), returns, atol=1e-5)


@pytest.mark.parametrize("steps", [None, -1, 2.5, "many", float("inf")])
def test_fit_refuses_what_is_no_number_of_steps(steps):
    with pytest.raises(tfl.errors.SettingError, match="steps"):
        make().fit(steps)


def test_act_is_greedy_unless_asked_to_explore():
    agent = make()
    by_hand.scramble(agent.network)
    probabilities = table(agent.action_probabilities)
    assert_array_equal(table(agent.act), probabilities.argmax(-1))
    assert {agent.act(0, explore=True) for _ in range(40)} == {0, 1, 2}


def test_a_view_that_an_agent_lacks_names_those_it_has():
    with pytest.raises(NotImplementedError, match=r"no q_values.*action_probabilities"):
        make().q_values(0)


def test_act_warns_an_agent_with_memory_of_policy():
    with pytest.warns(tfl.errors.TrainingWarning, match=r"policy\(\)"):
        make(recurrent="gru").act(0)


def test_a_setting_cannot_be_changed_silently_and_an_agent_cannot_be_pickled():
    agent = make(gamma=0.5)
    with pytest.raises(AttributeError, match=r"tfl\.load"):
        agent.gamma = 0.9
    assert agent.gamma == agent.settings["gamma"] == 0.5
    for clone in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="save"):
            clone(agent)


def test_an_optimizer_by_name_and_as_an_object_learn_the_same():
    optimizer = keras.optimizers.Adam(0.05)
    agents = [make(optimizer="adam", learning_rate=0.05)]
    # The second use of the object shows that agents do not share its state.
    agents += [make(optimizer=optimizer), make(optimizer=optimizer)]
    for agent in agents:
        agent.fit(12, verbose=0)
    for agent in agents[1:]:
        assert_array_equal(flat_weights(agent), flat_weights(agents[0]))


def test_scaled_rewards_learn_the_same_policy_and_values_in_their_own_units():
    agents = []
    for scale in (1, 1000):
        env = Scripted([step._replace(reward=scale * step.reward) for step in random_steps(0)])
        settings = {**by_hand.ACTOR_CRITIC, "rollout_length": 4, "normalize_rewards": True}
        agents.append(tfl.A2C(env, **settings))
        agents[-1].fit(8, verbose=0)
    small, large = agents
    assert_allclose(flat_weights(large), flat_weights(small), atol=1e-5)
    assert_allclose(table(large.value), 1000 * table(small.value), rtol=1e-4)
    assert_allclose(large.history.episode_returns, 1000 * small.history.episode_returns, rtol=1e-4)


def test_observations_are_standardised_by_training_alone():
    env = Scripted([Step(100.0, 0.0, 300.0), Step(300.0, 0.0, 100.0, True)])
    env.observation_space = spaces.Box(-np.inf, np.inf, ())
    settings = {"rollout_length": 4, "normalize_observations": True, "learning_rate": 0.0}
    agent = tfl.A2C(env, **{**by_hand.ACTOR_CRITIC, **settings})
    train(agent)
    agent.evaluate(episodes=1, max_steps=5)
    agent.act(5000.0)
    assert agent.value(400.0) == pytest.approx(float(agent.network(np.float32([[2]]))["value"][0]))
