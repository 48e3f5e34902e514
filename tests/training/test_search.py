"""The bonus for novelty: when it is on, what it is, and that it leaves a trap."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.training.clockwork import Tally
from tfagents_lite.parts.exploration import Novelty
from tfagents_lite.spaces.observations import Codec


class Lock(gymnasium.Env):
    """Each right turn costs a little and a wrong one nothing; 14 right turns in a row pay 1."""

    size = 14
    observation_space, action_space = spaces.Discrete(size + 1), spaces.Discrete(2)
    code = np.random.default_rng(0).integers(2, size=size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turns = self.time = 0
        return 0, {}

    def step(self, turn):
        is_right = turn == self.code[self.turns]
        self.turns, self.time = (self.turns + 1) * is_right, self.time + 1
        reward = float(self.turns == self.size) - 0.001 * is_right
        return self.turns, reward, self.time == self.size, False, {}


class Pays(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(100), spaces.Discrete(2)

    def __init__(self, reward, ends=False):
        self.reward, self.ends = reward, ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        is_last, reward = self.time == 20, self.reward(self.time, self.np_random.random())
        return self.time, reward, is_last and self.ends, is_last and not self.ends, {}


def weights(agent):
    return np.concatenate([np.ravel(weight) for weight in agent.network.weights])


@pytest.mark.filterwarnings("ignore:Every reward")
@pytest.mark.parametrize(
    ("reward", "ends", "searches"),
    [
        (lambda time, luck: 0.0, False, True),
        (lambda time, luck: -1.0, False, True),
        (lambda time, luck: -(luck**2), False, True),
        (lambda time, luck: 1.0, False, False),
        (lambda time, luck: -1.0, True, False),
        (lambda time, luck: 1.0 - time, False, False),
        (lambda time, luck: -1.0 - luck, False, False),
        (lambda time, luck: -float(luck < 0.05), False, False),
        (lambda time, luck: -luck * (time == 20), True, False),
    ],
    ids=["nothing", "time", "effort", "prizes", "goals", "state", "no rest", "mishaps", "a bill"],
)
def test_it_is_on_only_where_rewards_are_no_guide(reward, ends, searches):
    agent = Tally(lambda: Pays(reward, ends), seed=0, rollout_length=32)
    assert ("curiosity" in agent.fit(1100, verbose=0).logged) == searches


@pytest.mark.filterwarnings("ignore:Every reward")
def test_it_ends_with_gains_and_returns_when_they_stop():
    prize = [0.0]
    agent = Tally(lambda: Pays(lambda *_: prize[0]), seed=0, rollout_length=32)

    def searches_in_the_end(steps):
        agent.fit(steps, verbose=0)
        return len(agent.fit(1024, verbose=0).logged.get("curiosity", ())) > 0

    assert searches_in_the_end(1024)
    prize[0] = 1.0
    assert not searches_in_the_end(5120)
    prize[0] = 0.0
    assert not searches_in_the_end(2048) and searches_in_the_end(4096)


@pytest.mark.parametrize(("effort", "is_still_on"), [(0.01, True), (0.0, False)])
@pytest.mark.filterwarnings("ignore:Every reward")
def test_it_fades_slowly_where_effort_costs(effort, is_still_on):
    prize = [0.0]

    def reward(time, luck):
        return prize[0] * (time == 20) - effort * (luck < 0.6)

    agent = Tally(lambda: Pays(reward), seed=0, rollout_length=32)
    agent.fit(3072, verbose=0)
    prize[0] = 1.0
    agent.fit(4096, verbose=0)
    assert bool(len(agent.fit(1024, verbose=0).logged["curiosity"])) == is_still_on


def test_the_bonus_goes_by_visits_and_its_mean_is_0():
    novelty = Novelty(Codec(spaces.Box(0, 1e6, (2,)), spaces.Discrete(2), None))
    places, visits = np.float32([[0, 1], [1, 0], [500_000, 0]]), np.array([100, 4, 1])
    novelty.count((tf.constant(np.repeat(places, visits, 0)),), tf.ones(105))
    novelty.weight.assign(2.0)
    bonus = novelty((tf.constant(places),), tf.ones(3))
    np.testing.assert_allclose(bonus, 2 * (visits**-0.5 / np.mean(visits**-0.5) - 1), rtol=1e-5)


def test_numbers_that_are_close_share_their_counts():
    novelty = Novelty(Codec(spaces.Box(0, 1, (1,)), spaces.Discrete(2), None))
    seen = np.append(np.random.default_rng(0).uniform(0.1, 0.2, 99), 0.9)
    novelty.count((tf.constant(np.float32(seen)[:, None]),), tf.ones(100))
    novelty.weight.assign(1.0)
    near, far = novelty((tf.constant([[0.1501], [0.9001]]),), tf.ones(2))
    assert near < -0.7 and far > 0.7


@pytest.mark.long
@pytest.mark.parametrize("cls", [tfl.PPO, tfl.DQN])
def test_it_opens_the_lock_and_then_leaves_returns_and_values_alone(cls):
    agent = cls(Lock, seed=0, gamma=1.0)
    while len(agent.fit(16_384, verbose=0).logged.get("curiosity", ())):
        assert agent.steps < 200_000, "the search does not end"
    assert agent.evaluate(episodes=1).mean == pytest.approx(0.986)
    assert agent.history.episode_returns.min() > -0.014
    assert agent.value(13) == pytest.approx(1.0, abs=0.1)


@pytest.mark.long
def test_without_it_the_lock_stays_shut():
    agent = tfl.PPO(Lock, seed=0, gamma=1.0, curiosity=0)
    agent.fit(60_000, verbose=0)
    assert agent.evaluate(episodes=1).mean <= 0


@pytest.mark.long(but="A2C")
@pytest.mark.parametrize("cls", [tfl.A2C, tfl.DQN])
def test_a_search_that_is_saved_goes_on_as_an_unbroken_one(cls, tmp_path):
    def make():
        return gymnasium.wrappers.TimeLimit(Lock(), 8)

    whole, cut = (cls(make, seed=0, hidden=(8,)) for _ in range(2))
    for steps in (512, 1536, 1024):
        for agent in (whole, cut):
            agent.fit(steps, verbose=0)
        whole.close()  # whose episodes then start anew, as a loaded agent's do
        cut.save(tmp_path / "cut.agent")
        cut = tfl.load(tmp_path / "cut.agent", make)
    assert len(cut.history.logged["curiosity"]) == 3
    assert weights(cut).tolist() == weights(whole).tolist()


@pytest.mark.parametrize(("last_goal", "searches_again"), [(600, True), (10**6, False)])
def test_a_search_returns_if_goals_stop(last_goal, searches_again):
    class Exit(Pays):
        taken = 0

        def step(self, action):
            self.taken += 1
            self.ends = 200 < self.taken < last_goal
            return super().step(action)

    logged = tfl.A2C(lambda: Exit(lambda *_: -1.0), seed=0).fit(12_000, verbose=0).logged
    steps = np.asarray(logged["steps"])[np.asarray(logged["curiosity"]) > 0]
    assert steps.min() < 2000
    assert (steps.max() > 8000) == searches_again
