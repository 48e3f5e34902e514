"""The variants in benchmarks/why_not_learning.py must have the faults that their labels name."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from benchmarks.why_not_learning import VARIANTS, Trainer, loss, make_model, table_row

OBSERVATIONS = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
ACTIONS, RETURNS = tf.constant([0, 1, 1]), tf.constant([1.0, -2.0, 0.5])


def loss_of(name, observations=OBSERVATIONS, returns=RETURNS):
    variant = VARIANTS[name]
    return float(loss(variant, *make_model(variant, 0)(observations), ACTIONS, returns))


@pytest.mark.parametrize("name", ["slicing", "one_hot"])
def test_a_mere_respelling_has_the_references_loss(name):
    assert loss_of(name) == pytest.approx(loss_of("reference"))


def test_the_late_binding_lambda_reads_the_last_feature_four_times():
    assert loss_of("late_binding") == pytest.approx(loss_of("reference", OBSERVATIONS[:, [3] * 4]))


def test_only_one_hot_times_log_breaks_on_a_masked_action():
    assert np.isfinite(loss_of("masked"))
    assert np.isnan(loss_of("masked_one_hot"))


def test_column_values_are_pulled_to_the_mean_return():
    values = tf.Variable([[3.0], [0.0], [-1.0]])
    with tf.GradientTape() as tape:
        total = loss(VARIANTS["column_values"], tf.zeros([3, 2]), values, ACTIONS, RETURNS)
    assert_allclose(tape.gradient(total, values), (values - np.mean(RETURNS)) / 3, atol=1e-6)


def test_a_run_depends_on_its_seed_and_not_on_the_runs_before_it():
    trainer = Trainer(VARIANTS["reference"])
    first, other, again = (trainer.run(seed, 6000).tolist() for seed in (0, 1, 0))
    assert first == again != other


def test_a_row_counts_solved_and_broken_runs():
    scores = np.array([[100, 500], [300, 300], [100, np.nan]])
    assert list(table_row("A", scores).values()) == ["A", "217 ± 83", 300, 1, 1]
