"""Planners on agents, and on TensorFlow environments."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.policies.planning.tasks import TOSSES, Lock, Once, first
from tfagents_lite.errors import SettingError
from tfagents_lite.policies.planning.simulators import Listed


class Coins(tfl.TensorFlowEnv):
    """Its state holds the next toss."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    max_episode_steps = TOSSES

    def reset(self, n, random):
        return random.integers([n], 2)

    def observe(self, state):
        return 0 * state

    def step(self, state, call, random):
        return self.reset(call.shape[0], random), tf.cast(call == state, tf.float32), state < 0


class RedrawnCoins(Coins):
    def resample(self, state, random):
        return self.reset(state.shape[0], random)


class LateCoins(Coins):
    def step(self, state, call, random):
        return super().step(self.reset(call.shape[0], random), call, random)


def test_a_tensorflow_environments_future_is_not_seen():
    def share_right(env, **options):
        planner = tfl.Planner(first, 40, horizon=1, **options)
        return tfl.evaluate(planner, env, episodes=5).mean / TOSSES

    with pytest.raises(SettingError, match=r"resample\(self, state, random\)"):
        share_right(Coins())
    assert share_right(Coins(), fully_observed=True) == 1  # what a false word would gain
    assert share_right(RedrawnCoins()) < 0.8
    assert share_right(LateCoins(), fully_observed=True) < 0.8


class Savings(tfl.TensorFlowEnv):
    """Each of up to two units costs 1 now and pays `rate` at the next step, under heavy noise."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(4)
    max_episode_steps, rate = 3, 1.05

    def reset(self, n, random):
        return tf.zeros([n, 1])

    def resample(self, state, random):
        return state

    def action_mask(self, state):
        return tf.tile([[True, True, True, False]], [state.shape[0], 1])

    def step(self, state, action, random):
        units = tf.cast(action, tf.float32)
        reward = self.rate * state[:, 0] - units + 3 * random.normal([units.shape[0], 2])[:, 1]
        return units[:, None], reward, units < 0


def test_tensorflow_rollouts_share_futures_and_keep_to_masks_and_the_time_limit():
    env = Savings()
    planner = tfl.Planner(first, 60, seed=0)
    assert tfl.collect(planner, env, 3).to_arrays()["actions"].tolist() == [2, 2, 0]
    view = env.as_gymnasium()
    observation, _ = view.reset(seed=0)
    assert planner.act(view, observation) == 2 and not view.state.numpy().any()
    env.rate = 0.95
    assert planner.act(view, observation) == 0


def test_a_rule_is_asked_once_for_each_state_unless_it_draws():
    def calls(draws):
        asked, generator = [], np.random.default_rng(0)
        planner._method.policy = lambda x: asked.append(1) or int(draws and generator.integers(2))
        planner.reset()
        planner.act(view, view.reset(seed=0)[0])
        return len(asked)

    view, planner = Savings().as_gymnasium(), tfl.Planner(first, 1000)
    assert calls(draws=False) < 400 and calls(draws=True) > 1900


@pytest.fixture(scope="module")
def agent():
    with tfl.PPO(Lock, seed=0, recurrent="gru", hidden=(8,), n_envs=1) as made:
        yield made


def views(policy, observations, state=0.0):
    states = np.full((len(observations), policy._program.state_size), state, np.float32)
    seen = Listed([(observation, None) for observation in observations])
    return policy._viewer(*seen.encoded(policy._codec), states)


def test_a_policys_values_are_the_agents_and_stay_frozen(agent):
    policy, before = agent.policy(), agent.network.get_weights()
    values, chances = agent.value_batch([0, 1, 2]), agent.action_probabilities_batch([0, 1, 2])
    agent.network.set_weights([weight + 0.1 for weight in before])
    try:
        assert not np.allclose(agent.value_batch([0, 1, 2]), values)
        np.testing.assert_array_equal(views(policy, [0, 1, 2])["value"], values)
        np.testing.assert_array_equal(views(policy, [0, 1, 2])["action_probabilities"], chances)
        moved = agent.policy()
        assert not np.allclose(views(moved, [0, 1], 0.5)["value"], views(moved, [0, 1])["value"])
    finally:
        agent.network.set_weights(before)


@pytest.mark.long
def test_an_agent_with_memory_is_improved(agent):
    class Counted(Lock):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, float(action == self.digit), *rest

    assert tfl.evaluate(tfl.Planner(agent, 16), Counted, episodes=3).mean == Lock.STEPS
    assert tfl.evaluate(agent, Counted, episodes=3, seed=0).mean < Lock.STEPS


@pytest.mark.long
def test_a_cut_rollout_is_closed_with_the_agents_value(agent):
    class Doors(Once):
        observation_space = Lock.observation_space

        def step(self, action):
            return action, 0.0, False, False, {}

    before, generator = agent.network.get_weights(), np.random.default_rng(0)
    for _ in range(4):
        agent.network.set_weights([generator.normal(size=weight.shape) for weight in before])
        policy = agent.policy()
        policy(3)
        best = views(policy, [0, 1, 2], policy._state)["value"].argmax()
        assert tfl.Planner(agent, 8, horizon=1).act(Doors(Lock.action_space, None), 3) == best
    agent.network.set_weights(before)


def test_an_agent_with_limits_is_refused():
    class Costly(Lock):
        def step(self, action):
            return *super().step(action)[:4], {"cost": 1.0}

    with (
        tfl.PPO(Costly, limits={"cost": 1.0}) as limited,
        pytest.raises(SettingError, match="limits"),
    ):
        tfl.Planner(limited)


@pytest.mark.long
def test_tree_search_with_an_agent_finds_nims_winning_moves():
    games = pytest.importorskip("tests.policies.planning.test_games")
    with tfl.PPO(games.Nim, seed=0, hidden=(8,), n_envs=1) as untrained:
        for stones in (3, 6, 7, 9):
            assert games.opening(games.Nim(stones), untrained, 300) == games.perfect(stones)


@pytest.mark.long
def test_an_agent_and_its_export_plan_on_a_tensorflow_environment(tmp_path):
    env, generator, answers = Savings(), np.random.default_rng(0), set()
    env.max_episode_steps, units = 2, np.arange(3)

    def opening(policy):
        return tfl.collect(tfl.Planner(policy, 60), env, 1).to_arrays()["actions"][0]

    with tfl.PPO(env, seed=0, hidden=(8,), n_envs=1) as agent:
        while len(answers) < 2:
            agent.network.set_weights(
                [generator.normal(size=x.shape) for x in agent.network.weights]
            )
            then = agent.act_batch(np.float32(units[:, None]), action_masks=[[1, 1, 1, 0]] * 3)
            answers.add(best := ((env.rate - 1) * units - then).argmax())
            assert opening(agent) == best
        agent.export(tmp_path / "policy.tflite")
    assert opening(tmp_path / "policy.tflite") == best


class Slide(tfl.TensorFlowEnv):
    """No chance, and nested observations. It pays for being near 1."""

    observation_space = spaces.Dict(at=spaces.Box(-9, 9, (1,)), time=spaces.Discrete(9))
    action_space, max_episode_steps = spaces.Box(-1, 1, (1,)), 4

    def reset(self, n, random):
        return {"at": random.uniform([n, 1], -0.5, 0), "time": tf.zeros([n], tf.int32)}

    def step(self, state, push, random):
        at = state["at"] + push
        return {"at": at, "time": state["time"] + 1}, -tf.abs(at[:, 0] - 1), state["time"] < 0


def test_sequences_on_a_tensorflow_environment_beat_the_policy_in_every_episode():
    def timid(observation):
        return 0.1 * (1 - observation["at"])

    planner = tfl.Planner(timid, 60, fully_observed=True)
    planned, plain = (tfl.evaluate(x, Slide(), episodes=3).returns for x in (planner, timid))
    assert (planned > -1).all() and (plain < -3).all()
