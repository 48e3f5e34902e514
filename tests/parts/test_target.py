import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.parts.rollouts import owner
from tfagents_lite.parts import Target

INPUTS = np.float32([[1, 2], [-3, 0.5], [0, 4]])


def make_model():
    layers = keras.layers
    inner = [layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(2)]
    return keras.Sequential([keras.Input((2,)), *inner])


def random_weights(model, seed):
    generator = np.random.default_rng(seed)
    return [np.float32(generator.uniform(0.5, 2, weight.shape)) for weight in model.weights]


@pytest.mark.parametrize(("tau", "every"), [(0.25, 1), (1.0, 1), (0.25, 3), (1.0, 3)])
def test_the_copy_follows_all_weights_and_statistics_and_never_moves_the_model(tau, every):
    model, twin = make_model(), make_model()
    wanted = random_weights(model, 0)
    model.set_weights(wanted)
    agent = owner()
    target = Target(agent, model, tau=tau, target_update_every=every)
    assert_array_equal(target(INPUTS), model(INPUTS))
    for update in range(1, 7):
        online = random_weights(model, update)
        model.set_weights(online)
        agent.optimizer.iterations.assign(update)
        target.follow()
        if update % every == 0:
            wanted = [old + tau * (new - old) for old, new in zip(wanted, online, strict=True)]
        twin.set_weights(wanted)
        assert_allclose(target(INPUTS, training=True), twin(INPUTS), rtol=1e-5, atol=1e-5)
        for kept, given in zip(model.get_weights(), online, strict=True):
            assert_array_equal(kept, given)
