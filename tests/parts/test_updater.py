import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.parts.rollouts import owner
from tfagents_lite.optimizers import RMSProp
from tfagents_lite.parts.updater import Updater

OPTIMIZERS = keras.optimizers


@pytest.fixture(autouse=True, params=[1000, 0], ids=["joined", "apart"])
def most_joined(request, monkeypatch):
    monkeypatch.setattr("tfagents_lite.parts.updater.MOST_JOINED", request.param)


def make_weights(**options):
    layer = keras.layers.Dense(2, **options)
    layer.build((None, 3))
    layer.set_weights([np.arange(6.0).reshape(3, 2) - 2, np.array([4.0, -1.0])])
    return layer.weights


class Halving(OPTIMIZERS.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 * 0.5 ** tf.cast(step, tf.float32)


class Stubborn(OPTIMIZERS.SGD):
    """Its one argument is missing from its configuration."""

    def __init__(self, share):
        super().__init__(0.1)
        self.share = share

    def update_step(self, gradient, variable, learning_rate):
        super().update_step(self.share * gradient, variable, learning_rate)


def sparing_biases(optimizer):
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


def loss_of(weights):
    return tf.reduce_sum(tf.sin(weights[0]) * weights[1])


def minimize(updater, weights, **options):
    with tf.GradientTape() as tape:
        loss = loss_of(weights)
    return updater.minimize(tape, loss, **options)


@pytest.mark.parametrize(
    ("make_optimizer", "layer_options"),
    [
        (lambda: OPTIMIZERS.Adam(0.1), {}),
        (lambda: OPTIMIZERS.Adam(0.1, weight_decay=0.5), {}),
        (lambda: OPTIMIZERS.AdamW(0.1, weight_decay=0.5), {}),
        (lambda: OPTIMIZERS.Lamb(0.1), {}),
        (lambda: OPTIMIZERS.SGD(0.1, momentum=0.9, nesterov=True), {}),
        (lambda: OPTIMIZERS.SGD(0.1, clipnorm=0.5), {}),
        (lambda: OPTIMIZERS.SGD(0.1, use_ema=True, ema_overwrite_frequency=2), {}),
        (lambda: OPTIMIZERS.SGD(0.1, global_clipnorm=0.5), {}),
        (lambda: OPTIMIZERS.SGD(0.1, clipvalue=0.5), {}),
        (lambda: OPTIMIZERS.SGD(0.1, loss_scale_factor=1024, clipnorm=0.5), {}),
        (lambda: OPTIMIZERS.LossScaleOptimizer(OPTIMIZERS.SGD(0.1), dynamic_growth_steps=2), {}),
        (lambda: OPTIMIZERS.Adam(0.1, gradient_accumulation_steps=2), {}),
        (lambda: OPTIMIZERS.Nadam(Halving()), {}),
        (lambda: OPTIMIZERS.SGD(lambda: 0.05), {}),
        (lambda: sparing_biases(OPTIMIZERS.AdamW(0.1, weight_decay=0.5)), {}),
        (lambda: Stubborn(0.25), {}),
        (lambda: RMSProp(0.1, momentum=0.5, centered=True), {}),
        (lambda: OPTIMIZERS.SGD(0.1), {"kernel_constraint": "non_neg"}),
        (lambda: OPTIMIZERS.SGD(0.1), {"kernel_regularizer": "l2"}),
    ],
)
def test_steps_are_those_of_the_keras_optimizer_used_directly(make_optimizer, layer_options):
    ours, theirs = make_weights(**layer_options), make_weights(**layer_options)
    updater, optimizer = Updater(owner(), ours, optimizer=make_optimizer()), make_optimizer()
    penalty = 0.01 if "kernel_regularizer" in layer_options else 0.0
    for _ in range(3):
        minimize(updater, ours)
        with tf.GradientTape() as tape:
            loss = loss_of(theirs) + penalty * tf.reduce_sum(tf.square(theirs[0]))
            loss = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(loss, theirs), theirs)
    for one, other in zip(ours, theirs, strict=True):
        assert_allclose(one.numpy(), other.numpy(), atol=1e-5)


def test_a_refused_step_changes_neither_weights_nor_optimizer():
    weights = make_weights()
    updater = Updater(owner(), weights, optimizer=OPTIMIZERS.Adam(0.1))
    state = [*weights, *updater.optimizer.variables]
    before = [variable.numpy() for variable in state]
    assert minimize(updater, weights, only_if=tf.constant(False)) > 0
    for variable, value in zip(state, before, strict=True):
        assert (variable.numpy() == value).all()


def test_the_accumulated_sum_is_clipped_and_not_its_parts():
    weights = make_weights()
    before = np.concatenate([np.ravel(weight) for weight in weights])
    updater = Updater(
        owner(max_grad_norm=0.1), weights, optimizer=OPTIMIZERS.SGD(1.0), accumulate=3
    )
    norms = [float(minimize(updater, weights)) for _ in range(3)]
    assert norms[2] == pytest.approx(3 * norms[0])
    moved = np.concatenate([np.ravel(weight) for weight in weights]) - before
    assert np.linalg.norm(moved) == pytest.approx(0.1, rel=1e-4)


def test_a_loss_that_is_no_scalar_is_refused():
    weights = make_weights()
    with tf.GradientTape() as tape:
        loss = tf.square(weights[1])
    with pytest.raises(ValueError, match="scalar"):
        Updater(owner(), weights).minimize(tape, loss)


def test_an_overflow_under_loss_scaling_is_skipped_and_lowers_the_scale():
    weights = make_weights()
    scaled = OPTIMIZERS.LossScaleOptimizer(OPTIMIZERS.SGD(0.1), initial_scale=2.0**127)
    updater, before = Updater(owner(), weights, optimizer=scaled), weights[0].numpy()
    assert np.isfinite(minimize(updater, weights))
    assert (weights[0].numpy() == before).all()
    assert float(updater.optimizer.dynamic_scale) == 2.0**126


@pytest.mark.parametrize("options", [{}, {"weight_decay": 1e-9}], ids=["one vector", "each"])
def test_freezing_one_weight_leaves_the_others_momentum(options):
    ours, theirs = make_weights(), make_weights()
    optimizer = OPTIMIZERS.SGD(0.1, momentum=0.9, **options)
    updater = Updater(owner(), ours, optimizer=optimizer)
    for trained in (theirs, theirs[1:]):
        minimize(updater, ours)
        with tf.GradientTape() as tape:
            loss = loss_of(theirs)
        optimizer.apply(tape.gradient(loss, trained), trained)
        ours[0].trainable = False
        updater.retarget()
    for one, other in zip(ours, theirs, strict=True):
        assert_allclose(one.numpy(), other.numpy(), atol=1e-5)


def test_an_unfrozen_weight_starts_with_steps_of_the_usual_length():
    weights = make_weights()
    weights[1].trainable = False
    updater = Updater(owner(), weights, optimizer=OPTIMIZERS.Adam(0.01))

    def step():
        with tf.GradientTape() as tape:
            loss = sum(map(tf.reduce_sum, weights))
        updater.minimize(tape, loss)

    step()
    for slot in updater.optimizer.variables[2:]:  # as after a long run on gradients of 1
        slot.assign(tf.ones_like(slot))
    updater.optimizer.iterations.assign(100_000)
    weights[1].trainable, before = True, weights[1].numpy()
    updater.retarget()
    for _ in range(10):
        step()
    assert 0.01 < (before - weights[1].numpy()).max() <= 10 * 0.01
