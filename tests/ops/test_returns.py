import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.ops import discounted_returns

GAMMA = 0.9


def random_steps(length, batch=12):
    generator = np.random.default_rng(length)
    rewards, next_values = generator.normal(size=(2, length, batch))
    terminated, truncated = generator.random((2, length, batch)) < 0.15
    return rewards, terminated, truncated, next_values


def compute(steps, gamma=GAMMA, **options):
    tensors = (tf.constant(np.asarray(array, np.float32)) for array in steps)
    return discounted_returns(*tensors, gamma, **options).numpy()


def forward_sum(steps, start, horizon):
    """The return of at most `horizon` steps of one environment, as the textbook writes it."""
    rewards, terminated, truncated, next_values = steps
    total = 0.0
    for taken, t in enumerate(range(start, len(rewards)), start=1):
        total += GAMMA ** (taken - 1) * rewards[t]
        if terminated[t]:
            return total
        if truncated[t] or taken == horizon or t == len(rewards) - 1:
            return total + GAMMA**taken * next_values[t]


def lambda_return(steps, start, horizon, mix):
    shorter = sum(mix ** (n - 1) * forward_sum(steps, start, n) for n in range(1, horizon))
    return (1 - mix) * shorter + mix ** (horizon - 1) * forward_sum(steps, start, horizon)


@pytest.mark.parametrize("length", [1, 2, 5, 8, 13])
@pytest.mark.parametrize("n_step", [None, 1, 3, 8, 50])
@pytest.mark.parametrize("gae_lambda", [1.0, 0.7, 0.0])
def test_returns_equal_a_weighted_sum_of_forward_sums(length, n_step, gae_lambda):
    steps = random_steps(length)
    columns = list(zip(*(array.T for array in steps), strict=True))
    expected = [
        [lambda_return(column, t, n_step or length, gae_lambda) for column in columns]
        for t in range(length)
    ]
    found = compute(steps, n_step=n_step, gae_lambda=gae_lambda)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_truncation_bootstraps_and_termination_wins_over_it():
    rewards, next_values = [[1, 1, 1, 1], [5, 5, 5, 5]], [[100] * 4, [10] * 4]
    terminated, truncated = [[0, 1, 0, 1], [0] * 4], [[0, 0, 1, 1], [0] * 4]
    found = compute((rewards, terminated, truncated, next_values), gamma=0.5)
    np.testing.assert_allclose(found[0], [1 + 0.5 * (5 + 0.5 * 10), 1, 51, 1])


def test_returns_carry_no_gradient():
    values, zeros = tf.Variable(tf.ones([3, 2])), tf.zeros([3, 2])
    for n_step in (None, 2):
        with tf.GradientTape() as tape:
            returns = discounted_returns(zeros, zeros, zeros, values, GAMMA, n_step=n_step)
        assert tape.gradient(returns, values) is None


def test_shapes_that_would_broadcast_are_refused():
    flat, table = tf.zeros([3]), tf.zeros([3, 3])
    with pytest.raises(ValueError, match=r"same shape.*next_values.*\(3, 3, 1\)"):
        discounted_returns(table, table, table, table[..., None], GAMMA)
    with pytest.raises(ValueError, match=r"\[time, batch\]"):
        discounted_returns(flat, flat, flat, flat, GAMMA)
