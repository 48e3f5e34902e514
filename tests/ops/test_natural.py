import numpy as np
import pytest
import scipy.special
import tensorflow as tf

from tfagents_lite.ops import natural
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.ops.shapes import flatten, unflatten

DAMPING = 0.01


class LinearPolicy:
    """A softmax over three actions, whose Fisher matrix has a closed form."""

    def __init__(self):
        generator = np.random.default_rng(0)
        self.inputs = generator.normal(size=(16, 2)).astype(np.float32)
        self.variables = [tf.Variable(np.float32(generator.normal(size=s))) for s in ((2, 3), 3)]
        self.old = self.logits().numpy()
        self.fisher = np.mean(
            [
                np.kron(np.outer([*x, 1], [*x, 1]), np.diag(p) - np.outer(p, p))
                for x, p in zip(self.inputs, scipy.special.softmax(self.old, -1), strict=True)
            ],
            0,
        )
        self.gradient = np.float32(self.fisher @ generator.normal(size=9))
        self.product = natural.curvature_product(self.distance, self.variables)

    def logits(self):
        return self.inputs @ self.variables[0] + self.variables[1]

    def distance(self):
        old, new = (ActionDistribution(x, [3]) for x in (tf.constant(self.old), self.logits()))
        return tf.reduce_mean(old.kl(new))

    def direction(self, scale, target_distance):
        gradients = unflatten(self.gradient * np.float32(scale), self.variables)
        return natural.natural_direction(gradients, self.product, DAMPING, 12, target_distance)


@pytest.mark.parametrize("scale", [1.0, 1e-25, 1e25])
def test_conjugate_gradient_matches_a_dense_solve_at_any_scale(scale):
    generator = np.random.default_rng(0)
    root, b = generator.normal(size=(6, 6)), generator.normal(size=6)
    matrix = np.float32(root @ root.T + np.eye(6))
    x, image = natural.conjugate_gradient(
        lambda v: tf.linalg.matvec(matrix, v), tf.constant(b * scale, tf.float32), 20
    )
    np.testing.assert_allclose(x / scale, np.linalg.solve(matrix, b), atol=1e-4)
    np.testing.assert_allclose(image / scale, b, atol=1e-4)


def test_double_backpropagation_gives_the_fisher_matrix():
    policy = LinearPolicy()
    columns = [policy.product(unit) for unit in tf.eye(9)]
    np.testing.assert_allclose(columns, policy.fisher, atol=1e-5)


def test_the_direction_matches_a_dense_solve():
    policy = LinearPolicy()
    expected = np.linalg.solve(policy.fisher + DAMPING * np.eye(9), policy.gradient)
    np.testing.assert_allclose(flatten(policy.direction(1.0, None)), expected, atol=1e-3)


@pytest.mark.parametrize("scale", [1.0, 1e-20])
def test_a_step_covers_the_target_distance_whatever_the_gradients_size(scale):
    policy = LinearPolicy()
    for variable, step in zip(policy.variables, policy.direction(scale, 1e-3), strict=True):
        variable.assign_sub(step)
    assert float(policy.distance()) == pytest.approx(1e-3, rel=0.05)


@pytest.mark.parametrize("target_distance", [None, 1e-3])
def test_a_zero_gradient_gives_a_zero_step(target_distance):
    np.testing.assert_array_equal(flatten(LinearPolicy().direction(0.0, target_distance)), 0)


def test_no_curvature_gives_a_finite_step():
    for damping in (0.0, DAMPING):
        (step,) = natural.natural_direction([tf.ones(3)], tf.zeros_like, damping, 5, 1e-3)
        assert np.isfinite(step).all()
