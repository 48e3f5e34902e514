import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents.goal_envs import KEYS, Bits, Line
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning

STORING = {"hindsight": True, "hidden": (), "seed": 0, "normalize_rewards": False}
STORING |= {"run_eagerly": True, "learning_starts": 10**6, "train_every": 4}


class Counting(gymnasium.Env):
    """Achieves 100·episode + time, and desires -1. Episodes end in either way."""

    observation_space = spaces.Dict({key: spaces.Box(-1.0, 1e6, (1,)) for key in KEYS})
    action_space = spaces.Discrete(2)
    episode = 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        is_over, reward = self.time == length(self.episode), -1.0 - 100 * self.episode - self.time
        return self.observe(), reward, is_over and self.episode % 2, is_over, {"is_success": 0}

    def observe(self):
        achieved = [100.0 * self.episode + self.time]
        return dict(zip(KEYS, (achieved, achieved, [-1.0]), strict=True))

    def compute_reward(self, achieved, desired, info):
        return (desired - achieved)[..., 0]

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired)[..., 0]


def length(episode):
    return 2 + episode % 5


@pytest.mark.filterwarnings("ignore:This fit ends before")
def test_goals_come_from_later_in_the_episode_and_every_step_is_paid_again():
    settings = {"n_envs": 2, "buffer_size": 60, "n_step": 3, "batch_size": 3000, "train_every": 7}
    agent = tfl.DQN(Counting, **STORING | settings)
    agent.fit(140, verbose=0)
    batch = agent._replay.sample()
    real = batch.weights.numpy() > 0
    (achieved, goal, _), (reached, next_goal, _) = (
        blocks[0].numpy()[real].T for blocks in (batch.observations, batch.next_observations)
    )
    is_new = goal >= 0
    assert is_new.mean() == pytest.approx(0.8, abs=0.03)
    assert (next_goal == goal).all()
    last = achieved // 100 * 100 + length(achieved // 100)
    assert ((achieved < goal) & (goal <= last))[is_new].all()
    assert {*(goal - achieved)[is_new]} == {1, 2, 3, 4, 5, 6}
    assert (reached == np.minimum(achieved + 3, goal))[is_new].all()
    assert (batch.terminated.numpy()[real] == (reached == goal))[is_new].all()
    wanted = [
        sum(g - x for x in np.arange(a + 1, b + 1))
        for a, b, g in zip(achieved, reached, goal, strict=True)
    ]
    assert_allclose(batch.returns(0 * batch.weights, 1.0).numpy()[real], wanted)


@pytest.mark.long
def test_dqn_learns_to_flip_bits_through_a_wrapper():
    def make():
        return gymnasium.wrappers.TimeLimit(Bits(5), 5)

    settings = {"n_envs": 8, "train_every": 1, "n_step": 1, "gamma": 0.8, "learning_starts": 200}
    agent = tfl.DQN(make, hindsight=True, seed=0, epsilon=0.3, **settings)
    agent.fit(8000, verbose=0)
    assert agent.evaluate(episodes=30).info["is_success"].mean() > 0.8


def test_both_goals_share_their_statistics_on_a_tensorflow_environment():
    agent = tfl.TD3(Line(), **STORING | {"learning_starts": 0, "batch_size": 4, "info_keys": ()})
    agent.fit(6, verbose=0)
    achieved, desired, other = agent.part_context.encoder.moments.mean.numpy()
    assert achieved == pytest.approx(desired, rel=1e-5) != other


def test_hindsight_takes_one_step_at_a_time_unless_told_otherwise():
    assert tfl.TD3(Line()).n_step > 1
    assert tfl.TD3(Line(), hindsight=True).n_step == 1
    assert tfl.TD3(Line(), hindsight=True, n_step=2).n_step == 2


class NeedsInfo(Counting):
    def compute_reward(self, achieved, desired, info):
        return np.array([row["bonus"] for row in info])


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (NeedsInfo, {}, "reads info"),
        (Counting, {"recurrent": "gru"}, "not both"),
    ],
)
def test_what_hindsight_cannot_serve_is_refused(env, settings, words):
    with pytest.raises(SettingError, match=words):
        tfl.DQN(env, **STORING, **settings)


class Corridor(gymnasium.Env):
    """Walks from `start` to a goal four places on, and ends there if `stops`."""

    observation_space = spaces.Dict({key: spaces.Box(0, 2e9, (1,), np.float64) for key in KEYS})
    action_space = spaces.Discrete(2)

    def __init__(self, start=0.0, stops=True, **methods):
        self.start, self.stops = start, stops
        vars(self).update({"compute_reward": reached, **methods})

    def reset(self, *, seed=None, options=None):
        self.place = self.start
        return self.observe(), {}

    def step(self, action):
        self.place += 1
        is_there = self.place == self.start + 4
        flags = is_there and self.stops, is_there
        return self.observe(), float(is_there), *flags, {"success": is_there}

    def observe(self):
        return dict(zip(KEYS, np.array([[self.place]] * 2 + [[self.start + 4]]), strict=True))


def reached(achieved, desired, info):
    return np.linalg.norm(achieved - desired, axis=-1) < 0.5


def one_answer(achieved, desired, info):
    return bool(np.linalg.norm(achieved - desired) < 0.5)


def with_if(achieved, desired, info):
    return 1.0 if abs(achieved - desired) < 0.5 else 0.0


def first_row_only(achieved, desired, info):
    return reached(achieved, desired, info) & (achieved[0] == desired[0])


def batches_only(achieved, desired, info):
    return achieved[:, 0] == desired[:, 0]


def assert_paid_on_arrival(agent, ends):
    batch = agent._replay.sample()
    real = batch.weights.numpy() > 0
    achieved, goal, _ = batch.next_observations[0].numpy()[real].T
    assert 0.2 < np.mean(achieved == goal) < 0.8
    assert (batch.rewards.numpy()[0, real] == (achieved == goal)).all()
    is_right = batch.terminated.numpy()[real] == (achieved == goal) * ends
    assert is_right[goal < goal.max()].all()  # the others include real steps


@pytest.mark.filterwarnings("ignore:This fit ends before")
@pytest.mark.parametrize(
    ("options", "ends"),
    [
        ({"compute_terminated": one_answer, "stops": False}, True),
        ({"compute_reward": one_answer}, True),
        ({"compute_reward": with_if}, True),
        ({"compute_reward": first_row_only}, True),
        ({"compute_reward": batches_only}, True),
        ({"compute_terminated": lambda *_: False}, True),
        ({"stops": False}, False),
        ({"start": 1.7e9, "compute_reward": lambda a, d, _: reached(a, d, _) & (a > 1e9).all()}, 1),
    ],
)
def test_relabelled_steps_are_paid_as_single_ones_and_end_where_real_ones_do(options, ends):
    agent = tfl.DQN(lambda: Corridor(**options), **STORING, batch_size=200)
    agent.fit(8, verbose=0)
    assert_paid_on_arrival(agent, ends)
    assert agent.history.episode_info["is_success"].tolist() == [1, 1]


def test_external_is_given_the_reward_function_and_again_when_it_is_loaded(tmp_path):
    both = Corridor.observation_space, Corridor.action_space
    env, corridor = tfl.External(*both, compute_reward=with_if), Corridor()
    agent = tfl.DQN(env, **STORING, batch_size=200)
    with agent.interact(verbose=0) as loop:
        loop.reset(*corridor.reset())
        for _ in range(4):
            loop.step(*corridor.step(0))
    agent.save(tmp_path / "a")
    assert_paid_on_arrival(tfl.load(tmp_path / "a", env), True)
    with pytest.raises(SettingError, match="compute_reward="):
        tfl.load(tmp_path / "a")._replay.sample()


@pytest.mark.long(but="True")
@pytest.mark.parametrize("eager", [True, False])
def test_a_reward_that_is_not_finite_is_blamed_on_compute_reward(eager):
    def undefined(achieved, desired, info):
        return np.where(desired[..., 0] == 2, np.nan, reached(achieved, desired, info))

    settings = STORING | {"learning_starts": 0, "run_eagerly": eager}
    agent = tfl.DQN(lambda: Corridor(compute_reward=undefined), **settings)
    with pytest.raises(EnvError, match=r"compute_reward is NaN for the goals .* and \[2"):
        agent.fit(8, verbose=0)
    assert all(np.isfinite(weights).all() for weights in agent.network.get_weights())


@pytest.mark.long
def test_a_wrapper_that_changes_rewards_is_noticed():
    def make():
        return gymnasium.wrappers.TransformReward(Counting(), lambda reward: 2 * reward)

    with pytest.warns(TrainingWarning, match="does not give the rewards"):
        tfl.DQN(make, **STORING | {"learning_starts": 0, "batch_size": 100}).fit(8, verbose=0)
