"""The ring against a Python list of everything that happened."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.parts.rollouts import owner, rollout
from tfagents_lite.parts import Replay
from tfagents_lite.parts.state import find_state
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
    buffer = Replay(
        owner(n_envs=ENVS),
        buffer_size=ENVS * ROWS_PER_ENV,
        n_step=n_step,
        prioritized=prioritized,
        batch_size=600,
        train_every=LENGTH,
    )
    for _ in range(12):
        for history, steps in zip(histories, streams, strict=True):
            history += itertools.islice(steps, LENGTH)
        fields = np.transpose([history[-LENGTH:] for history in histories])
        buffer.add(rollout(**dict(zip(Step._fields, fields, strict=True))))
        batch = buffer.sample()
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
    buffer = Replay(owner(n_envs=2), buffer_size=1000, batch_size=24_000)
    buffer.add(rollout(names, observations=names, next_observations=names + 2))
    batch = buffer.sample()
    assert (batch.weights.numpy() == 1).all()
    counts = np.bincount(batch.observations[0].numpy()[:, 0].astype(int))
    np.testing.assert_allclose(counts, [2000] * 12, rtol=0.08)


def test_a_new_transition_gets_the_highest_priority_so_far():
    options = {"prioritized": True, "priority_alpha": 1.0, "batch_size": 10_000}
    buffer = Replay(owner(), buffer_size=100, **options)
    buffer.add(rollout([[0]], observations=[[0]]))
    batch = buffer.sample()
    for priority in (9.0, 3.0):
        buffer.prioritize(batch, tf.fill([10_000], priority))
    buffer.add(rollout([[0]], observations=[[1]]))
    assert np.mean(buffer.sample().observations[0]) == pytest.approx(9 / 12, abs=0.02)


def bytes_per_row(shape):
    codec = Codec(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2), None)
    state = find_state({"replay": Replay(owner(codec), buffer_size=4000, train_every=1)})
    return sum(s.variable.shape.num_elements() * s.variable.dtype.size for s in state) / 4000


def test_pixels_are_stored_once_as_bytes_and_a_stack_frame_by_frame():
    assert bytes_per_row((3, 36, 36)) == pytest.approx(3 * 36 * 36, rel=0.01)
    assert bytes_per_row((4, 36, 36)) < 1.15 * 36 * 36


@pytest.mark.parametrize("is_stack", [True, False], ids=["a stack", "only its shape"])
def test_stacked_observations_come_back_whole_across_episodes_and_the_seam(is_stack):
    codec = Codec(spaces.Box(0, 255, (4, 5), np.uint8), spaces.Discrete(1000), None)
    options = {"buffer_size": 200, "train_every": 1, "batch_size": 2000, "stacked_frames": True}
    buffer, generator = Replay(owner(codec, n_envs=2), **options), np.random.default_rng(0)
    add, sample = (
        tf.function(buffer.add, autograph=False),
        tf.function(buffer.sample, autograph=False),
    )

    def steps():
        while True:
            now, length = np.tile(generator.integers(256, size=5), 4), generator.integers(1, 30)
            for t in range(length):
                new = now[-5:] if t % 7 > 4 else generator.integers(256, size=5)  # still at times
                then = np.r_[now[5:], new] if is_stack else generator.integers(256, size=20)
                yield now, then, t == 0, t == length - 1 and length % 2 == 0
                now = then

    streams, known = [steps(), steps()], []
    for _ in range(60):
        rows = [next(stream) for _ in range(5) for stream in streams]
        now, then, first, ended = (
            np.reshape(x, (5, 2, *np.shape(x)[1:])) for x in zip(*rows, strict=True)
        )
        numbers = len(known) + np.arange(10).reshape(5, 2)
        known += rows
        blocks = {"observations": (np.uint8(now),), "next_observations": (np.uint8(then),)}
        add(rollout(numbers, actions=numbers, first=first, terminated=ended)._replace(**blocks))
        batch = tf.nest.map_structure(np.asarray, sample())
        drawn = batch.actions[:, 0].astype(int)
        now, then, _, ended = (np.array(column)[drawn] for column in zip(*known, strict=True))
        real = batch.weights > 0
        np.testing.assert_array_equal(batch.observations[0][real], now[real])
        np.testing.assert_array_equal(
            batch.next_observations[0][real & ~ended], then[real & ~ended]
        )
    assert real.mean() > 0.9
    assert (len(set(drawn[real])) > 180) == is_stack
    assert bool([*buffer.warnings()]) != is_stack


def test_a_replay_that_lost_its_steps_is_updated_from_as_it_refills():
    both = spaces.Discrete(2), spaces.Discrete(2)
    sizes = {"buffer_size": 80, "learning_starts": 8, "train_every": 8}
    agent = tfl.DQN(tfl.External(*both), hidden=(), run_eagerly=True, **sizes)
    agent.part_context.steps.assign(1000)  # as after loading a file without replay
    counts = []
    for _ in range(14):
        agent._replay._added.assign_add(8)
        counts.append(int(agent._replay.repeat(lambda _: {}, 10)["updates"]))
    assert counts == [*range(1, 11), 10, 10, 10, 10]
