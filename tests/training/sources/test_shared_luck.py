"""Which random draws environments have in common."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from scipy import stats

import tfagents_lite as tfl
from tests.training.sources.worker_envs import Dice, experience_and_weights
from tfagents_lite.data.layout import REWARD, Layout, Plan
from tfagents_lite.envs.batches import EnvList
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.ops import Random
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.sources.collector import Collector

LAYOUT = Layout(Codec(Dice.observation_space, Dice.action_space, None), 0, ())
SMALL = {"seed": 3, "hidden": (4,), "rollout_length": 4, "n_envs": 6, "curiosity": 0}


def collect(envs, copies=None, seed=0, shares_luck=True, length=12):
    """The levels and the rewards of two rollouts, by step and environment."""
    plan = Plan("dice", LAYOUT, length, copies or range(len(envs)), 6, seed, 0, shares_luck)
    collector = Collector(
        plan, EnvList(envs, owned=True), lambda _, state, noise: (np.zeros((len(envs), 1)), state)
    )
    rows = np.concatenate([collector.collect(i * plan.steps, not i)[0].copy() for i in range(2)])
    return rows[..., 0], rows[..., LAYOUT.outcome][..., REWARD]


def six(kind=Dice):
    return [kind() for _ in range(6)]


def are_distinct(values):
    return len(np.unique(values)) == values.size


def test_siblings_share_the_draws_of_steps_and_keep_their_own_levels():
    levels, rewards = collect(six())
    assert_array_equal(rewards, rewards[:, [0, 0, 0, 0, 4, 4]])
    assert are_distinct(rewards[:, [0, 4]])
    assert are_distinct(levels[::3])


def test_the_shared_draws_are_uniform_and_independent_from_one_episode_to_the_next():
    draws = collect([Dice(1)], length=2000)[1][:, 0]
    assert stats.kstest(draws, "uniform").pvalue > 1e-4
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.07


def test_episodes_that_begin_at_other_times_share_nothing():
    _, rewards = collect([Dice(5), Dice(7)])
    assert are_distinct(np.concatenate([rewards[5:, 0], rewards[7:, 1]]))


def test_two_seeds_share_nothing():
    assert are_distinct(np.array([collect(six(), seed=seed)[1][:, [0, 4]] for seed in (0, 1)]))


def test_it_makes_no_difference_who_holds_which_copies():
    shares = [collect(six()[:3], copies)[1] for copies in (range(3), range(3, 6))]
    assert_array_equal(np.hstack(shares), collect(six())[1])


class Steady(Dice):
    def pay(self, action):
        return float(self.level[0])


class Scenario(Dice):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=42)


class OwnGenerator(Dice):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.np_random = np.random.Generator(np.random.MT19937(seed))
        return super().reset()


@pytest.mark.parametrize("kind", [Steady, Scenario, OwnGenerator])
def test_a_task_with_no_luck_to_share_plays_exactly_as_without(kind):
    assert_array_equal(collect(six(kind)), collect(six(kind), shares_luck=False))


class TensorDice(tfl.TensorFlowEnv):
    observation_space, action_space, max_episode_steps = (
        Dice.observation_space,
        Dice.action_space,
        1,
    )

    def reset(self, n, random):
        return random.uniform([n, 1])

    def step(self, state, action, random):
        n = state.shape[0]
        return state, random.uniform([n]), tf.zeros([n], tf.bool)


def test_a_tensorflow_environment_shares_the_draws_of_steps_and_not_of_resets():
    batch = TensorBatch(TensorDice(), 6, "dice")
    start = batch.reset(Random(0, 0)), tf.zeros([6]), tf.zeros([6, 1])
    alone, shared = (batch.step(*start, Random(0, 1), siblings) for siblings in (1, 4))
    assert are_distinct(alone.rewards.numpy())
    assert_array_equal(shared.rewards, alone.rewards.numpy()[[0, 0, 0, 0, 4, 4]])
    assert_array_equal(shared.state, alone.state)


@pytest.mark.parametrize("shape", [[2, 6], [6, 6], [12], []])
def test_a_draw_that_is_not_plainly_one_row_for_each_environment_is_left_alone(shape):
    random = Random(0, 0)
    with random._in_groups(6, 4):
        assert_array_equal(random.uniform(shape), Random(0, 0).uniform(shape))


@pytest.mark.long
def test_training_is_the_same_in_pieces_and_with_workers():
    def weights(*pieces, **settings):
        with tfl.A2C(Dice, **SMALL, **settings) as agent:
            return [experience_and_weights(agent, steps)[1] for steps in pieces][-1]

    whole = weights(240)
    assert_array_equal(weights(48, 192), whole)
    assert_array_equal(weights(240, workers=2), whole)


@pytest.mark.long
@pytest.mark.parametrize("env", [Dice, TensorDice])
def test_an_agent_finds_the_luck_that_its_environments_share(env):
    with tfl.A2C(env, **SMALL, gamma=0.0) as agent:
        assert agent.fit(4800, verbose=0).metrics["luck_coefficient"][-1] > 0.7
