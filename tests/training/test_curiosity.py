"""The novelty bonus: when it is paid, what it is, and that it leaves a trap."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.training.clockwork import Tally
from tfagents_lite.parts.exploration import Novelty
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.controllers.curiosity import Curiosity, Earnings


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
    observation_space, action_space = spaces.Discrete(21), spaces.Discrete(2)
    reward = -2.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, self.reward, False, self.time == 20, {}


def weights(agent):
    return np.concatenate([np.ravel(weight) for weight in agent.network.weights])


def bonuses(setting, *periods, lengths=10, budget=None):
    """The bonus's weight after each period, given the returns that each one adds."""
    curiosity, returns, found = Curiosity().under(setting), np.zeros(0), []
    for count, period in enumerate(periods, 1):
        returns = np.append(returns, period)
        episodes = Earnings(returns, np.resize(lengths, len(returns)), running=np.array([-0.5]))
        curiosity = curiosity.update(episodes, 1024 * count, budget)
        found.append(curiosity.weight)
    return found


@pytest.mark.parametrize(
    ("returns", "lengths", "is_paid"),
    [
        ([0] * 8, [3, 10], True),
        ([-10] * 8, 10, True),
        ([0] * 3, 10, False),
        ([10] * 8, 10, False),
        ([-1] * 8, [3, 10], False),
        ([-101, -99, -120, -87], 10, False),
        ([0] * 99 + [-100], 10, False),
        ([0] * 99 + [1], 10, False),
    ],
    ids=["nothing", "time", "too few", "wages", "a late fall", "costs", "a disaster", "a prize"],
)
def test_by_default_it_starts_only_where_returns_show_no_difference(returns, lengths, is_paid):
    assert (bonuses("auto", returns, lengths=lengths) > [0]) == is_paid


def test_it_fades_as_episodes_do_better_and_returns_only_when_none_does():
    periods = [-20] * 8, [-15] * 32, [-15] * 32, [-20] * 127, [-20]
    assert bonuses("auto", *periods) == [2, 1, 0, 0, 2]


def test_one_lucky_episode_only_delays_it():
    assert bonuses("auto", [-10, -5, -10, -10], [-10] * 128) == [0, 1]


def test_a_task_that_is_solved_gets_none_though_its_returns_are_alike():
    assert bonuses("auto", [-50, -40, -60, -45], [-13] * 500) == [0, 0]


def test_a_new_cost_ends_it_for_good():
    assert bonuses("auto", [-10] * 8, [-110] + [-10] * 500, [-110] * 2000) == [1, 0, 0]


@pytest.mark.parametrize(
    ("first", "easy", "better"),
    [([-1, -2, -2, -3], 0, 1), ([1, 2, 2, 3], 4, 50), ([-2] * 4, -2, -1)],
    ids=["effort", "bait", "time"],
)
def test_by_hand_it_is_paid_until_returns_beat_the_easy_way_out(first, easy, better):
    found = bonuses(10.0, first, [easy] * 100, [better] * 64)
    assert found == pytest.approx([2, 2, 0], rel=0.01)


def test_by_hand_prizes_that_the_bonus_led_to_are_not_taken_for_a_bait():
    assert bonuses(10.0, [], [90] * 64) == [5, 0]


def test_by_hand_it_needs_no_ended_episode_and_is_gone_with_the_budget():
    assert bonuses(10.0, [], [], [], [], budget=2048) == [5, 2.5, 0, 0]


@pytest.mark.parametrize("setting", [0.0, None])
def test_it_can_be_switched_off(setting):
    assert bonuses(setting, [0] * 8) == [0]


@pytest.mark.filterwarnings("ignore:Every reward")
def test_an_agent_follows_its_returns_and_its_setting():
    agent = Tally(Pays, seed=0, rollout_length=32)

    def paid():
        logged = agent.fit(1024, verbose=0).logged.get("curiosity", [])
        novelty = agent.part_context.novelty
        assert [*logged] == ([novelty.weight.numpy()] if novelty else [])
        return [*logged]

    assert paid() == [2]
    agent.configure(curiosity=10)
    assert paid() == [20]
    agent.configure(curiosity=0)
    assert paid() == []


@pytest.mark.parametrize("setting", ["on", True, -1])
def test_other_settings_are_refused(setting):
    with pytest.raises(tfl.errors.SettingError, match="curiosity must be 'auto', a number"):
        Tally(Pays, curiosity=setting)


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


@pytest.mark.long(but="PPO")
@pytest.mark.parametrize("cls", [tfl.PPO, tfl.DQN])
def test_it_opens_the_lock_and_then_leaves_returns_and_values_alone(cls):
    agent = cls(Lock, seed=0, gamma=1.0, curiosity=10)
    while len(agent.fit(16_384, verbose=0).logged.get("curiosity", ())):
        assert agent.steps < 200_000, "the bonus does not end"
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
def test_a_run_with_a_bonus_is_the_same_wherever_it_is_cut_or_saved(cls, tmp_path):
    def make():
        return gymnasium.wrappers.TimeLimit(Lock(), 8)

    whole, cut = (cls(make, seed=0, hidden=(8,), curiosity=10) for _ in range(2))
    for steps in (512, 1536, 1024):
        whole.fit(steps, verbose=0)
        for part in (128, steps - 128):
            cut.fit(part, verbose=0)
        whole.close()  # whose episodes then start anew, as a loaded agent's do
        cut.save(tmp_path / "cut.agent")
        cut = tfl.load(tmp_path / "cut.agent", make)
    assert len(cut.history.logged["curiosity"]) == 3
    assert weights(cut).tolist() == weights(whole).tolist()
