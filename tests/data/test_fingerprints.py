import zlib

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.data import fingerprints


def log(seed, width=3, rows=2000, length=1, is_table=False, pays_coins=False):
    random = np.random.default_rng(seed)
    seen = random.integers(3, size=(rows, width)) / 3 if is_table else random.random((rows, width))
    return {
        "observations": seen,
        "actions": random.integers(2, size=rows),
        "rewards": random.integers(2, size=rows) if pays_coins else random.normal(size=rows),
        "terminations": np.arange(rows) % length == length - 1,
    }


def steps(*logs, dtype=np.float32):
    arrays = {name: np.concatenate([x[name] for x in logs]) for name in logs[0]}
    space = spaces.Box(0, 1, arrays["observations"].shape[1:], dtype)
    return tfl.Dataset.from_arrays(space, spaces.Discrete(2), **arrays)._steps


def changed(arrays, change):
    return arrays | {name: change(arrays[name]) for name in ("observations", "rewards")}


def rows(arrays, chosen):
    return {name: column[chosen] for name, column in arrays.items()}


def alone(arrays):
    return arrays | {"terminations": np.ones(len(arrays["actions"]), bool)}


FORMS = {
    "the same": lambda x: x,
    "six decimals": lambda x: changed(x, lambda column: column.round(6)),
    "a slice": lambda x: rows(x, slice(705, 1400)),
    "one row an episode": alone,
    "other episodes": lambda x: x | {"terminations": np.arange(len(x["actions"])) % 50 == 49},
    "shuffled": lambda x: rows(alone(x), np.random.default_rng(0).permutation(len(x["actions"]))),
}
KINDS = {
    "wide": {"width": 40},
    "episodes": {"length": 20},
    "one column": {"width": 1, "rows": 20_000, "pays_coins": True},
    "a table": {"is_table": True},
    "a table of coins": {"is_table": True, "pays_coins": True},
}


@pytest.mark.parametrize("kind", KINDS)
def test_rows_are_recognised_in_any_form_and_fresh_ones_are_not(kind):
    old, new = log(0, **KINDS[kind]), log(1, **KINDS[kind])
    records = fingerprints.record(steps(old))
    for name, form in FORMS.items():
        # In one column, six decimals lose a row or two, and a few fresh rows equal old ones.
        assert fingerprints.are_in(steps(form(old)), records).mean() > 0.9998, name
        assert fingerprints.are_in(steps(form(new)), records).mean() < 0.002, name
    both = fingerprints.are_in(steps(new, FORMS["six decimals"](old), dtype=np.float64), records)
    fresh, learnt = np.split(both, 2)
    assert learnt.mean() > 0.9998 and fresh.mean() < 0.02


@pytest.mark.parametrize("change", [lambda x: x.round(2), lambda x: x.astype(np.float16)])
def test_coarse_rounding_and_revised_rewards_in_a_shuffled_part(change):
    old = log(0, width=5)
    again = rows(changed(old, change), slice(None, None, -3)) | {"rewards": np.zeros(667)}
    assert fingerprints.are_in(steps(again), fingerprints.record(steps(old))).all()


def test_masks_hide_no_row():
    old = log(0)
    masked = steps(old | {"action_masks": np.ones((2000, 2))})
    assert fingerprints.are_in(steps(old), fingerprints.record(masked)).all()


@pytest.mark.parametrize("kind", ["episodes", "a table of coins"])
def test_episodes_that_were_held_out_stay_usable(kind):
    old = steps(log(0, **KINDS[kind]))
    records = np.delete(fingerprints.record(old), [3, 40])
    assert np.flatnonzero(~fingerprints.are_in(old, records)).tolist() == [3, 40]


def test_the_parts_of_a_split_table_are_told_apart():
    data = tfl.Dataset.from_arrays(
        spaces.Box(0, 1, (3,)), spaces.Discrete(2), **log(0, **KINDS["a table of coins"])
    )
    rest, held = (part._steps for part in data.split())
    records = fingerprints.record(rest)
    assert fingerprints.are_in(data._steps, records).sum() == 1600
    assert not fingerprints.are_in(held, records).any()


def test_hashes_in_saved_agents_keep_their_meaning():
    counts = np.arange(120)
    given = {"observations": counts[:, None] / 120, "actions": counts % 2, "rewards": counts}
    old = steps(given | {"terminations": counts % 40 == 39})
    exact_only = np.uint64(
        [544212475107609929, 7284775705300711835]
    )  # as the first releases saved them
    assert fingerprints.are_in(old, exact_only).tolist() == [True, False, True]
    table = steps(
        alone(given | {"observations": counts[:, None] ** 3 % 127 % 2, "rewards": 0 * counts})
    )
    found = [zlib.crc32(np.sort(fingerprints.record(x)).astype("<u8")) for x in (old, table)]
    assert found == [3631721100, 2003801400]
