"""Unrolling through a task's own gradient, and through a learnt model."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.agents.plants import OneShot, Pipe, Regulator
from tfagents_lite.envs.tensor_batch import Departure
from tfagents_lite.ops import Random
from tfagents_lite.parts.models.journal import Journal, StepRuns

SMALL = {"hidden": (), "seed": 0, "rollout_length": 6}


def unroller(env):
    """A window's rewards `[6, 2]` under feedback, with `nudges` added to its amounts."""
    model = tfl.SHAC(env, n_envs=2, **SMALL).dynamics
    start = tf.constant([[0.0], [-0.7]]), tf.constant([0.0, 1.0])

    def rewards(nudges):
        departure = Departure(*start, lambda t: Random(5, tf.cast(t, tf.int64)), nudges.__getitem__)
        return model.unroll(lambda seen, nudge: tf.tanh(nudge - 0.2 * seen[0]), departure).rewards

    return rewards


def slopes(function, nudges):
    with tf.GradientTape() as tape:
        tape.watch(nudges)
        total = tf.reduce_sum(function(nudges))
    return tape.gradient(total, nudges).numpy()


def test_gradients_are_finite_differences_and_stop_at_a_reset():
    rewards = unroller(Regulator(max_episode_steps=4, shape=tf.cos))
    nudges = tf.constant(np.random.default_rng(0).normal(0, 0.2, (6, 2, 1)), tf.float32)
    found = slopes(rewards, nudges)[..., 0]
    for step, change in enumerate(np.eye(6, dtype=np.float32)[..., None, None] * 0.003):
        difference = np.sum(rewards(nudges + change) - rewards(nudges - change), 0) / 0.006
        assert found[step] == pytest.approx(difference, rel=0.01, abs=0.005)
    last = slopes(lambda x: rewards(x)[-1], nudges)[..., 0]
    assert (last != 0).T.tolist() == [[False] * 4 + [True] * 2, [False] * 3 + [True] * 3]


def test_an_infinite_slope_spoils_no_other():
    rewards = unroller(Regulator(shape=lambda x: tf.sqrt(tf.maximum(x, 0.0) * tf.sign(x))))
    found = slopes(rewards, tf.fill([6, 2, 1], 0.01))
    assert np.isfinite(found).all() and found.all()


@pytest.mark.parametrize(("amount", "slope"), [(3.7, 1), (4.3, -1)])
def test_a_whole_amount_is_rounded_and_has_the_slope_of_its_own_side(amount, slope):
    env = OneShot(spaces.Box(0, 10, (1,), int), lambda x, _: -tf.abs(tf.cast(x, tf.float32) - 4))
    model = tfl.SHAC(env, n_envs=1, **SMALL).dynamics
    start = Departure(tf.zeros([1, 1]), tf.zeros([1]), lambda _: Random(0, 0), lambda _: None)

    def reward(units):
        return model.unroll(lambda *_: units / 5 - 1, start).raw_rewards[0]

    assert float(reward(tf.constant([[amount]]))[0]) == pytest.approx(0, abs=1e-3)
    assert slopes(reward, tf.constant([[amount]])) == pytest.approx(slope)


def test_amounts_span_the_bounds_of_every_kind_of_box():
    boxes = spaces.Box(0, 1, (1,)), spaces.Box(2, 6, (2,), int), spaces.Box(0, 1000, (1,), int)
    env = Pipe()
    env.action_space = spaces.Tuple(boxes)
    agent = tfl.SHAC(env, **SMALL)
    amounts = np.float32([[-1] * 4, [1] * 4, [0.45] * 4])
    codes = agent.dynamics.codes(amounts)
    actions = [np.concatenate(action) for action in agent.actions.decode(codes.numpy())]
    np.testing.assert_allclose(actions, [[0, 2, 2, 0], [1, 6, 6, 1000], [0.725, 5, 5, 725]], 1e-6)
    np.testing.assert_allclose(agent.dynamics.amounts(codes)[2], [0.5, 0.5, 0.45, 0.45], 1e-6)


def test_a_journal_gives_each_step_with_the_earlier_actions_of_its_episode():
    journal, firsts = Journal(2, 20, (1, 1, 1), lags=2), [{0, 7, 8, 13}, {0, 11}]
    for times in np.arange(16).reshape(4, 4):
        names = np.float32(times[:, None] + [1, 101])[..., None]
        first = np.float32([[time in own for own in firsts] for time in times])
        journal.add(StepRuns(names, names, names, 0 * first, 1 + 0 * first), first)
    steps, drawn = journal.sample(Random(0, 0), 100, 3), set()
    for name, actions in zip(
        np.ravel(steps.states), np.reshape(steps.actions, (-1, 3)), strict=True
    ):
        env, time = divmod(int(name) - 1, 100)
        begun = max(first for first in {6, *firsts[env]} if first <= time)  # 6 is the oldest
        assert actions.tolist() == [(name - lag) * (time - lag >= begun) for lag in range(3)]
        drawn.add((env, time))
    assert drawn == {(env, time) for env in range(2) for time in range(6, 16)}
    assert np.array(journal.latest(2).states)[..., 0].tolist() == [[15, 115], [16, 116]]


def test_under_the_actions_that_were_taken_a_learnt_model_repeats_what_happened():
    agent = tfl.SHAC(Pipe, caution=0.0, run_eagerly=True, limits={"cost": 1.0}, **SMALL)
    agent.fit(12, verbose=0)
    real = agent.dynamics.journal.latest(6)

    def imagined(actions):
        taken = iter(actions)
        return agent.dynamics.unroll(lambda *_: next(taken), real)

    window = imagined(real.actions[..., :1])
    following = real.states + real.outcomes[..., :2]
    np.testing.assert_allclose(window.next_observations[0], following, atol=1e-4)
    np.testing.assert_allclose(window.raw_rewards, real.outcomes[..., 2], atol=1e-4)
    np.testing.assert_allclose(window.costs, real.outcomes[..., 3:], atol=1e-4)
    assert not np.allclose(imagined(-real.actions[..., :1]).raw_rewards, window.raw_rewards)
