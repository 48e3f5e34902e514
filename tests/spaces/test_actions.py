import itertools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import assume, given, settings

from tests.spaces.strategies import nested_spaces
from tfagents_lite.spaces import Position, tensors, tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.table import ActionTable


def random_codes(codec, count=8):
    generator = np.random.default_rng(0)
    choices = generator.integers(codec.sizes or 1, size=(count, len(codec.sizes)))
    return np.hstack([choices, generator.normal(0, 2, (count, codec.continuous))]).astype("f4")


@settings(max_examples=150)
@given(nested_spaces())
def test_every_code_decodes_to_a_member_of_the_space(space):
    codec = ActionCodec(space)
    assert all(map(space.contains, codec.decode(random_codes(codec))))


@settings(max_examples=60)
@given(nested_spaces(one_of=False))
def test_tensors_decode_as_arrays_do(space):
    codec = ActionCodec(space)
    codes = random_codes(codec)
    for leaf in codec.leaves:
        found = tensors.decode_leaf(leaf, tf.constant(codes))
        np.testing.assert_allclose(found, leaf.decode(codes), rtol=1e-3, atol=1e-4)


@settings(max_examples=60)
@given(nested_spaces(max_leaves=3, one_of=False))
def test_a_table_lists_each_code_once_and_finds_it_again(space):
    codec = ActionCodec(space)
    assume(codec.bounded and np.prod([*codec.sizes, 3.0**codec.continuous]) <= 4096)
    table = ActionTable(codec, grid_points=3)
    codes = table.codes(tf.range(table.size))
    options = [range(size) for size in codec.sizes] + [(-1, 0, 1)] * codec.continuous
    np.testing.assert_array_equal(codes, list(itertools.product(*options)))
    np.testing.assert_array_equal(table.index(codes), range(table.size))


@pytest.mark.parametrize(
    ("space", "codes", "actions"),
    [
        (spaces.Discrete(3, start=-1), [0, 2], [-1, 1]),
        (spaces.Box(2, 10, ()), [-5, -1, 0.5, 1, 5], [2, 2, 8, 10, 10]),
        (spaces.Box(0, 1000, (), np.int32), [-1, 0.0013, 1], [0, 501, 1000]),
        (spaces.Box(-np.inf, np.inf, ()), [-7, 0], [-7, 0]),
        (spaces.Box(5, np.inf, ()), [-2, 0, 3], [5, 6, 9]),
        (spaces.Box(-np.inf, -5, ()), [-3, 0, 2], [-9, -6, -5]),
        (Position(2, 3), [1, 3, 5], [[0, 1], [1, 0], [1, 2]]),
    ],
)
def test_codes_mean_what_the_manual_says(space, codes, actions):
    codec, codes = ActionCodec(space), np.float32(codes)[:, None]
    np.testing.assert_array_equal(codec.decode(codes), actions)
    np.testing.assert_array_equal(tensors.decode_leaf(codec.leaves[0], tf.constant(codes)), actions)


def test_a_nested_mask_lines_up_with_the_choices_whatever_the_order_of_keys():
    parts = [
        ("z", spaces.Discrete(2)),
        ("m", spaces.Box(0, 1)),
        ("a", spaces.MultiDiscrete([2, 3])),
    ]
    codec = ActionCodec(spaces.Dict(parts))
    table = ActionTable(codec, grid_points=2)
    mask = codec.flatten_mask({"z": [0, 1], "m": None, "a": ([1, 0], [0, 0, 1])})
    legal = table.legal(tf.constant(mask[None], tf.float32))[0]
    actions = codec.decode(table.codes(tf.where(legal > 0)[:, 0]).numpy())
    found = [np.hstack(tree.split(codec.space, action, "")).tolist() for action in actions]
    assert found == [[0, 2, 0, 1], [0, 2, 1, 1]]
