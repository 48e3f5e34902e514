import json

import pytest
from gymnasium import spaces
from hypothesis import given, settings

from tests.spaces.strategies import nested_spaces, samples
from tfagents_lite.envs import Beacon
from tfagents_lite.spaces import FeaturePlanes
from tfagents_lite.spaces.description import describe, rebuild


def through_json(space):
    return rebuild(json.loads(json.dumps(describe(space), allow_nan=False)))


@settings(max_examples=150)
@given(nested_spaces())
def test_a_space_survives_json(space):
    rebuilt = through_json(space)
    assert describe(rebuilt) == describe(space)
    assert all(map(rebuilt.contains, samples(space, 3)))
    assert all(map(space.contains, samples(rebuilt, 3)))


def test_declarations_survive_json():
    env = Beacon()
    screen = through_json(env.observation_space)["screen"]
    assert list(screen.planes.items()) == [("occupant", 3), ("selected", 2), ("height", "scalar")]
    assert screen == env.observation_space["screen"]
    actions = through_json(env.action_space)
    assert actions.functions == {"no_op": [], "select": [], "move": ["pace", "target"]}
    assert repr(actions["target"]) == "Position(6, 10)"


def test_a_false_size_is_refused_before_allocation():
    box = {**describe(spaces.Box(0, 1)), "shape": [10**6, 10**6]}
    planes = describe(FeaturePlanes({str(i): 2 for i in range(1000)}, (1, 1)))
    for description in (box, {**planes, "shape": [4000, 4000, 1]}):
        with pytest.raises(ValueError, match="claims more than"):
            rebuild(description)
