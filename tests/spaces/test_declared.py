import numpy as np
import pytest
from gymnasium import spaces

from tests.spaces.strategies import samples
from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import CompositeAction, FeaturePlanes, Position
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import Codec

PLANES = FeaturePlanes({"owner": 3, "health": "scalar"}, (2, 4))
ORDERS = CompositeAction({"wait": [], "go": ["to", "fast"], "say": "word"},
                         {"word": 4, "to": Position(2, 4), "fast": 2})  # fmt: skip


def test_samples_of_planes_are_whole_categories_and_any_quantity():
    drawn = np.array(samples(PLANES, 10))
    assert all(map(PLANES.contains, drawn))
    assert set(drawn[..., 0].ravel()) == {0, 1, 2}
    assert (drawn[..., 1] % 1).all()


@pytest.mark.parametrize(("cell", "shown"), [([3, 0], "3"), ([0, -2], "-2")])
def test_a_value_outside_its_plane_is_refused(cell, shown):
    with pytest.raises(EnvError, match=f"holds {shown}, which is outside FeaturePlanes"):
        Codec(PLANES, ORDERS, None).pack(np.broadcast_to(cell, PLANES.shape), None)


def test_a_composite_action_masks_its_functions_and_knows_which_arguments_count():
    codec = ActionCodec(ORDERS)
    assert (codec.sizes, codec.mask_sizes) == ([3, 2, 8, 4], [3])
    assert codec.usage.tolist() == [[0, 0, 0], [1, 1, 0], [0, 0, 1]]
    (action,) = codec.decode(np.float32([[1, 0, 6, 3]]))
    np.testing.assert_equal(action, {"function": 1, "fast": 0, "to": [1, 2], "word": 3})
    assert ORDERS.contains(action)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: FeaturePlanes({}), "needs a dict"),
        (lambda: FeaturePlanes(["owner"]), "needs a dict"),
        (lambda: FeaturePlanes({"a": 1}), "'a' needs \"scalar\" or 2 or more"),
        (lambda: FeaturePlanes({"a": 2.5}), "'a' needs"),
        (lambda: FeaturePlanes({"a": "float"}), "'a' needs"),
        (lambda: FeaturePlanes({"a": 2}, 8), r"size of \(height, width\)"),
        (lambda: FeaturePlanes({"a": 2}, (8, 0)), r"size of \(height, width\)"),
        (lambda: Position(0, 3), "height and width of 1 or more"),
        (lambda: CompositeAction({}, {}), "needs a dict of functions"),
        (lambda: CompositeAction({"f": []}, {"function": 2}), 'no argument named "function"'),
        (lambda: CompositeAction({"f": ["x"]}, {}), r"'f' uses undeclared arguments \['x'\]"),
        (lambda: CompositeAction({"f": ["x"]}, {"x": (2, 4)}), "'x' needs a number .* Position"),
        (lambda: ActionCodec(spaces.Tuple([ORDERS])), "must be the whole action space"),
    ],
)
def test_a_wrong_declaration_says_what_it_needs(declare, message):
    with pytest.raises(EnvError, match=message):
        declare()
