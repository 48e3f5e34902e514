import keras
import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.networks.cells import Cells

LENGTH, BATCH, WIDTH = 6, 3, 4
FEATURES = np.random.default_rng(0).normal(size=(LENGTH, BATCH, WIDTH)).astype(np.float32)
ENDS = np.float32([[0, 1, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0]])


def make_memory(kind, widths, unrolled=False):
    memory = Cells(kind, widths, unrolled)
    memory.build((None, WIDTH))
    generator = np.random.default_rng(1)
    memory.set_weights([generator.normal(0, 0.5, w.shape) for w in memory.get_weights()])
    return memory


def unroll(memory, state, features=FEATURES):
    outputs = memory(tf.reshape(features, [-1, WIDTH]), state, tf.constant(ENDS))
    return [tf.reshape(x, [LENGTH, BATCH, -1]) for x in outputs]


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("unrolled", [False, True])
def test_stepwise_equals_unrolled_across_resets(kind, unrolled):
    memory = make_memory(kind, (5, 2), unrolled)
    learned = memory.initial.numpy()
    _, state = memory(tf.ones([BATCH, WIDTH]), tf.zeros([BATCH, memory.state_size]))
    outputs, states = unroll(memory, state)
    for t in range(LENGTH):
        output, state = memory(FEATURES[t], state)
        np.testing.assert_allclose(outputs[t], output, atol=1e-5)
        np.testing.assert_allclose(states[t], state, atol=1e-5)
        state = tf.where(ENDS[t, :, None] > 0, 0.0, state)
    np.testing.assert_array_equal(memory.initial, learned)


@pytest.mark.parametrize(
    ("kind", "layer"), [("gru", keras.layers.GRU), ("lstm", keras.layers.LSTM)]
)
def test_an_episode_equals_keras_layer_started_from_the_learned_state(kind, layer):
    memory, oracle = make_memory(kind, (5,)), layer(5, return_sequences=True, unroll=True)
    episode = FEATURES[None, 3:, 0]
    oracle.build(episode.shape)
    oracle.set_weights(memory.cells[0].get_weights())
    start = list(tf.reshape(memory.initial, [-1, 1, 5]))
    outputs, _ = unroll(memory, tf.ones([BATCH, memory.state_size]))
    np.testing.assert_allclose(outputs[3:, 0], oracle(episode, initial_state=start)[0], atol=1e-5)


def test_gradients_reach_the_initial_state_and_stop_at_an_episodes_start():
    memory, features = make_memory("gru", (5,)), tf.Variable(FEATURES)
    with tf.GradientTape() as tape:
        last = unroll(memory, tf.ones([BATCH, memory.state_size]), features)[0][-1, 0]
    slope, for_initial = tape.gradient(last, [features, memory.initial.value])
    assert slope.numpy()[:, 0].any(-1).tolist() == [False] * 3 + [True] * 3
    assert for_initial.numpy().all()
