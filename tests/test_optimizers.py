import keras
import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.errors import SettingError
from tfagents_lite.optimizers import NaturalGradient, RMSProp

START = np.float32([1.0, -2.0, 0.5])
GRADIENTS = np.float32(np.random.default_rng(0).normal(size=(12, 3)) * [1e-3, 1, 30])


def descend(optimizer, gradients=GRADIENTS):
    variable = keras.Variable(START)
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient)], [variable])
    return variable.numpy()


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("momentum", [0.0, 0.8])
def test_rmsprop_matches_tensorflows_raw_operation(centered, momentum):
    variable, square, mean, velocity = map(tf.Variable, (START, START**0, 0 * START, 0 * START))
    slots = {"var": variable.handle, "ms": square.handle, "mom": velocity.handle}
    apply = tf.raw_ops.ResourceApplyRMSProp
    if centered:
        apply, slots["mg"] = tf.raw_ops.ResourceApplyCenteredRMSProp, mean.handle
    for gradient in GRADIENTS:
        apply(**slots, lr=0.05, rho=0.7, momentum=momentum, epsilon=0.01, grad=gradient)
    ours = RMSProp(0.05, rho=0.7, momentum=momentum, epsilon=0.01, centered=centered)
    np.testing.assert_allclose(descend(ours), variable, rtol=1e-5, atol=1e-6)


def test_rmsprop_starts_as_tensorflow_1s_optimizer_does():
    variable = tf.Variable(START)
    old = tf.compat.v1.train.RMSPropOptimizer(7e-4, decay=0.99, epsilon=1e-5)
    for gradient in GRADIENTS:
        old.apply_gradients([(tf.constant(gradient), variable)])
    np.testing.assert_allclose(descend(RMSProp()), variable, atol=1e-6)


def test_keras_takes_a_far_larger_first_step():
    def first_step(optimizer):
        return (START - descend(optimizer, np.full((1, 3), 0.1, np.float32)))[0]

    assert first_step(RMSProp(0.01)) == pytest.approx(0.01 * 0.1, rel=0.01)
    assert first_step(keras.optimizers.RMSprop(0.01, 0.99)) > 90 * first_step(RMSProp(0.01))


def test_rmsprop_takes_the_sparse_gradients_of_embeddings():
    variable = keras.Variable(START)
    RMSProp().apply([tf.IndexedSlices(tf.ones(2), tf.constant([1, 1]), [3])], [variable])
    np.testing.assert_array_equal(variable, descend(RMSProp(), np.float32([[0, 2, 0]])))


@pytest.mark.parametrize(
    "optimizer",
    [RMSProp(0.5, 0.8, 0.1, 1e-3, True), NaturalGradient(0.5, None, 0.3, 4, 2.0)],
    ids=["rmsprop", "natural"],
)
def test_keras_rebuilds_an_optimizer_with_its_arguments(optimizer):
    copy = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    plain = {name: v for name, v in vars(optimizer).items() if isinstance(v, int | float | None)}
    assert {name: vars(copy)[name] for name in plain} == plain
    assert float(copy.learning_rate) == 0.5


def test_each_agent_gets_an_unused_copy_of_an_optimizer():
    template = RMSProp(rho=0.5)
    first = descend(template)
    np.testing.assert_array_equal(descend(optimizers.create(template)), first)


def test_the_name_rmsprop_means_tensorflows():
    assert type(optimizers.create(optimizers.check("RMSprop"))) is RMSProp


def test_the_old_decay_argument_is_explained():
    with pytest.raises(TypeError, match="rho="):
        RMSProp(decay=0.99)


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (RMSProp, "rho", 1.5),
        (RMSProp, "epsilon", -1),
        (NaturalGradient, "target_distance", 0),
        (NaturalGradient, "solver_steps", 0),
    ],
)
def test_arguments_out_of_range_are_refused(kind, name, value):
    with pytest.raises(SettingError, match=f"{name} must be"):
        kind(**{name: value})
