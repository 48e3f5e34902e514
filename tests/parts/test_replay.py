"""The ring against a Python list of everything that happened."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests.parts.rollouts import CODEC, rollout
from tfagents_lite.ops import Random
from tfagents_lite.parts.replay import ReplayBuffer
from tfagents_lite.spaces.observations import Codec

GAMMA, ENVS, LENGTH, ROWS_PER_ENV = 0.9, 2, 3, 13


class Step(NamedTuple):
    observations: int
    next_observations: int
    actions: int
    rewards: float
    terminated: bool
    truncated: bool
    first: bool
    valid: bool = True


def stream(generator, names, reset_steps):
    """Endless steps whose observations all differ. Some episodes are abandoned without a flag."""
    now, first = next(names), True
    while True:
        following, ending = next(names), generator.choice(4, p=[0.64, 0.12, 0.12, 0.12])
        action, reward = generator.integers(1000), generator.normal()
        yield Step(now, following, action, reward, ending == 1, ending == 2, first)
        now, first = (next(names), True) if ending else (following, False)
        if reset_steps and ending in (1, 2):
            yield Step(following, now, 0, 0.0, True, False, True, valid=False)


def target_by_hand(history, start, n_step):
    """The n-step return, if an observation is worth its own number."""
    total = 0.0
    for k, step in enumerate(history[start : start + n_step]):
        if k and step.first:
            break
        total += GAMMA**k * step.rewards
        rest = 0.0 if step.terminated else GAMMA ** (k + 1) * step.next_observations
    return total + rest


@pytest.mark.parametrize(
    ("n_step", "reset_steps", "prioritized"),
    [(1, False, False), (3, False, False), (4, True, False), (3, True, True)],
)
def test_windows_cross_neither_episodes_nor_the_write_position(n_step, reset_steps, prioritized):
    generator, names = np.random.default_rng(0), itertools.count(1)
    streams = [stream(generator, names, reset_steps) for _ in range(ENVS)]
    histories = [[] for _ in streams]
    buffer = ReplayBuffer(CODEC, ENVS, ENVS * ROWS_PER_ENV, LENGTH, n_step, prioritized)
    for counter in range(20):
        for history, steps in zip(histories, streams, strict=True):
            history += itertools.islice(steps, LENGTH)
        fields = np.transpose([history[-LENGTH:] for history in histories])
        buffer.add(rollout(**dict(zip(Step._fields, fields, strict=True))))
        batch = buffer.sample(Random(0, counter), 600)
        targets = batch.returns(batch.next_observations[0][:, 0], GAMMA)
        columns = np.stack([batch.observations[0][:, 0], batch.actions[:, 0], targets], 1)
        drawn = np.unique(columns[batch.weights.numpy() > 0], axis=0)
        wanted = {
            step.observations: (step.actions, target_by_hand(history, t, n_step))
            for history in histories
            for t, step in enumerate(history)
            if step.valid
        }
        assert not prioritized or (batch.weights.numpy() > 0).all()
        for observation, *rest in drawn:
            assert rest == pytest.approx(wanted[observation], abs=1e-3)
        # A step takes at most two rows, so these must all be there, and the older ones gone.
        for history in histories:
            recent = {s.observations for s in history[-(ROWS_PER_ENV // 2) :] if s.valid}
            assert recent <= set(drawn[:, 0])
            assert not {s.observations for s in history[:-ROWS_PER_ENV]} & set(drawn[:, 0])


def test_sampling_is_uniform_over_what_has_been_stored():
    names = np.arange(12).reshape(6, 2)
    buffer = ReplayBuffer(CODEC, 2, 1000, 6)
    buffer.add(rollout(names, observations=names, next_observations=names + 2))
    batch = buffer.sample(Random(0, 0), 24_000)
    assert (batch.weights.numpy() == 1).all()
    counts = np.bincount(batch.observations[0].numpy()[:, 0].astype(int))
    np.testing.assert_allclose(counts, [2000] * 12, rtol=0.08)


def test_a_new_transition_gets_the_highest_priority_so_far():
    buffer = ReplayBuffer(CODEC, 1, 100, 1, prioritized=True)
    buffer.add(rollout([[0]], observations=[[0]]))
    rows = buffer.sample(Random(0, 0), 1).rows
    for priority in (9.0, 3.0):
        buffer.priorities.set(rows, tf.constant([priority]))
    buffer.add(rollout([[0]], observations=[[1]]))
    drawn = buffer.sample(Random(0, 1), 10_000).observations[0]
    assert np.mean(drawn) == pytest.approx(9 / 12, abs=0.02)


def test_pixels_are_stored_once_and_as_bytes():
    codec = Codec(spaces.Box(0, 255, (20, 20, 3), np.uint8), spaces.Discrete(2), None)
    (store,) = ReplayBuffer(codec, 1, 100, 4).observations
    assert store.numpy().nbytes == 100 * 20 * 20 * 3
