"""The order of a table's rows, and where its episodes end."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import columns, tree

KEYS = ("episode_ids", "times")
_REMEDY = "Rows seem interleaved or out of order: pass episode_ids= and times= to have them sorted."
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def ranks(value: Any, name: str) -> np.ndarray:
    """Each row's place among the distinct labels or times. Several columns count as one."""
    table = tree.as_array(value)
    if table.ndim not in (1, 2) or not table.size:
        raise EnvError(f"{name} needs one row for each step, but is {value!r:.80}.")
    found = np.zeros(len(table), np.int64)
    for column in table.reshape(len(table), -1).T:
        text = column.astype(str) if column.dtype.kind in "OU" else None
        is_given = column == column if text is None else ~np.isin(text, columns.BLANKS)
        columns.require(is_given, f"{name}, row {{row}}, is missing.")
        try:
            if isinstance(column[0], str):
                column = np.array([columns.plain(str.strip(x)) for x in column])
                # As text, 10/1/2024 would come before 9/1/2024.
                column = column.astype("datetime64") if name == "times" else column
            distinct, places = np.unique(column, return_inverse=True)
        except (TypeError, ValueError) as error:
            hint = "Pass values of one type, and dates as pandas.to_datetime gives them"
            raise EnvError(f"{name} cannot be put in order: {error}. {hint}.") from None
        found = np.unique(found * len(distinct) + places, return_inverse=True)[1]
    return found


def sort(keys: Mapping[str, np.ndarray], ends: np.ndarray) -> tuple[Any, np.ndarray]:
    """The order of the rows by these ranks, and in that order, which of them end an episode."""
    order = np.lexsort([*keys.values()][::-1]) if keys else slice(None)
    ends = ends[order]
    is_apart = ends[:-1] & ends[1:]  # as episodes of one step are, whose order does not matter
    if "episode_ids" in keys:
        is_new = np.diff(keys["episode_ids"][order]) > 0
        is_apart, ends[:-1] = is_apart | is_new, ends[:-1] | is_new
    if "times" in keys:
        problem = "times, row {row}, equals another of its episode, so their order is unknown."
        is_fine = np.append((np.diff(keys["times"][order]) > 0) | is_apart, True)
        require(is_fine, order, f"{problem} Pass finer times=, or episode_ids= that part them.")
    return order, ends


def require(is_fine: np.ndarray, order: Any, problem: str) -> None:
    """As `columns.require`, for sorted rows: it names the row of the table."""
    if not is_fine.all():
        columns.require(is_fine[np.argsort(np.arange(len(is_fine))[order])], problem)


def require_rising_dates(given: Mapping[str, Any], order: Any, ends: np.ndarray) -> None:
    """A pandas index of dates shows the order. Only `episode_ids` excuses a repeated date."""
    for name, index in columns.indices(given["observations"], "observations"):
        for level in map(index.get_level_values, range(index.nlevels)):
            if level.dtype.kind in "Mm" or _ISO_DATE.match(str(level[0])):
                rise = np.diff(level.factorize(sort=True)[0][order])
                is_fine = np.append(True, ends[:-1] | (rise >= ("episode_ids" not in given)))
                problem = f"{name}, row {{row}}, is dated no later than the step before it."
                require(is_fine, order, f"{problem} {_REMEDY}")


def require_likely_flags(ends: np.ndarray, order: Any) -> None:
    """Episodes that ran side by side end in a run of flags, and the newest first starts on one."""
    lengths = np.diff(np.flatnonzero(ends), prepend=-1, append=len(ends) - 1)
    singles, others = np.count_nonzero(lengths[:-1] == 1), lengths[lengths > 1]
    is_reversed = singles == 1 and ends[0] and not ends[-1]
    if len(others) and np.median(others) >= 5 and (singles >= len(others) or is_reversed):
        problem = "The end flags make row {row} an episode of one step, among long ones."
        require(~(ends & np.append(True, ends[:-1])), order, f"{problem} {_REMEDY}")


def gaps(pairs: Iterable[Sequence[np.ndarray]], ends: np.ndarray) -> np.ndarray:
    """Rows whose next observation differs from the following row by more than rounding does."""
    found = np.zeros(len(ends), bool)
    for now, following in pairs:
        spread = now[:: 1 + now.size // columns.PIECE].std(0, dtype=np.float64)
        spread = np.where(spread > 0, spread, 1)
        tolerance = np.clip(spread / 100, np.minimum(spread / 10, 1e-3), 0.5)
        for rows in columns.pieces(len(ends) - 1, now[0].size):
            one, other = now[1:][rows], following[rows]
            # If one column is float32, the other is as good as equal once it is too.
            kind = np.float32 if np.float32 in (one.dtype, other.dtype) else np.float64
            differs = np.abs(one.astype(kind) - other.astype(kind)) > tolerance
            found[rows] |= differs.reshape(len(differs), -1).any(1)
    return found & ~ends


def are_loose(is_gap: np.ndarray, order: Any, ends: np.ndarray, has_times: bool) -> bool:
    """Whether most steps do not lead to the following row, though no flag ends their episode."""
    if is_gap.sum() <= max(2, (~ends).sum() / 2):
        return False
    if has_times:
        problem = "next_observations, row {row}, is not the following step's, and nor are most."
        remedy = "Check its columns, episode_ids= and times=. If steps stand alone, drop times=."
        require(~is_gap, order, f"{problem} {remedy}")
    return True
