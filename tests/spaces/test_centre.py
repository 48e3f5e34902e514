"""Numbers too large for float32, such as Unix times, stay distinct."""

import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tfagents_lite.policies import batching
from tfagents_lite.programs.compiling import to_litert, trace
from tfagents_lite.programs.litert import open_model
from tfagents_lite.spaces import tensors
from tfagents_lite.spaces.description import describe_codec, rebuild_codec, reconcile
from tfagents_lite.spaces.observations import Codec

NOW = 1_700_000_003
TIMES = [
    spaces.Box(-np.inf, np.inf, (2,), np.float64),
    spaces.Box(0, 2 * 10**9, (2,), np.int64),
    spaces.Box(-np.inf, np.inf, (2,), np.float32),
]


def settled(space, first):
    codec = Codec(space, spaces.Discrete(2), None)
    codec.settle_on(first)
    return codec


@pytest.mark.parametrize("space", TIMES)
def test_every_way_in_gives_the_seconds_since_the_first_observation(space):
    codec = settled(spaces.Dict(a=space), {"a": [NOW, 5]})
    codec.settle_on({"a": [2 * NOW, 5]})
    later, expected = np.array([[NOW + 10, 7], [NOW - 1, 0]]), [[10, 7], [-1, 0]]
    rebuilt = rebuild_codec(json.loads(json.dumps(describe_codec(codec))))
    reconcile(codec, other := settled(spaces.Dict(a=space), {"a": [NOW + 999, 5]}))
    for each in (codec, rebuilt, other):
        assert [each.pack({"a": row}, None)[0][0].tolist() for row in later] == expected
        assert batching.pack(each, {"a": later}, None)[0].tolist() == expected
        assert each.centred([later.astype(float)])[0].tolist() == expected
        assert tensors.pack(each, [tf.constant(later)], None)[0].numpy().tolist() == expected
    np.testing.assert_equal(codec.fields[0].read(np.float32(expected), np.int64), later)


def test_older_files_and_small_numbers_have_no_centre():
    described = describe_codec(settled(TIMES[0], [NOW, 5]))
    del described["centre"]
    (older := rebuild_codec(described)).settle_on([NOW, 5])
    assert older.centre == settled(TIMES[0], [1e6, 5]).centre == {}
    assert settled(TIMES[0], [NOW, np.nan]).centre is None


def test_goals_share_a_centre():
    codec = settled(spaces.Dict(a=TIMES[0], b=TIMES[0]), {"a": [NOW, 0], "b": [NOW + 60, 0]})
    codec.centre_on("a", ["a", "b"])
    assert codec.pack({"a": [NOW + 9, 0], "b": [NOW + 9, 0]}, None)[0].tolist() == [[9, 0, 9, 0]]


@pytest.mark.parametrize("sign", [1, -1])
def test_litert_centres_float64_as_numpy_does(sign):
    codec = settled(TIMES[0], [sign * 2**31, 5])
    times = sign * (2.0**31 + np.array([-0.25, 0, 10.125, -1e4 - 0.5, -(2**31), 0.5 - 2**31, 1e15]))
    given = np.column_stack([times, np.linspace(-3.3, 1e-9, len(times))])
    spec = tf.TensorSpec(given.shape, tf.float64)
    packing = trace(lambda x: tensors.pack(codec, [x], None, has_float64=False)[0], [spec])
    model = open_model(to_litert(packing))
    model.set_tensor(model.get_input_details()[0]["index"], given)
    model.invoke()
    found = model.get_tensor(model.get_output_details()[0]["index"])
    np.testing.assert_allclose(found, given - [sign * 2**31, 0], rtol=1e-6)
