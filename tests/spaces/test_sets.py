"""Sets and graphs as blocks, and as what a network sees."""

import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, Sequence
from hypothesis import given

import tfagents_lite as tfl
from tests.spaces.strategies import nested_spaces, samples
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.networks.sets import SUM_SCALE, Messages
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.policies import batching
from tfagents_lite.spaces import Pick, tensors
from tfagents_lite.spaces.description import describe_codec, rebuild_codec, reconcile
from tfagents_lite.spaces.observations import Codec

ROW = Box(0, 99, (2,))
JOBS = Dict(jobs=Sequence(ROW, stack=True), clock=Box(0, 99, (1,)))
BOTH = Dict(job=Pick("jobs"), machine=Discrete(2))


def jobs(count):
    return {"jobs": np.arange(1, 2 * count + 1, dtype="f4").reshape(-1, 2), "clock": [5]}


def packed(codec, observation, mask=None):
    return codec.fitting(lambda roomy: roomy.pack(observation, mask))


def assert_same(one, other):
    for a, b in zip(*(tf.nest.flatten(x) for x in (one, other)), strict=True):
        np.testing.assert_array_equal(*(x if x is None else np.float32(x) for x in (a, b)))


@pytest.mark.parametrize("kind", ["stacked", "loose", "graph"])
@given(nested_spaces(max_leaves=3, one_of=False))
def test_any_rows_come_back_from_their_blocks_and_from_wider_ones(kind, rows):
    space = Graph(rows, rows) if kind == "graph" else Sequence(rows, stack=kind == "stacked")
    for observation in samples(space, 2):
        codec, blocks = packed(Codec(space, Pick(), None), observation)
        wider = codec.resized({key: n + 3 for key, n in codec.capacities.items()})
        wider = rebuild_codec(json.loads(json.dumps(describe_codec(wider))))
        assert reconcile(codec, wider) is None
        np.testing.assert_equal(wider.relay(blocks, codec), wider.pack(observation, None))
        assert_same(codec.fields[0].read(blocks[0])[0], observation)
        np.testing.assert_equal(batching.pack(codec, [observation], None), blocks)


@pytest.mark.parametrize(
    ("count", "mask", "legal"),
    [
        (3, None, [0, 1, 2, 8, 9]),
        (3, [1, 0, 1, 0, 1], [0, 2, 9]),
        (3, {"machine": [0, 1], "job": [1, 0, 1]}, [0, 2, 9]),
        (0, None, [0, 8, 9]),
        (0, {"machine": [1, 0], "job": []}, [0, 8]),
    ],
)
def test_only_rows_that_exist_and_are_allowed_can_be_picked(count, mask, legal):
    codec = Codec(JOBS, BOTH, mask and "info")
    (floats,) = codec.pack(jobs(count), mask)
    assert np.flatnonzero(codec.legal(floats)).tolist() == legal
    assert np.flatnonzero(tensors.mask(codec, tf.constant(floats))).tolist() == legal
    np.testing.assert_equal(batching.pack(codec, [jobs(count)], mask and [mask])[0], floats)
    wider = codec.resized({"jobs": 12})
    moved = wider.legal(wider.relay([floats], codec)[0])
    assert np.flatnonzero(moved).tolist() == [i + 4 * (i >= 8) for i in legal]


def test_statistics_are_of_the_rows_that_are_present():
    codec = Codec(JOBS, Pick("jobs"), None)
    blocks, encoder = batching.pack(codec, [jobs(2), jobs(0), jobs(2)], None), Encoder(codec, True)
    encoder.update([tf.constant(blocks[0])], tf.ones(3))
    seen = encoder([tf.constant(blocks[0])], {})
    np.testing.assert_allclose(seen["jobs"][0], [[-1, -1], [1, 1]] + [[0, 0]] * 6, atol=1e-5)
    assert seen["jobs_present"].numpy().sum(1).tolist() == [2, 0, 2]


def test_padding_is_what_is_all_zero_and_forbidden():
    codec = Codec(Dict(jobs=Box(0, 9, (4, 2))), Discrete(4), "info", items="jobs")
    blocks = codec.pack({"jobs": [[0, 0], [0, 0], [1, 0], [1, 2]]}, [1, 0, 0, 1])
    seen = Encoder(codec, False)([tf.constant(blocks[0])], {})
    assert seen["jobs_present"][0].numpy().tolist() == [1, 0, 1, 1]
    longer = Codec(Dict(jobs=Box(0, 9, (9, 2))), Discrete(9), "info", items="jobs")
    assert reconcile(codec, longer) is None


def test_rows_are_centred():
    codec = Codec(Sequence(Box(0, np.inf, (1,), np.float64)), Pick(), None)
    times = tuple(1.7e9 + 10 * np.arange(11.0)[:, None])
    roomy, exact = codec.fitting(lambda x: x.pack(times, None, exact=True))
    codec.settle_on(times)
    for (floats,) in (roomy.pack(times, None), roomy.centred(exact)):
        assert floats[0, :12].tolist() == [11, *range(-50, 51, 10)]


def test_messages_are_those_of_a_loop_over_the_edges():
    random = np.random.default_rng(0)
    nodes, edges = np.float32(random.normal(size=(2, 2, 5, 4)))
    links, present = random.integers(5, size=(2, 5, 2)), np.float32([[1, 1, 1, 1, 0], [1] * 5])
    sums, degrees = np.zeros((2, 5, 2, 2)), np.zeros((2, 5, 2, 1))
    for graph, edge in np.argwhere(present):
        for way, half in enumerate([slice(2), slice(2, 4)]):
            sender, receiver = links[graph, edge, way], links[graph, edge, 1 - way]
            message = nodes[graph, sender, half] + edges[graph, edge, half]
            sums[graph, receiver, way] += np.maximum(message, 0)
            degrees[graph, receiver, way] += 1
    expected = np.concatenate([SUM_SCALE * sums, sums / np.maximum(degrees, 1)], -1)
    found = Messages()(*map(tf.constant, (nodes, edges, np.float32(links), present)))
    np.testing.assert_allclose(found, expected.reshape(2, 5, 8), atol=1e-6)


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (Sequence(ROW), [[1, 2], [3, np.nan]], "observation, row 1, holds NaN"),
        (Sequence(ROW, stack=True), np.ones(2), r"row 0, has shape \(\)"),
        (Sequence(ROW), 3, "one row for each item"),
        (Sequence(Discrete(2)), [0] * 70_000, "70,000 rows, and the limit is 65,536"),
        (Sequence(Dict(a=ROW, b=ROW), stack=True), {"a": [[0, 0]], "b": []}, r"\[1, 0\] rows"),
        (Graph(ROW, None), GraphInstance([[0, 0]], None, [[0, 1]]), "1, but there are 1 nodes"),
        (Graph(ROW, ROW), GraphInstance([[0, 0]], None, [[0, 0]]), r"edges have \[0, 1\] rows"),
        (Graph(ROW, None), np.ones((2, 2)), "should be a GraphInstance"),
    ],
)
def test_a_bad_set_is_refused(space, observation, message):
    with pytest.raises(EnvError, match=message):
        packed(Codec(space, Pick(), None), observation)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((JOBS, Pick("clock"), None), r"the sets here are observation\['jobs'\]"),
        ((Sequence(Sequence(ROW)), Pick(), None), "need a fixed size"),
        ((spaces.OneOf([ROW, Sequence(ROW)]), Discrete(2), None), "a OneOf with a set"),
        ((ROW, Sequence(ROW), None), "use tfl.spaces.Pick"),
        ((Dict(a=Box(0, 1, (3, 2))), Discrete(3), None, "b"), "that is 'a'"),
        ((Dict(a=Box(0, 1, (3, 2))), Discrete(5), None, "a"), "there is none"),
    ],
)
def test_spaces_that_make_no_sense_are_refused(arguments, message):
    with pytest.raises((EnvError, SettingError), match=message):
        Codec(*arguments)


@pytest.mark.parametrize("masks", [None, "info", "observation"])
def test_a_data_set_keeps_sets_of_any_size(masks):
    def log(counts):
        seen, flags = [*map(jobs, counts)], [np.arange(n) % 2 == 0 for n in counts]
        space, given = JOBS, {"action_masks": flags} if masks == "info" else {}
        if masks == "observation":
            space = Dict(**JOBS, action_mask=Sequence(Discrete(2), stack=True))
            seen = [{**x, "action_mask": mask} for x, mask in zip(seen, flags, strict=True)]
        given |= {"observations": seen, "actions": [0] * len(counts)}
        return tfl.Dataset.from_arrays(space, Pick("jobs"), **given), flags

    (one, first), (other, second) = log([2, 0, 9]), log([30, 1])
    arrays = (one + other).to_arrays()
    assert_same(arrays["observations"]["jobs"], [jobs(n)["jobs"] for n in (2, 0, 9, 30, 1)])
    if masks:
        found = arrays.get("action_masks") or arrays["observations"]["action_mask"]
        assert_same(found, first + second)
    assert len(tfl.Dataset.from_arrays(one.observation_space, one.action_space, **arrays)) == 5


@pytest.mark.parametrize("action", [2, 50])
def test_a_logged_pick_must_exist(action):
    with pytest.raises(EnvError, match=r"row 1, .* set lacks"):
        tfl.Dataset.from_arrays(JOBS, Pick("jobs"), observations=[jobs(2)] * 2, actions=[1, action])
