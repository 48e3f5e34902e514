import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfagents_lite.ops import Random
from tfagents_lite.parts.replay.priorities import Priorities


def assign(tree, rows, priorities):
    tree.set(tf.constant(np.int32(rows)), tf.constant(np.float32(priorities)))


def draw(tree, size, beta=1.0):
    return [tensor.numpy() for tensor in tree.sample(Random(0, 0), size, beta)]


@pytest.mark.parametrize("size", [6, 32, 33, 1025, 100_000])
def test_rows_are_drawn_by_priority_and_weighted_against_it(size):
    tree, rows = Priorities(size), np.linspace(0, size - 1, 6).astype(int)
    assign(tree, rows, [50] * 6)
    priorities = np.array([1, 0, 4, 2, 0.5, 2.5])
    assign(tree, rows, priorities)
    drawn, weights = draw(tree, 20_000, beta=0.6)
    assert set(drawn) == set(rows[priorities > 0])
    chances = priorities / priorities.sum()
    assert_allclose([np.mean(drawn == row) for row in rows], chances, atol=0.012)
    wanted = (size * chances[np.searchsorted(rows, drawn)]) ** -0.6
    assert_allclose(weights, wanted / wanted.max(), rtol=1e-4)


def test_a_row_set_twice_in_one_batch_counts_once():
    tree = Priorities(100)
    assign(tree, [3, 3, 3, 70], [1, 1, 1, 1])
    assert np.mean(draw(tree, 10_000)[0] == 3) == pytest.approx(0.5, abs=0.02)


def test_a_huge_priority_leaves_no_trace_once_it_is_lowered():
    tree = Priorities(100)
    assign(tree, [3, 70], [1e20, 3e-3])
    assign(tree, [3], [1e-3])
    assert np.mean(draw(tree, 10_000)[0] == 3) == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_a_priority_that_is_not_finite_does_not_spoil_the_tree(broken):
    tree = Priorities(100)
    assign(tree, [3, 70], [broken, 1])
    drawn, weights = draw(tree, 100)
    assert set(drawn) == {3, 70}
    assert np.isfinite(weights).all()
