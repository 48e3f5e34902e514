import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tfagents_lite.networks import PlaneEncoder
from tfagents_lite.spaces import CompositeAction, FeaturePlanes, Position

PLANES = {"owner": 3, "health": "scalar", "kind": 5, "energy": "scalar"}
HEIGHT, WIDTH = 9, 13


def sample(size):
    space = FeaturePlanes(PLANES, size)
    space.seed(0)
    return space.sample()[None]


@pytest.mark.parametrize("size", [(), (3, 5)], ids=["vector", "map"])
def test_categories_are_looked_up_and_scalars_become_logarithms(size):
    encoder, x = PlaneEncoder([3, 0, 5, 0]), sample(size)
    found = encoder(x)
    owners, kinds = encoder.get_weights()
    ids, logs = x.astype(int), np.log1p(x)
    parts = [owners[ids[..., 0]], logs[..., 1:2], kinds[ids[..., 2]], logs[..., 3:]]
    np.testing.assert_allclose(found, np.concatenate(parts, -1), atol=1e-6)
    assert encoder.compute_output_shape(x.shape) == found.shape


@pytest.mark.parametrize(("plane", "channels"), [(0, [0, 1]), (1, [2]), (2, [3, 4]), (3, [5])])
def test_each_feature_moves_only_its_own_channels_at_its_own_cell(plane, channels):
    encoder, x = PlaneEncoder([3, 0, 5, 0], embedding_size=2), np.zeros((1, 3, 5, 4), np.float32)
    changed = x.copy()
    changed[0, 1, 4, plane] = 2
    moved = np.argwhere(encoder(changed).numpy() != encoder(x).numpy())
    assert moved.tolist() == [[0, 1, 4, channel] for channel in channels]


def test_every_embedding_gets_a_gradient():
    encoder = PlaneEncoder([3, 0, 5, 0])
    with tf.GradientTape() as tape:
        output = encoder(sample((3, 5)))
    slopes = tape.gradient(output, encoder.trainable_weights)
    assert [slope.numpy().any() for slope in slopes] == [True, True]


def test_the_layer_survives_a_keras_file(tmp_path):
    model = keras.Sequential([keras.Input((3, 5, 4)), PlaneEncoder(np.array([3, 0, 5, 0]), 6)])
    model.save(tmp_path / "planes.keras")
    loaded, x = keras.models.load_model(tmp_path / "planes.keras"), sample((3, 5))
    np.testing.assert_array_equal(loaded(x), model(x))


def test_wrong_declarations_are_refused():
    with pytest.raises(ValueError, match=r"3 planes.*has 4"):
        PlaneEncoder([3, 0, 5])(sample(()))
    with pytest.raises(ValueError, match="categories must be a whole number"):
        PlaneEncoder([3, "scalar"])


class Board(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        screen=FeaturePlanes(PLANES, (HEIGHT, WIDTH)),
        minimap=FeaturePlanes({"owner": 3}, (4, 3)),
        player=FeaturePlanes({"race": 3, "gold": "scalar"}),
    )
    action_space = CompositeAction({"move": ["to"]}, {"to": Position(HEIGHT, WIDTH)})

    def reset(self, *, seed=None, options=None):
        return blank(), {}


def blank():
    return {key: np.zeros(s.shape, np.float32) for key, s in Board.observation_space.items()}


@pytest.fixture(scope="module")
def fully_conv():
    agent = tfl.A2C(Board, hidden=(8,), n_envs=1, seed=0, run_eagerly=True)
    # With positive weights, a cell's score grows with what is near it and with nothing else.
    agent.network.set_weights([np.abs(w) for w in agent.network.get_weights()])
    return agent


def test_fully_conv_reads_every_feature_of_every_field(fully_conv):
    values = [fully_conv.value(blank())]
    for key, space in Board.observation_space.items():
        for plane in range(space.shape[-1]):
            observation = blank()
            observation[key][..., plane] = 1
            values.append(fully_conv.value(observation))
    assert len(set(values)) == len(values) == 8


@pytest.mark.parametrize("cell", [(3, 9), (5, 3)])
def test_a_position_is_the_cell_of_a_map_that_is_not_square(fully_conv, cell):
    observation = blank()
    observation["screen"][(*cell, 1)] = 1e30
    assert np.abs(fully_conv.act(observation)["to"] - cell).max() <= 1
