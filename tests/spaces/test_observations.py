import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings

from tests.spaces.strategies import nested_spaces, samples
from tfagents_lite.errors import EnvError
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.spaces import tensors, tree
from tfagents_lite.spaces.observations import Codec


def codec_of(space):
    return Codec(space, spaces.Discrete(2), None)


def encode(codec, observation):
    encoded = Encoder(codec, False)(tuple(map(tf.constant, codec.pack(observation, None))), {})
    return [x.numpy()[0] for x in (encoded.values() if codec.is_nested else [encoded])]


def reverse_keys(value):
    if isinstance(value, dict):
        return {key: reverse_keys(value[key]) for key in reversed(value)}
    return tuple(map(reverse_keys, value)) if isinstance(value, tuple) else value


@settings(max_examples=150)
@given(nested_spaces())
def test_an_observation_can_be_read_back_from_its_blocks(space):
    codec = codec_of(space)
    assert len({field.key for field in codec.fields}) == len(codec.fields)
    for observation in samples(space, 3):
        blocks, leaves = codec.pack(observation, None), []
        for field in codec.fields:
            stored = blocks[field.block][0, field.columns].reshape(field.shape)
            leaves.append(
                np.asarray(stored + field.low * 1 if field.kind == "discrete" else stored)
            )
        back = tree.join(space, iter(leaves))
        tf.nest.map_structure(
            lambda a, b: np.testing.assert_array_equal(a, np.float32(b)), back, observation
        )
        np.testing.assert_equal(codec.pack(reverse_keys(observation), None), blocks)


@settings(max_examples=60)
@given(nested_spaces(one_of=False))
def test_tensors_are_packed_as_arrays_are(space):
    codec, observation = codec_of(space), samples(space, 1)[0]
    leaves = [tf.constant(np.asarray(leaf)[None]) for leaf in tree.split(space, observation, "")]
    packed = tuple(block.numpy() for block in tensors.pack(codec, leaves, None))
    np.testing.assert_equal(packed, codec.pack(observation, None))


@settings(max_examples=60)
@given(nested_spaces(max_leaves=1, one_of=False))
def test_a_network_sees_what_gymnasiums_flatten_gives(space):
    codec, observation = codec_of(space), samples(space, 1)[0]
    for field, seen, value in zip(
        codec.fields, encode(codec, observation), tree.split(space, observation, ""), strict=True
    ):
        expected = spaces.flatten(field.space, value).astype("f4")
        scale = field.high.max() if field.space.dtype == np.uint8 else 1
        np.testing.assert_allclose(seen.ravel(), expected / scale, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((84, 84, 3), (0, 1, 2)),
        ((210, 160, 3), (0, 1, 2)),
        ((7, 7, 3), (0, 1, 2)),
        ((8, 8, 12), (0, 1, 2)),
        ((12, 8, 8), (1, 2, 0)),
        ((3, 64, 48), (1, 2, 0)),
        ((4, 84, 84), (1, 2, 0)),
        ((20, 30), (0, 1)),
        ((4, 20, 30, 3), (1, 2, 0, 3)),
        ((4, 3, 20, 30), (2, 3, 0, 1)),
    ],
)
@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(0, 255, np.uint8), (0, 1, np.float32), (-1, 1, np.float32)]
)
def test_images_arrive_scaled_with_channels_last(shape, order, low, high, dtype):
    space = spaces.Box(low, high, shape, dtype)
    codec, image = codec_of(space), samples(space, 1)[0]
    expected = image.transpose(order) / high
    assert (codec.fields[0].kind, codec.blocks) == ("image", [(image.size, image.dtype.name)])
    np.testing.assert_allclose(
        encode(codec, image)[0], expected.reshape(*expected.shape[:2], -1), rtol=1e-6
    )


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (4, 128), np.uint8),
        spaces.Box(0, 1, (8, 10)),
        spaces.Box(0, 1, (3, 3, 2)),
        spaces.Box(-np.inf, np.inf, (20, 20, 3)),
    ],
)
def test_tables_and_tiny_boards_are_no_images(space):
    assert codec_of(space).fields[0].kind != "image"


@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (2,)), spaces.Discrete(3)])
def test_passing_all_of_resets_result_is_explained(space):
    with pytest.raises(EnvError, match="pass only the observation"):
        codec_of(space).pack((space.sample(), {}), None)
