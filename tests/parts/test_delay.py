import numpy as np
from numpy.testing import assert_array_equal

from tests.parts.rollouts import owner, rollout
from tfagents_lite.parts.delay import OneStepDelay


def numbered(times, **fields):
    times = np.array(times)[:, None]
    return rollout(times, observations=times, next_observations=times + 1, actions=times, **fields)


def test_every_step_comes_once_with_the_action_that_followed_it():
    delay, seen = OneStepDelay(owner()), []
    for times in ([1, 2, 3], [4, 5, 6]):
        late, next_actions = delay.shift(numbered(times))
        fields = [late.observations[0], late.actions, late.rewards, late.next_observations[0]]
        rows = np.stack([np.ravel(field) for field in (*fields, next_actions)], 1)
        seen += rows[np.ravel(late.valid) > 0].tolist()
    assert seen == [[t, t, t, t + 1, t + 1] for t in range(1, 6)]


def test_a_step_whose_episode_was_abandoned_counts_as_truncated():
    delay = OneStepDelay(owner())
    delay.shift(numbered([1, 2]))
    late, _ = delay.shift(numbered([3, 4], first=[[1], [0]]))
    assert_array_equal(late.truncated, [[1], [0]])
