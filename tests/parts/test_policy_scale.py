import keras
import pytest
import tensorflow as tf

from tfagents_lite.parts import PolicyScale


def scales_after(kls):
    part, scales = PolicyScale([]), []
    for kl in kls:
        part.adapt(tf.constant(kl), 0.01)
        scales.append(float(part.scale))
    return scales


def test_the_scale_moves_by_half_only_outside_the_band():
    scales = scales_after([0.01, 0.0199, 0.0051, 0.0201, 5.0, 0.0049, 0.0, 0.0])
    assert scales == pytest.approx([1, 1, 1, 1 / 1.5, 1 / 2.25, 1 / 1.5, 1, 1.5])


def test_the_scale_stops_at_both_clamps_and_comes_straight_back():
    assert scales_after([0.0] * 20 + [1.0])[-2:] == pytest.approx([100, 100 / 1.5])
    assert scales_after([1.0] * 60 + [0.0])[-2:] == pytest.approx([1e-8, 1.5e-8])


def test_a_rollout_that_only_accumulates_leaves_the_scale_alone():
    part = PolicyScale([])
    part.adapt(tf.constant(0.0), 0.01, just_updated=tf.constant(False))
    assert float(part.scale) == 1


def test_only_the_change_to_its_own_variables_is_scaled():
    own, other = keras.Variable(10.0), keras.Variable(10.0)
    part = PolicyScale([own])
    part.adapt(tf.constant(0.0), 0.01)
    with part.scaling():
        own.assign_add(2.0)
        other.assign_add(2.0)
    assert (own.numpy(), other.numpy()) == (13, 12)
