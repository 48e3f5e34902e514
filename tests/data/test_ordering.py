"""A table as people keep it gives what the clean table gives, or is refused."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import tfagents_lite as tfl
from tfagents_lite.errors import EnvError, SettingError

BOX, THREE, SEEN = spaces.Box(-99, 99, (2,)), spaces.Discrete(3), ["stock", "due"]
FIELDS = spaces.Dict(stock=spaces.Box(-99, 99, ()), due=spaces.Discrete(9))


@pytest.fixture
def log():
    """Three stores over ten days, sorted by store."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"store": np.repeat([*"abc"], 10), "day": np.tile(range(10), 3)})
    return table.assign(
        date=pd.Timestamp("2024-09-25") + pd.to_timedelta(table.day, "D"),
        stock=random.normal(size=30),
        due=random.integers(9, size=30),
        order=random.integers(3, size=30),
        profit=random.integers(100, size=30) / 4,
        last=table.day == 9,
    )


def read(log, space=BOX, **more):
    given = {"observations": log[SEEN], "actions": log.order, "rewards": log.profit}
    return tfl.Dataset.from_arrays(space, THREE, **{**given, **more})


def assert_same(one, other):
    assert data_equivalence(one.to_arrays(), other.to_arrays(), exact=True)


@pytest.mark.parametrize(
    "times",
    [
        lambda log: log.day,
        lambda log: log.date,
        lambda log: log.date.dt.tz_localize("Asia/Tokyo"),
        lambda log: log.date.dt.date,
        lambda log: log.date.dt.to_period("D"),
        lambda log: log.date.astype(str),
        lambda log: [*map(datetime.datetime.fromisoformat, log.date.astype(str))],
        lambda log: np.c_[log.date.dt.month, log.date.dt.day],
        lambda log: 10**18 + log.day,
    ],
)
def test_ids_and_times_allow_any_order(log, times):
    mixed = log.sample(frac=1, random_state=0)
    data = read(mixed, episode_ids=mixed.store, times=times(mixed))
    assert_same(data, read(log, truncations=log["last"]))


def test_ids_alone_times_alone_and_ids_of_two_columns(log):
    by_day, first = log.sort_values("day"), log[:10]
    assert_same(read(by_day, episode_ids=by_day.store), read(log, truncations=log["last"]))
    assert_same(read(first[::-1], times=first.day[::-1]), read(first))
    typed = by_day.store.where(by_day.day > 2, by_day.store + "\xa0")
    assert read(by_day, episode_ids=typed).episode_lengths.tolist() == [10] * 3
    weeks = by_day.assign(week=by_day.day // 7)[["store", "week"]]
    assert read(by_day, episode_ids=weeks).episode_lengths.tolist() == [7, 3] * 3
    flagged = read(by_day, episode_ids=by_day.store, terminations=by_day.day == 3)
    assert flagged.episode_lengths.tolist() == [4, 6] * 3


def test_what_is_seen_to_be_out_of_order_is_refused(log):
    by_day, newest = log.sort_values("day"), log[::-1]
    dated = by_day.set_index("date")
    for table, more in [
        (by_day, {"truncations": by_day["last"]}),
        (by_day[::-1], {"terminations": by_day["last"][::-1]}),
        (newest, {"truncations": newest["last"]}),
        (dated, {}),
        (by_day.set_index(["store", "date"]), {}),
        (newest.set_index(newest.date.astype(str)), {}),
        (dated[::-1], {"episode_ids": dated.store[::-1]}),
        (by_day, {"times": by_day.day}),
        (by_day, {"times": by_day.day // 2, "episode_ids": by_day.store}),
        (log, {"next_observations": log[SEEN], "episode_ids": log.store, "times": log.day}),
    ]:
        with pytest.raises(EnvError, match=r"row \d+\b(?=.*episode_ids=)(?=.*times=)"):
            read(table, **more)


def test_short_episodes_and_dates_that_start_again_are_in_order(log):
    dated = log.set_index("date")
    assert read(dated, truncations=dated["last"]).episode_lengths.tolist() == [10] * 3
    assert len(read(dated, terminations=[1] * 30, times=dated.day).episode_lengths) == 30
    assert tfl.Dataset.from_arrays(
        BOX, THREE, observations=log[SEEN][:11], actions=[0] * 11, truncations=log["last"][:11]
    ).episode_lengths.tolist() == [10, 1]
    for seed in range(20):  # as in Blackjack
        assert len(read(log, terminations=np.random.default_rng(seed).random(30) < 0.7)) == 30


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"times": [*range(29), np.nan]}, "times, row 29, is missing"),
        ({"times": pd.to_datetime(["2024-01-01", None] * 15)}, "times, row 1, is missing"),
        ({"episode_ids": pd.Series(["a", None] * 15)}, "episode_ids, row 1, is missing"),
        ({"times": [f"{day}/1/2024" for day in range(1, 31)]}, "pandas.to_datetime"),
        ({"episode_ids": [0] * 29}, "episode_ids has 29 rows"),
        ({"episode_ids": "store"}, "one row for each step"),
    ],
)
def test_faulty_ids_and_times_are_refused(log, more, message):
    with pytest.raises(EnvError, match=message):
        read(log, **more)


@pytest.mark.parametrize("space", [BOX, FIELDS])
@pytest.mark.parametrize("flag", ["terminations", "truncations"])
def test_next_observations_as_pandas_makes_them(log, space, flag):
    clean, shifted = read(log, space, **{flag: log["last"]}), log.groupby("store")[SEEN].shift(-1)
    forms = [
        shifted,
        shifted[SEEN[::-1]],
        shifted.assign(stock=shifted.stock + 1e-4),
        shifted.round(3),
        shifted.convert_dtypes(),
    ]
    rows = shifted.to_dict("records") if space is FIELDS else shifted.to_numpy().tolist()
    forms.append([None if last else row for row, last in zip(rows, log["last"], strict=True)])
    for form in forms:
        assert_same(read(log, space, next_observations=form, **{flag: log["last"]}), clean)
    with pytest.raises(EnvError, match="next_observations, row 9, holds NaN"):
        read(log, space, next_observations=shifted)


def test_decimals(log):
    exact = log.assign(profit=log.profit.map(Decimal), stock=log.stock.map(Decimal))
    assert_same(read(exact), read(log))


def test_large_numbers_stay_exact_and_show_their_gaps():
    clock = 1_700_000_000 + 10 * np.delete(np.arange(10**4), 5)
    given = {"observations": clock, "next_observations": clock + 10, "actions": clock * 0}
    space = spaces.Box(0, 2**40, (), np.int64)
    data = tfl.Dataset.from_arrays(space, THREE, **given)
    assert data.episode_lengths.tolist() == [5, 10**4 - 6]
    small = tfl.Dataset.from_arrays(space, THREE, observations=[7], actions=[0])
    assert (small + data).to_arrays()["observations"].tolist() == [7, *clock]


def test_tiny_numbers_show_their_gaps(log):
    seen = log[SEEN].to_numpy() * 1e-6
    following = np.roll(seen, -1, 0)
    following[4] = 9e-6
    data = read(log, observations=seen, next_observations=following)
    assert data.episode_lengths.tolist() == [5, 25]


@pytest.mark.parametrize("has_ids", [False, True])
def test_steps_in_no_order_keep_their_own_outcomes(log, has_ids):
    mixed = log.set_index("date").sample(frac=1, random_state=0)
    more = {"next_observations": mixed[SEEN] + 1, "terminations": mixed["last"]}
    data = read(mixed, **more, episode_ids=mixed.store if has_ids else None)
    again = tfl.Dataset.from_arrays(BOX, THREE, **data.to_arrays())
    for other in (data, again, read(log) + data, data.split()[0]):
        assert "in no order" in repr(other)
    found = again.to_arrays()
    assert found["next_observations"] == pytest.approx(found["observations"] + 1, abs=1e-6)
    assert sorted(found["rewards"][found["terminations"]]) == sorted(log.profit[log["last"]])
    with pytest.raises(EnvError, match="next_action_masks="):
        read(mixed, **more, action_masks=np.ones((30, 3)))


DUE, ORDERS = [*"ihgfedcba"], ["none", "some", "many"]


def in_words(log):
    return log.assign(due=[DUE[i] for i in log.due], order=[f"{ORDERS[i]}\xa0" for i in log.order])


@pytest.mark.parametrize(
    ("space", "form"),
    [
        (BOX, lambda table: table),
        (FIELDS, lambda table: table.assign(note="not read")),
        (FIELDS, lambda table: table.astype({"due": "category"})),
        (FIELDS, lambda table: table.to_dict("records")),
        (FIELDS, lambda table: table.to_dict("list")),
    ],
)
def test_text_categories_give_what_their_numbers_give(log, space, form):
    def given(log, form):
        following = form(log.groupby("store")[SEEN].shift(-1))
        return {"observations": form(log[SEEN]), "next_observations": following}

    words, ids = in_words(log), {"episode_ids": log.store}
    data = read(
        words, space, **given(words, form), **ids, categories={"due": DUE, "actions": ORDERS}
    )
    assert_same(data, read(log, space, **given(log, lambda table: table), **ids))
    assert words.equals(in_words(log))


def test_categories_in_a_tuple_count_from_the_start_of_their_space():
    space = spaces.Tuple([spaces.Discrete(2, start=-1), spaces.Discrete(2)])
    given = {"observations": [("None", 1), ("up", 0)], "actions": [0, 0]}
    data = tfl.Dataset.from_arrays(space, THREE, **given, categories={0: ["up", "None"]})
    assert data.to_arrays()["observations"][0].tolist() == [0, -1]


@pytest.mark.parametrize(
    ("categories", "message"),
    [
        ({"due": DUE}, r"categories=\{'actions': \['many', 'none', 'some'\]\}"),
        ({"due": DUE, "actions": ORDERS[:2]}, r"actions, row \d+, holds 'many"),
        ({"due": DUE, "actions": ORDERS, "order": ORDERS}, "names 'order'"),
        ({"due": {*DUE}}, "a list of distinct labels"),
        ({"due": [*DUE, "a "]}, "a list of distinct labels"),
        (DUE, "a list of distinct labels"),
    ],
)
def test_the_numbers_of_categories_are_never_guessed(log, categories, message):
    with pytest.raises((EnvError, SettingError), match=message):
        read(in_words(log), categories=categories)
