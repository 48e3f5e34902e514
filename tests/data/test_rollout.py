import numpy as np
import tensorflow as tf

from tfagents_lite import Rollout, ops


def test_a_long_rollout_with_a_state_is_cut_into_runs_that_hold_each_step_once():
    length, size = 257, 2
    numbers = tf.constant(np.arange(length * size).reshape(length, size), tf.float32)
    column, ones = numbers[..., None], tf.ones_like(numbers)
    rollout = Rollout((column,), column, numbers, (column,), *[ones] * 5, column[0], column)
    minibatch, count = rollout.minibatches(-numbers, 100, 1, ops.Random(1, tf.constant(1, "int64")))
    seen = []
    for part, beside in map(minibatch, range(count)):
        run = part.rewards[part.valid > 0].numpy()
        assert len(run) <= 128 and (np.diff(run) == size).all()
        assert part.state[0, 0] == run[0] == -beside[0, 0]
        seen += run.tolist()
    assert sorted(seen) == list(range(length * size))
