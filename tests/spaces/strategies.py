"""Hypothesis strategies for the fixed-size Gymnasium spaces."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

_SHAPES = st.sampled_from([(), (1,), (3,), (2, 3), (2, 1, 2)])
_STARTS = st.integers(-5, 5)
_FLOAT_BOUNDS = [(-1, 1), (0, 0.1), (-3, 700), (2, 2), (-np.inf, np.inf), (0, np.inf)]
_KEYS = st.sampled_from(["a", "b", "z", "a_0", "left arm", "x/y", "größe"])


@st.composite
def _multi_discretes(draw):
    shape = draw(st.sampled_from([(1,), (3,), (2, 2)]))

    def array(elements):
        size = int(np.prod(shape))
        return np.reshape(draw(st.lists(elements, min_size=size, max_size=size)), shape)

    dtype = draw(st.sampled_from([np.int64, np.int32, np.int8]))
    return spaces.MultiDiscrete(array(st.integers(1, 4)), dtype, start=array(_STARTS))


@st.composite
def _boxes(draw):
    dtype, bounds = draw(
        st.sampled_from([
            (np.float32, _FLOAT_BOUNDS),
            (np.float64, _FLOAT_BOUNDS),
            (np.float16, _FLOAT_BOUNDS),
            (np.int64, [(-2, 3), (-1000, 1000)]),
            (np.int8, [(0, 1), (-128, 127)]),
            (np.uint8, [(1, 4), (0, 255)]),
            (np.bool_, [(0, 1)]),
        ])
    )  # fmt: skip
    return spaces.Box(*draw(st.sampled_from(bounds)), draw(_SHAPES), dtype)


def leaf_spaces():
    return st.one_of(
        st.builds(spaces.Discrete, st.integers(1, 6), start=_STARTS),
        _multi_discretes(),
        st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
        _boxes(),
    )


def nested_spaces(max_leaves=5, one_of=True):
    """Leaves, alone or in Dicts, Tuples and OneOfs. Each serves as observation and as action."""

    def containers(parts):
        sequences = st.lists(parts, min_size=1, max_size=3)
        items = st.dictionaries(_KEYS, parts, min_size=1, max_size=3)
        # From pairs, so that Dict keeps the drawn order of its keys.
        kinds = [items.map(lambda d: spaces.Dict(list(d.items()))), sequences.map(spaces.Tuple)]
        return st.one_of(*kinds, *[sequences.map(spaces.OneOf)] * one_of)

    return st.recursive(leaf_spaces(), containers, max_leaves=max_leaves)


def samples(space, count, seed=0):
    space.seed(seed)
    return [space.sample() for _ in range(count)]
