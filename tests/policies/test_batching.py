"""Batches against Gymnasium's own batching, and against packing one row at a time."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import utils

from tfagents_lite.errors import EnvError
from tfagents_lite.policies import batching
from tfagents_lite.spaces.observations import Codec

BOX, THREE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=-1)
PIXELS, CHOICES = spaces.Box(0, 255, (2,), np.uint8), spaces.MultiDiscrete([2, 3])
EITHER = spaces.OneOf([THREE, BOX])
SPACES = [
    THREE,
    spaces.Box(-1, 1, ()),
    EITHER,
    spaces.Tuple([THREE, THREE, THREE]),
    spaces.Dict(z=spaces.Tuple([PIXELS, EITHER]), b=spaces.MultiBinary([2, 2]), a=CHOICES),
]


def batch_of(space, members):
    return utils.concatenate(space, members, utils.create_empty_array(space, len(members)))


@pytest.mark.parametrize("space", SPACES)
def test_a_batch_packs_as_its_rows_do_and_actions_batch_as_gymnasium_would(space):
    codec = Codec(space, space, None)
    space.seed(0)
    members = [space.sample() for _ in range(3)]
    rows = zip(*(codec.pack(member, None) for member in members), strict=True)
    expected = tuple(map(np.concatenate, rows))
    for given in (batch_of(space, members), members):
        np.testing.assert_equal(batching.pack(codec, given, None), expected)
    codes = np.random.default_rng(0).integers(2, size=(3, codec.actions.width)).astype("f4")
    actions = batching.join(space, (leaf.decode(codes) for leaf in codec.actions.leaves))
    assert utils.batch_space(space, 3).contains(actions)
    np.testing.assert_equal(actions, batch_of(space, codec.actions.decode(codes)))


def test_masks_are_taken_in_each_form_that_vector_environments_give():
    flags, seen = np.array([[1, 0, 0, 1, 1], [0, 1, 1, 0, 0]]), np.zeros((2, 2))
    first, second = flags[:, :2], flags[:, 2:]
    info = {"b": second, "_b": np.ones(2, bool), "a": first, "_a": np.ones(2, bool)}
    for masks in (flags, flags > 0, tuple(flags), list(zip(first, second, strict=True)), info):
        (block,) = batching.pack(Codec(BOX, CHOICES, "info"), seen, masks)
        np.testing.assert_equal(block[:, 2:], flags)
    nested = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
    for space, masks in ((spaces.MultiBinary(5), flags), (nested, (first, second))):
        codec = Codec(spaces.Dict(x=BOX, action_mask=space), CHOICES, "observation")
        (block,) = batching.pack(codec, {"x": seen, "action_mask": masks}, None)
        np.testing.assert_equal(block[:, 2:], flags)


@pytest.mark.parametrize(
    ("space", "given", "message"),
    [
        (BOX, [[0, 0], [0, np.nan]], "row 1, holds NaN"),
        (BOX, [[0, 0], [0, 1e300]], "row 1, holds 1e.300"),
        (BOX, [[0, 0], [0]], r"row 1, has shape \(1,\)"),
        (BOX, [[0, 0], ["a", "b"]], "row 1, is not numeric"),
        (BOX, np.zeros(2), r"row 0, has shape \(\)"),
        (BOX, (np.zeros((2, 2)), {}), "pass only the observations"),
        (THREE, 1, "needs one row for each"),
        (THREE, [0, 2], "row 1, holds 2"),
        (THREE, [0, 0.5], "row 1, holds 0.5"),
        (PIXELS, [[0, 0], [0, 256]], "row 1, holds 256"),
        (spaces.Dict(a=THREE, b=THREE), {"a": [0]}, "no key or column 'b'"),
        (spaces.Dict(a=THREE, b=THREE), {"a": [0, 0], "b": [0]}, "has 1 rows"),
        (spaces.Tuple([THREE, THREE]), ([0],), "tuple of 2 arrays"),
    ],
)
def test_a_bad_batch_is_refused_with_its_row(space, given, message):
    with pytest.raises(EnvError, match=message):
        batching.pack(Codec(space, THREE, None), given, None)


@pytest.mark.parametrize(
    ("source", "masks", "message"),
    [
        (None, [[1, 1, 1]] * 2, "has no masks"),
        ("info", None, "Pass action_masks="),
        ("info", [[1, 1, 1]] * 3, "has 3 rows"),
        ("info", [[1, 1]] * 2, r"row 0, has shape \(2,\)"),
        ("info", [[1, 1, 1], [0, 2, 0]], "row 1, holds 2"),
        ("info", [[1, 1, 1], [0, 0, 0]], "row 1, .* no legal action"),
    ],
)
def test_bad_masks_are_refused(source, masks, message):
    with pytest.raises(EnvError, match=message):
        batching.pack(Codec(THREE, THREE, source), [0, 0], masks)
