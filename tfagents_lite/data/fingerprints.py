"""Hashes by which an agent knows the episodes that it has learnt from, in any data set.

An exact hash finds an episode as it was. Hashes of its rows' cells in a grid find them after
rounding, in any order and in other episodes. Saved agents hold these, so none may ever change.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tfagents_lite.data.steps import FINAL, Steps
from tfagents_lite.spaces import columns
from tfagents_lite.system import seeding

NEIGHBOURS = 32
# What is hashed in a grid: a row, a row with its reward, a run of rows, or all rows in any order.
ROW, PAID_ROW, RUN, ALL = range(4)
LEVELS = range(-12, 25)  # a cell's side is 2 ** -level
USUAL_LEVEL = 7
WIDEST = 512  # of a wider field, such as a picture, about so many values are read
OFFSET = 0.4142  # keeps the cells' walls off round numbers
MOST_SHARED = 0.01  # of rows, that may share a cell; so about as many fresh rows match by chance
LEAST_MATCHED = 0.05  # of a log's rows: fewer matches than this may be chance
SMALL_LOG = 3000  # rows: fewer tell only roughly how many share a cell
PROBED = 4  # how many of a row's values rounding may have moved through a wall
EPISODE_SHARE = 0.1  # of an episode's rows: with more than this known, so is the episode
_OFFERED = np.uint64(0x0FFE_4ED0_0000_0000)  # sets apart the hashes of all episodes given


def record(steps: Steps) -> np.ndarray:
    """What to remember. It starts with one hash an episode: drop those of episodes held out.

    Where equal episodes are common, as in small tables, new logs would repeat them by chance.
    Then an episode is known by those before it too, and a row by those after it.
    """
    own = _contents(steps)
    own = own if len(np.unique(own)) > 0.99 * len(own) else places(steps)
    found = [
        own,
        _mixed(own ^ _OFFERED),
        _mixed(_cells(steps, ALL, USUAL_LEVEL).sum(keepdims=True)),
    ]
    level = None
    for kind in (ROW, PAID_ROW):
        if (level := _telling_level(steps, kind)) is not None:
            found += [_marker(kind, level), _cells(steps, kind, level)]
            break
    if level is None or level > 2 * USUAL_LEVEL:  # rounding would leave so small a cell
        runs = _runs(_cells(steps, RUN, USUAL_LEVEL))
        if len(runs) and _shared(runs) < MOST_SHARED / NEIGHBOURS:
            found += [_marker(RUN, USUAL_LEVEL), runs]
    return np.concatenate(found)


def are_in(steps: Steps, records: np.ndarray) -> np.ndarray:
    """For each episode, whether it is among those that `record` saw."""
    lengths, records = steps.episodes()[1], np.sort(records)
    if not len(records):
        return np.zeros(len(lengths), bool)
    exact = np.stack([_contents(steps), places(steps)])
    is_learnt, is_offered = (_among(x, records).any(0) for x in (exact, _mixed(exact ^ _OFFERED)))
    is_known, is_open = np.zeros(lengths.sum(), bool), np.repeat(~is_offered & ~is_learnt, lengths)
    for kind in (ROW, PAID_ROW):
        for level in (x for x in LEVELS if _among(_marker(kind, x), records).any()):
            matches = np.concatenate([_among(x, records).any(1) for x in _near(steps, kind, level)])
            is_known |= matches & (matches[is_open].sum() > LEAST_MATCHED * is_open.sum() + 3)
    if len(is_known) >= NEIGHBOURS and _among(_marker(RUN, USUAL_LEVEL), records).any():
        begins_run = _among(_runs(_cells(steps, RUN, USUAL_LEVEL)), records)
        is_known |= np.convolve(begins_run, np.ones(NEIGHBOURS)) > 0
    counts = np.add.reduceat(is_known, np.cumsum(lengths) - lengths, dtype=int)
    whole = _mixed(_cells(steps, ALL, USUAL_LEVEL).sum(keepdims=True))
    is_like = (counts > EPISODE_SHARE * lengths) | _among(whole, records)
    return is_learnt | (is_like & ~is_offered)


def places(steps: Steps) -> np.ndarray:
    """For each episode, a hash of it and of those before it in the log that it came from."""
    if steps.places is not None:
        return steps.places
    found = own = _contents(steps)
    for shift in range(1, NEIGHBOURS):
        found = _mixed(found)
        found[shift:] += own[:-shift]
    return found


def _contents(steps: Steps) -> np.ndarray:
    """Of observations, actions and nothing else, so that revised rewards hide no episode."""
    rows = np.zeros(len(steps.kinds), np.uint64)
    for salt, array in enumerate([*steps.observations, *steps.actions]):
        table = array.reshape(len(array), -1)
        factors = _mixed(np.arange(table.shape[1], dtype=np.uint64) + np.uint64(salt << 32))
        for piece in columns.pieces(*table.shape):
            bits = (table[piece].astype(np.float32) + 0).view(np.uint32)  # + 0 unsigns a zero
            rows[piece] += _mixed(bits + factors).sum(1)
    starts, lengths = steps.episodes()
    times = np.arange(len(rows)) - np.repeat(starts, lengths + 1)
    return np.add.reduceat(_mixed(rows + times.astype(np.uint64)) * (steps.kinds != FINAL), starts)


def _telling_level(steps: Steps, kind: int) -> int | None:
    """A little finer than the coarsest grid that tells nearly all rows apart, if any does."""
    coarse, fine = LEVELS[0], LEVELS[-1]
    if _shared(_cells(steps, kind, fine)) > MOST_SHARED:
        return None
    while coarse < fine:
        middle = (coarse + fine) // 2
        is_telling = _shared(_cells(steps, kind, middle)) <= MOST_SHARED
        coarse, fine = (coarse, middle) if is_telling else (middle + 1, fine)
    is_small = len(steps.kinds) < SMALL_LOG
    return min(fine + (3 if is_small else 1), LEVELS[-1])


def _shared(hashes: np.ndarray) -> float:
    """The share of them that equal another."""
    return 1 - float((np.unique_counts(hashes).counts == 1).sum()) / len(hashes)


def _positions(steps: Steps, kind: int, level: int) -> Iterator[np.ndarray]:
    """Pieces of the rows, in units of a cell's side."""
    rows = np.flatnonzero(steps.kinds != FINAL)
    arrays = [*_observed(steps), *steps.actions, *[steps.rewards] * (kind != ROW)]
    tables = [array.reshape(len(array), -1) for array in arrays]
    tables = [table[:, :: math.ceil(table.shape[1] / WIDEST) | 1] for table in tables]
    for piece in columns.pieces(len(rows), sum(table.shape[1] for table in tables)):
        values = np.hstack([table[rows[piece]] for table in tables], dtype=np.float32)
        yield np.clip(values.astype(float) * 2.0**level + OFFSET, -(2.0**62), 2.0**62)


def _observed(steps: Steps) -> Iterator[np.ndarray]:
    """Without masks, and of a set only its size and first row, since its padding varies."""
    floats = steps.observations[0]
    for field in steps.codec.fields:
        if field.kind != "set":
            yield steps.observations[field.block][:, field.columns]
        for table in getattr(field, "tables", ()):
            yield from (table.counts(floats), table.rows(floats)[:, 0])


def _terms(cells: np.ndarray, kind: int, level: int) -> np.ndarray:
    """Each value's part of its row's hash, which is their sum."""
    factors = _mixed(np.arange(cells.shape[1], dtype=np.uint64) + _marker(kind, level))
    return _mixed(cells.astype(np.int64).view(np.uint64) + factors)


def _cells(steps: Steps, kind: int, level: int) -> np.ndarray:
    pieces = (_terms(np.floor(x), kind, level).sum(1) for x in _positions(steps, kind, level))
    return _mixed(np.concatenate([*pieces]))


def _near(steps: Steps, kind: int, level: int) -> Iterator[np.ndarray]:
    """In pieces: the hashes of each row's cell, and of those behind its nearest walls."""
    for positions in _positions(steps, kind, level):
        cells = np.floor(positions)
        leans = positions - cells - 0.5
        own, across = (_terms(x, kind, level) for x in (cells, cells + np.sign(leans)))
        nearest = np.argsort(-np.abs(leans), 1)[:, :PROBED]
        hashes = own.sum(1, keepdims=True)
        for change in np.take_along_axis(across - own, nearest, 1).T:
            hashes = np.hstack([hashes, hashes + change[:, None]])
        yield _mixed(hashes)


def _runs(hashes: np.ndarray) -> np.ndarray:
    """A hash for each row that has enough rows after it, of those rows."""
    found = np.zeros(max(len(hashes) - NEIGHBOURS + 1, 0), np.uint64)
    for shift in range(NEIGHBOURS):
        found = _mixed(found) + hashes[shift : shift + len(found)]
    return found


def _marker(kind: int, level: int) -> np.ndarray:
    """Among the records, it says that there are hashes of this kind and level."""
    return _mixed(np.array([(kind + 1) << 48 | LEVELS.index(level) << 40], np.uint64))


def _among(hashes: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return ordered[np.searchsorted(ordered, hashes) % len(ordered)] == hashes


def _mixed(values: np.ndarray) -> np.ndarray:
    return seeding.scramble(values + seeding.POSITION_STRIDE, np.bitwise_xor, np.right_shift)
