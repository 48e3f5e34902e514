import tracemalloc

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import concatenate, create_empty_array

import tfagents_lite as tfl
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.spaces import columns
from tfagents_lite.spaces.actions import ActionCodec

BOX, THREE = spaces.Box(-1.0, 1.0, (2,)), spaces.Discrete(3)
NESTED = spaces.Dict(
    picture=spaces.Box(0, 255, (32, 32, 3), np.uint8),
    parts=spaces.Tuple([spaces.Discrete(4, start=-1), spaces.MultiBinary(2), BOX]),
)
MIXED = spaces.Dict(
    push=spaces.Box(np.float32([0, -5]), np.float32([0.1, 7])),
    gear=spaces.MultiDiscrete([2, 3], start=[1, -1]),
    place=tfl.spaces.Position(3, 4),
)


def samples(space, count):
    space.seed(count)
    return [space.sample() for _ in range(count)]


def batched(space, rows):
    return concatenate(space, rows, create_empty_array(space, len(rows)))


def plain(**changes):
    given = {
        "observations": np.arange(12.0).reshape(6, 2),
        "actions": np.array([0, 1, 2, 0, 1, 2]),
        "rewards": np.arange(6.0),
        "terminations": [0, 1, 0, 0, 0, 0],
        "truncations": [0, 1, 0, 1, 0, 0],
    }
    return tfl.Dataset.from_arrays(BOX, changes.pop("space", THREE), **{**given, **changes})


@pytest.mark.parametrize("as_rows", [False, True])
def test_nested_steps_come_back_as_they_went_in(as_rows):
    seen, taken = samples(NESTED, 6), samples(MIXED, 5)
    rows = {"observations": seen[:-1], "actions": taken, "next_observations": seen[1:]}
    wanted = {k: batched(MIXED if k == "actions" else NESTED, v) for k, v in rows.items()}
    data = tfl.Dataset.from_arrays(NESTED, MIXED, **(rows if as_rows else wanted))
    found = data.to_arrays()
    assert data.episode_lengths == [5] and np.isnan(data.episode_returns)
    assert all(data_equivalence(found[name], wanted[name], exact=True) for name in wanted)


@pytest.mark.parametrize(
    "space", [MIXED, spaces.OneOf([BOX, THREE]), spaces.Box(0, 500, (2,), int)]
)
def test_encoding_actions_undoes_decoding(space):
    codec = ActionCodec(space)
    actions = samples(space, 20)
    codes = codec.encode([*columns.split(space, actions, "", bounded=True).values()])
    assert np.abs(codes[:, len(codec.sizes) :]).max() <= 1
    for one, other in zip(actions, codec.decode(codes), strict=True):
        np.testing.assert_allclose(*(spaces.flatten(space, x) for x in (one, other)), atol=1e-5)


def test_pandas_columns():
    frame = pd.DataFrame(
        {"stock": [3, 2, 5], "open": [True, False, True], "order": [0.1, 0.0, 0.05]}, [7, 3, 5]
    ).assign(gain=pd.array([1, 2, 3], "Int64"), pair=[[0, 1], [1, 1], [0, 0]])
    fields = spaces.Dict(stock=spaces.Box(0, 9, (1,)), open=spaces.Discrete(2), pair=BOX)
    for space, observations, wanted in [
        (BOX, frame[["stock", "open"]], [[3, 1], [2, 0], [5, 1]]),
        (
            spaces.Tuple([spaces.Discrete(6), THREE]),
            frame[["stock", "open"]],
            [[3, 2, 5], [1, 0, 1]],
        ),
        (fields, frame, {"stock": [[3], [2], [5]], "open": [1, 0, 1], "pair": [*frame.pair]}),
    ]:
        given = {"observations": observations, "actions": frame.order, "rewards": frame.gain}
        data = tfl.Dataset.from_arrays(space, spaces.Box(0, 0.1), terminations=~frame.open, **given)
        np.testing.assert_equal(data.to_arrays()["observations"], wanted)
        assert data.episode_returns.tolist() == [3, 3]


def test_pandas_columns_in_another_order_are_refused():
    log = pd.DataFrame({"x": [0, 1, 2, 0], "a": [0, 2, 1, 1]})
    space, now = spaces.Dict(x=THREE), log[:3]
    with pytest.raises(EnvError, match=r"actions, row 1, .* than observations\['x'\]"):
        tfl.Dataset.from_arrays(
            space, THREE, observations={"x": now.x}, actions=now.a.sort_values()
        )
    shifted = {"observations": now, "actions": now.a, "next_observations": log[1:]}
    assert tfl.Dataset.from_arrays(space, THREE, **shifted).episode_lengths == [3]


def test_episodes_end_at_flags_at_gaps_and_at_the_last_row():
    assert plain().episode_returns.tolist() == [1, 5, 9]
    following = np.arange(2.0, 14).reshape(6, 2)
    following[4] = -1
    data = plain(next_observations=following)
    found = (data + data).to_arrays()
    assert found["terminations"].tolist() == [0, 1, 0, 0, 0, 0] * 2
    assert found["truncations"].tolist() == [0, 0, 0, 1, 1, 1] * 2
    np.testing.assert_array_equal(found["next_observations"], [*following] * 2)
    with pytest.raises(EnvError, match="same spaces"):
        data + plain(space=spaces.Discrete(4))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(5)}, "rewards has 5 rows and observations has 6, so row 5"),
        ({"observations": np.zeros((7, 2))}, r"next_observations=observations\[1:\]"),
        ({"rewards": [0, 0, np.nan, 0, 0, 0]}, "rewards, row 2, holds NaN"),
        ({"rewards": pd.Series([0, 0, 0, None, 0, 0], dtype="Int64")}, "rewards, row 3,"),
        ({"rewards": 1.0}, "one row for each step"),
        ({"observations": [[0, 0]] * 4 + [[0, np.inf]] * 2}, "observations, row 4, holds inf"),
        ({"observations": [[0, 0]] * 5 + [[0]]}, r"row 5, has shape \(1,\)"),
        ({"next_observations": [[0, 0]] * 4 + [[np.nan, 0]] * 2}, "next_observations, row 4,"),
        ({"actions": [0, 3, 0, 0, 0, 0]}, r"actions, row 1, holds 3, which is outside Discrete"),
        ({"actions": [0, 0, 0.5, 0, 0, 0]}, "actions, row 2, holds 0.5"),
        ({"actions": [*"abcdef"]}, "row 0, is not numeric"),
        ({"actions": [0, 0, 0, 0, 1.01, 0], "space": spaces.Box(-1, 1)}, "row 4, .*1.01.*clip_a"),
        ({"terminations": [0, 0, 0, 0, 0, 2]}, "terminations, row 5,"),
        ({"action_masks": [[1, 1, 1]] * 5 + [[1, 1, 0]]}, "row 5, .* mask forbids"),
    ],
)
def test_a_fault_is_refused_with_its_row(changes, message):
    with pytest.raises(EnvError, match=message):
        plain(**changes)


def test_a_million_rows_take_little_more_than_their_size():
    observations, actions = np.zeros((10**6, 16), np.float32), np.zeros(10**6, np.int64)
    given = {"observations": observations, "next_observations": observations, "actions": actions}
    space, size = spaces.Box(0, 1, (16,)), observations.nbytes + actions.nbytes
    tracemalloc.start()
    data = tfl.Dataset.from_arrays(space, THREE, **given)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(data) == 10**6 and held < 1.1 * size and peak < 1.4 * size
    observations[876_543, 3] = np.nan
    with pytest.raises(EnvError, match="row 876543,"):
        tfl.Dataset.from_arrays(space, THREE, **given)


class Counter(gymnasium.Env):
    """Reuses its array, and has no legal action left as it ends."""

    action_space = THREE

    def __init__(self, masks="info"):
        self.masks, self.count, self.observation_space = masks, np.zeros(2, np.float32), BOX
        if masks == "observation":
            self.observation_space = spaces.Dict(count=BOX, action_mask=spaces.MultiBinary(3))

    def reset(self, seed=None, options=None):
        self.count[:] = 0
        return self.look()

    def step(self, action):
        self.count += 1
        observation, info = self.look()
        return observation, float(action), self.count[0] == 3, False, info

    def look(self):
        mask = {"action_mask": np.arange(3) == self.count[0]}
        return (self.count, mask) if self.masks == "info" else ({"count": self.count, **mask}, {})


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return pytest.importorskip("minari")


@pytest.mark.parametrize("masks", ["info", "observation"])
def test_collected_masks_survive_minari(masks, minari):
    data = tfl.collect(lambda _, mask: mask.argmax(), Counter, 8, env_kwargs={"masks": masks})
    found = data.to_arrays()
    assert found["actions"].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert found["truncations"].tolist() == [0] * 7 + [1]
    following = found["next_observations"]
    counts = following if masks == "info" else following["count"]
    assert counts[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1, 2]
    flags = found["action_masks"] if masks == "info" else found["observations"]["action_mask"]
    assert flags.argmax(1).tolist() == found["actions"].tolist()
    data.to_minari("counter-v0")
    assert data_equivalence(tfl.Dataset.from_minari("counter-v0").to_arrays(), found, exact=True)


def test_a_bad_minari_id_is_refused_before_anything_is_written(minari, tmp_path):
    data = tfl.collect("random", "CartPole-v1", 2)
    for name in ("unversioned", "two words-v0"):
        with pytest.raises(SettingError, match="rule-v0"):
            data.to_minari(name)
    assert not [*tmp_path.iterdir()]


def test_minari_gets_lossless_images_and_one_more_observation(minari):
    seen, taken = samples(NESTED, 5), samples(BOX, 5)
    given = {"observations": seen, "actions": taken, "rewards": range(5)}
    data = tfl.Dataset.from_arrays(NESTED, BOX, terminations=[0, 1, 0, 0, 0], **given)
    data.to_minari("group/pictures-v0", author="me")
    ended, cut = minari.load_dataset("group/pictures-v0")
    assert ended.terminations.tolist() == [0, 1] and len(ended.observations["picture"]) == 3
    # Nobody logged what the last step led to, so its observation stands in, and is marked.
    assert cut.truncations.tolist() == [0, 0, 1] and cut.rewards.tolist() == [2, 3, 4]
    assert data_equivalence(cut.observations, batched(NESTED, [*seen[2:], seen[4]]), exact=True)
    back = tfl.Dataset.from_minari("group/pictures-v0").to_arrays()
    assert "next_observations" not in back and data_equivalence(back, data.to_arrays(), exact=True)

    lossy = tfl.Dataset.from_minari(data.to_minari("jpeg-v0", jpeg_encoding=True))
    assert lossy.to_arrays()["observations"]["picture"].shape == (5, 32, 32, 3)
    assert tfl.Dataset.from_minari(
        minari.load_dataset("jpeg-v0").filter_episodes(lambda e: e.id == 1)
    ).episode_returns == [9]


@pytest.mark.parametrize(
    "action_space",
    [
        MIXED,
        tfl.spaces.CompositeAction({"wait": [], "go": ["to"]}, {"to": tfl.spaces.Position(2, 3)}),
        spaces.Tuple([spaces.Dict({"up/down": THREE}), BOX]),
    ],
)
def test_our_spaces_and_any_keys_survive_minari(action_space, minari):
    planes = tfl.spaces.FeaturePlanes({"owner": 3, "health": "scalar"}, (2, 3))
    space = spaces.Dict({"km/h": BOX, "map": planes, "deep": spaces.Dict({1: THREE, 2: BOX})})
    given = {"observations": samples(space, 4), "actions": samples(action_space, 4)}
    data = tfl.Dataset.from_arrays(space, action_space, rewards=range(4), **given)
    data.to_minari("own-v0")
    back = tfl.Dataset.from_minari("own-v0")
    assert len(data + back) == 8 and (back.observation_space, back.action_space) == (
        space,
        action_space,
    )
    assert data_equivalence(back.to_arrays(), data.to_arrays(), exact=True)


def test_a_failed_write_frees_its_id_and_spares_an_earlier_one(minari):
    with pytest.raises(TypeError, match="autor"):
        plain().to_minari("plain-v0", autor="me")
    with pytest.raises(TypeError, match="env type"):
        plain().to_minari("plain-v0", env=3)
    plain().to_minari("plain-v0")
    with pytest.raises(SettingError, match="already has"):
        plain().to_minari("plain-v0")
    assert len(tfl.Dataset.from_minari("plain-v0")) == 6


def foreign(minari, observation_space, action_space, **columns):
    ends = {"rewards": [1.0, 2.0], "terminations": [False, True], "truncations": [False] * 2}
    episode = minari.data_collector.EpisodeBuffer(**ends, **columns)
    both = {"observation_space": observation_space, "action_space": action_space}
    with pytest.warns(UserWarning):
        return minari.create_dataset_from_buffers("foreign-v0", [episode], **both)


def test_minari_masks_of_many_parts_keep_their_order(minari):
    legal = np.arange(12) % 3
    masks = tuple(np.eye(3, dtype=np.int8)[[option] * 3] for option in legal)
    given = {"observations": np.zeros((3, 2)), "actions": np.array([legal] * 2)}
    stored = foreign(
        minari, BOX, spaces.MultiDiscrete([3] * 12), infos={"action_mask": masks}, **given
    )
    found = tfl.Dataset.from_minari(stored).to_arrays()["action_masks"]
    assert found.reshape(2, 12, 3).argmax(2).tolist() == [legal.tolist()] * 2


def test_refusals_of_minari_data_name_the_way_through(minari):
    space = spaces.Dict(mission=spaces.Text(9), place=BOX)
    seen = {"mission": ["go"] * 3, "place": np.ones((3, 2))}
    stored = foreign(minari, space, BOX, observations=seen, actions=np.array([[1.001, 0.5]] * 2))
    with pytest.raises(EnvError, match="observation_keys="):
        tfl.Dataset.from_minari(stored)
    with pytest.raises(SettingError, match="some of"):
        tfl.Dataset.from_minari(stored, observation_keys="place")
    with pytest.raises(EnvError, match="clip_actions=True"):
        tfl.Dataset.from_minari(stored, observation_keys=["place"])
    data = tfl.Dataset.from_minari(stored, observation_keys=["place"], clip_actions=True)
    assert data.observation_space == spaces.Dict(place=BOX)
    assert data.to_arrays()["actions"].tolist() == [[1, 0.5]] * 2


@pytest.mark.parametrize("env", ["CartPole-v1", "tf/CartPole-v1"])
@pytest.mark.long(but="[CartPole")
def test_collect_records_the_episodes_that_evaluate_plays(env):
    def rule(observation):
        return int(observation[2] > 0)

    data = tfl.collect(rule, env, 150, seed=3)
    found = data.to_arrays()
    assert len(data) == 150 and found["actions"].tolist() == [*map(rule, found["observations"])]
    if env == "CartPole-v1":
        played = tfl.evaluate(rule, env, episodes=2, seed=3)
        assert data.episode_returns[:2].tolist() == played.returns.tolist()


def test_collect_refuses_what_it_cannot_record():
    with pytest.raises(EnvError, match="outside"):
        tfl.collect(lambda _: [3.0], "Pendulum-v1", 2)
    clipped = tfl.collect(lambda _: [3.0], "Pendulum-v1", 2, clip_actions=True)
    assert clipped.to_arrays()["actions"].tolist() == [[2], [2]]
    with pytest.raises(SettingError, match="one Gymnasium environment"):
        tfl.collect("random", gymnasium.make_vec("CartPole-v1", 2), 5)
    with pytest.raises(SettingError, match="one Gymnasium environment"):
        tfl.collect("random", pytest.importorskip("tests.envs.games").Nim, 5)
