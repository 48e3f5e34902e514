import threading

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

import tfagents_lite as tfl
from tests.envs.probes import Sampler, Scribe, TensorWalk, Walk, assert_same
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning


class Scheduled(Walk):
    """Episodes last as long as each of `lengths` in turn, and pay 1 a step."""

    def __init__(self, *lengths):
        self.lengths, self.started = lengths, 0

    def reset(self, **options):
        self.length = self.lengths[self.started % len(self.lengths)]
        self.started += 1
        return super().reset(**options)

    def step(self, action):
        self.time += 1
        return self.observe(), 1, self.time == self.length, False, {}


class TensorScheduled(TensorWalk):
    """Half of all episodes last 1 step, and half 40."""

    max_episode_steps = None

    def reset(self, n, random):
        return tf.stack([tf.zeros([n]), tf.where(random.uniform([n]) < 0.5, 1.0, 40.0)], 1)

    def step(self, state, action, random):
        state = tf.add(state, [1.0, 0.0])
        return state, tf.ones_like(action), state[:, 0] == state[:, 1]


@pytest.fixture(scope="module")
def agent():
    return tfl.A2C(Walk, n_envs=2, seed=0, hidden=(4,), normalize_rewards=True)


@pytest.mark.parametrize("wrapper", [lambda env: env, VectorWrapper])
def test_short_episodes_get_no_head_start_in_a_vector_environment(agent, wrapper):
    env = wrapper(SyncVectorEnv([lambda: Scheduled(1), lambda: Scheduled(9)]))
    result = agent.evaluate(env, episodes=5)
    assert result.returns.tolist() == result.lengths.tolist() == [1, 9, 1, 9, 1]
    assert (result.mean, result.std) == pytest.approx((4.2, 8 * np.sqrt(0.24)))


def test_an_environment_that_goes_through_a_list_of_episodes_shows_them_all(agent):
    assert sorted(agent.evaluate(Scheduled(1, 2, 3, 9), episodes=4).lengths) == [1, 2, 3, 9]


def test_short_episodes_get_no_head_start_in_a_tensorflow_environment(agent):
    result = agent.evaluate(TensorScheduled, episodes=600, seed=0)
    assert len(result.returns) == 600
    assert set(result.lengths) == {1, 40}
    assert np.mean(result.lengths == 1) == pytest.approx(0.5, abs=0.08)
    assert not np.array_equal(result.lengths[:256], result.lengths[256:512])
    with pytest.warns(TrainingWarning, match="max_steps=35"):
        cut = agent.evaluate(TensorScheduled, episodes=600, seed=0, max_steps=35)
    assert_same(cut.returns, np.minimum(result.returns, 35))


def test_an_endless_episode_stops_at_a_stated_cap(agent, monkeypatch):
    monkeypatch.setattr("tfagents_lite.policies.episodes.DEFAULT_MAX_STEPS", 50)
    with pytest.warns(TrainingWarning, match="1 of 2 episodes had not ended after max_steps=50"):
        assert sorted(agent.evaluate(Scheduled(-1, 3), episodes=2).lengths) == [3, 50]
    slow = gymnasium.make(gymnasium.envs.registration.EnvSpec("Slow-v0", lambda: Scheduled(-1)), 70)
    assert agent.evaluate(slow, episodes=1).lengths.tolist() == [70]


def test_a_seed_fixes_episodes_and_exploration(agent):
    def returns(**options):
        return agent.evaluate(episodes=20, **options).returns.tolist()

    assert returns(seed=1, explore=True) == returns(seed=1, explore=True)
    assert returns(seed=1, explore=True) != returns(seed=1) != returns(seed=2)
    assert len(set(returns(seed=1))) <= 3 < len(set(returns(seed=1, explore=True)))


def test_returns_are_those_of_playing_by_hand(agent):
    def play(position):
        env, total, ended = Walk(), 0, False
        env.time, env.position = 0, position
        while not ended:
            _, reward, terminated, truncated, _ = env.step(agent.act(env.observe()))
            total, ended = total + reward, terminated or truncated
        return total

    assert set(agent.evaluate(episodes=30, seed=0).returns) == set(map(play, range(3)))


@pytest.mark.parametrize(
    "make", [Walk, lambda: SyncVectorEnv([Walk] * 2), lambda: VectorWrapper(SyncVectorEnv([Walk]))]
)
def test_evaluating_on_the_training_instance_leaves_its_episodes_alone(make):
    def train(evaluates):
        env = make()
        agent = Scribe(env, n_envs=getattr(env, "num_envs", 1))
        agent.collect()
        wrapped = TimeLimit(env, 1) if isinstance(env, Walk) else VectorWrapper(env)
        for target in (None, env, wrapped) * evaluates:
            agent.evaluate(target, episodes=3, explore=True)
        return agent.collect()

    assert_same(train(True), train(False))


@pytest.mark.parametrize(("name", "env"), [("PPO", Walk), ("DQN", TensorWalk)])
def test_evaluate_changes_no_variable(name, env):
    settings = {"normalize_observations": True, "normalize_rewards": True}
    agent = getattr(tfl, name)(env, seed=0, hidden=(4,), **settings)
    before = [entry.variable.numpy() for entry in agent._runtime.state]
    agent.evaluate(episodes=2, explore=True)
    assert_same([entry.variable.numpy() for entry in agent._runtime.state], before)
    assert agent.steps == len(agent.history.episode_returns) == 0


class Counting(Scribe):
    """Acts by a count that it carries as recurrent state, and sums the rewards in a weight."""

    state_size = 1
    run_eagerly: bool = False

    def choose(self, observations, state, noise):
        count = state + noise.uniform(1) + self.network(0 * state)
        return tf.floor(count) % 2, count

    def learn(self, rollout):
        self.network.layers[0].bias.assign_add([rollout.mean(rollout.rewards)])
        return {}


def test_evaluation_shares_the_actor_with_training_but_not_its_recurrent_state():
    def train(evaluates):
        agent = Counting(Walk, n_envs=1)
        for _ in range(8):
            agent.fit(1, verbose=0)
            if evaluates:
                agent.evaluate(episodes=1, explore=True)
        return agent.network.get_weights(), agent.history.episode_returns

    assert_same(train(True), train(False))


@pytest.mark.parametrize("given", [False, True])
def test_an_instance_that_cannot_be_copied_is_borrowed(given):
    env = Walk()
    env.lock = threading.Lock()
    agent = Scribe(env, n_envs=1)
    agent.collect()
    assert len(agent.evaluate(env if given else None, episodes=2).returns) == 2
    steps = agent.collect()
    assert_same(steps["next_observations"][..., 0], steps["observations"][..., 0] + 1)
    assert steps["first"][32].all()


def test_a_fault_is_named_with_its_step_in_the_episode(agent):
    class Spoilt(Scheduled):
        def observe(self):
            return [np.nan if self.time == 3 else 0, 0]

    with pytest.raises(EnvError, match=r"Spoilt \(environment 0\), step 3: observation .* NaN"):
        agent.evaluate(Spoilt(9))


def test_another_environment_must_fit_and_arguments_are_checked(agent):
    with pytest.raises(EnvError, match=r"does not fit.*Discrete\(2\).*Discrete\(3\)"):
        agent.evaluate(Sampler(Walk.observation_space, spaces.Discrete(3)))
    for name in ("episodes", "max_steps", "seed"):
        with pytest.raises(SettingError, match=name):
            agent.evaluate(**{name: -1})
