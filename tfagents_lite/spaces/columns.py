"""Many members of a space as one array per leaf: taken from a user, checked, and given back."""

from __future__ import annotations

import contextlib
import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import tree

# Values that are looked at together, which bounds the memory that checking takes.
PIECE = 2**18
BLANKS = ("None", "nan", "<NA>", "NaT")  # how Python, NumPy and pandas print a missing value
_LARGEST = float(np.finfo(np.float32).max)


def pieces(rows: int, width: int) -> Iterator[slice]:
    step = max(1, PIECE // width)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def plain(label: Any) -> str:
    """As text, without the differences that copying and typing bring."""
    return unicodedata.normalize("NFKC", str(label)).strip()


def split(
    space: Any, value: Any, where: str, bounded: bool = False, blanks: bool = False
) -> dict[str, np.ndarray]:
    """A checked array `[rows, *shape]` for each leaf, by its label. Copies only where it must.

    Only if `bounded` must the values of a Box lie within its bounds, and only with `blanks` may
    values be missing, which are then NaN.
    """
    if isinstance(space, tree.LEAVES):
        array = numbers(value, space.shape or (), where)
        _require_members(space, array, where, bounded, blanks)
        return {where: array}
    if isinstance(space, tree.SETS):  # one member a row, which its field checks
        _require_rows(value, where)
        return {where: np.fromiter(value, object, len(value))}
    parts = tree.children(space)
    if isinstance(space, spaces.Tuple) and getattr(value, "shape", ())[1:] == (len(parts),):
        value = tuple(np.asarray(value).T)
    if isinstance(space, spaces.Dict) and hasattr(value, "keys") and not hasattr(value, "dtype"):
        if missing := [key for key, _ in parts if key not in value]:
            raise EnvError(f"{where} has no key or column {missing[0]!r}.")
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple):
        if len(value) != len(parts):
            raise EnvError(f"{where} should be a tuple of {len(parts)} arrays, or a list of rows.")
    else:
        return _split_rows(space, value, where, bounded, blanks)
    found = (split(part, value[key], f"{where}[{key!r}]", bounded, blanks) for key, part in parts)
    return {label: array for arrays in found for label, array in arrays.items()}


def join(space: Any, arrays: Sequence[np.ndarray]) -> Any:
    """The inverse of `split`. A OneOf has no form as arrays, so it gives a list of rows."""
    if tree.has_one_of(space):
        return [tree.join(space, iter(row)) for row in zip(*arrays, strict=True)]
    return tree.join(space, iter(arrays))


def members(space: Any, batch: Any) -> Iterator[Any]:
    """The rows of what `join` gives."""
    if isinstance(batch, list | np.ndarray):
        return iter(batch)
    return (tree.join(space, iter(row)) for row in zip(*tree.split(space, batch, ""), strict=True))


def numbers(value: Any, shape: tuple[int, ...], where: str) -> np.ndarray:
    """As an array `[rows, *shape]`. A table may hold each row flat."""
    _require_rows(value, where)
    with contextlib.suppress(ValueError):  # ragged
        array = tree.as_array(value)
        is_flat = array.ndim <= 2 and math.prod(array.shape[1:]) == math.prod(shape)
        if array.dtype.kind in "fiub" and (is_flat or array.shape[1:] == shape or not len(array)):
            return array.reshape(len(array), *shape)
    rows = np.asarray(value) if hasattr(value, "__array__") else value
    rows = (np.full(shape, np.nan) if _is_blank(row) else row for row in rows)
    members = (tree.member(row, shape, f"{where}, row {i},") for i, row in enumerate(rows))
    return np.array([member.reshape(shape) for member in members])


def masks(sizes: Sequence[int], value: Any, where: str, blanks: bool = False) -> np.ndarray:
    """Flags `[rows, options]`, from one mask a row, or a dict or tuple of one array a choice."""
    try:
        if isinstance(value, Mapping | tuple):
            value = tree.flags(value, leading=1)
        elif isinstance(value, list) or getattr(value, "dtype", None) == np.object_:
            value = [tree.flags(row) for row in value]
    except ValueError:
        raise EnvError(f"The parts of {where} differ in their number of rows.") from None
    return split(spaces.MultiBinary(sum(sizes)), value, where, blanks=blanks)[where]


def are_large(arrays: Iterable[np.ndarray]) -> bool:
    """Whether float32 would round these values too coarsely."""
    wide = (array for array in arrays if array.size and not np.can_cast(array.dtype, np.float32))
    return any(((array >= tree.LARGE) | (array <= -tree.LARGE)).any() for array in wide)


def require(is_fine: np.ndarray, problem: str, start: int = 0) -> None:
    """`problem` has a place for the first {row} that is not fine."""
    if not is_fine.all():
        raise EnvError(problem.replace("{row}", str(start + np.argwhere(~is_fine)[0, 0])))


def require_one_order(given: Mapping[str, Any]) -> None:
    """Rows are paired by position, where a user of pandas may expect them to be paired by label."""
    indexed = (found for name, value in given.items() for found in indices(value, name))
    for (last, wanted), (name, index) in itertools.pairwise(indexed):
        # Other labels are fine: next observations are often the same table, a row later.
        if not index.equals(wanted) and index.isin(wanted).all() and wanted.isin(index).all():
            problem = f"{name}, row {{row}}, has another index label than {last}"
            require(index == wanted, f"{problem}. Sort them alike, or pass .to_numpy().")


def arranged(value: Any, model: Any) -> Any:
    """With its tables' columns in the order of those in `model`, where the names are the same."""
    if isinstance(value, Mapping) and isinstance(model, Mapping):
        return {key: arranged(part, model.get(key)) for key, part in value.items()}
    if isinstance(value, tuple) and isinstance(model, tuple):
        return (*map(arranged, value, model), *value[len(model) :])
    own, wanted = (list(getattr(table, "columns", ())) for table in (value, model))
    return value[wanted] if own != wanted and set(own) == set(wanted) else value


def indices(value: Any, where: str) -> Iterator[tuple[str, Any]]:
    """The index of each pandas table or column in a nest, with its label."""
    if hasattr(value, "iloc"):
        yield where, value.index
    elif isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from indices(part, f"{where}[{key!r}]")


def _is_blank(row: Any) -> bool:
    if isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.dtype == object):
        return any(map(_is_blank, row))
    return not isinstance(row, np.ndarray) and str(row) in BLANKS


def _require_rows(value: Any, where: str) -> None:
    is_scalar = getattr(value, "ndim", 1) == 0
    if is_scalar or isinstance(value, str | dict) or not hasattr(value, "__len__"):
        raise EnvError(f"{where} needs one row for each step, but is {value!r:.80}.")


def _split_rows(
    space: Any, value: Any, where: str, bounded: bool, blanks: bool
) -> dict[str, np.ndarray]:
    _require_rows(value, where)
    nothing = [None] * len(tree.leaves(space, where))
    rows = [
        nothing if row is None else tree.split(space, row, f"{where}, row {i},")
        for i, row in enumerate(value)
    ]
    found: dict[str, np.ndarray] = {}
    for i, (path, leaf) in enumerate(tree.leaves(space, where)):
        found |= split(leaf, [row[i] for row in rows], tree.label(where, path), bounded, blanks)
    return found


def _require_members(
    space: Any, array: np.ndarray, where: str, bounded: bool, blanks: bool
) -> None:
    is_box = isinstance(space, spaces.Box)
    low, high = (np.asarray(bound, np.float64) for bound in tree.bounds(space))
    is_whole = not is_box or (space.dtype.kind != "f" and (bounded or space.dtype.itemsize == 1))
    if hasattr(space, "planes") or (is_box and bounded):
        # A bound of float32 differs from the same one in a table of float64.
        low, high = (
            low - 1e-6 * np.abs(low) * (not is_whole),
            high + 1e-6 * np.abs(high) * (not is_whole),
        )
    elif is_box:  # many environments exceed their bounds, but a byte holds only so much
        is_whole = space.dtype in (np.uint8, np.bool_)
        low, high = np.array([0, 255] if is_whole else [-_LARGEST, _LARGEST])
        if is_whole and array.dtype == np.uint8:
            return
    for rows in pieces(len(array), math.prod(array.shape[1:])):
        values = array[rows]
        is_fine = (values >= np.maximum(low, -_LARGEST)) & (values <= np.minimum(high, _LARGEST))
        if is_whole and values.dtype.kind == "f":
            is_fine &= values == np.floor(values)
        if blanks:
            is_fine |= np.isnan(values)
        if not is_fine.all():
            place = tuple(np.argwhere(~is_fine)[0])
            value = values[place]
            what = "NaN" if np.isnan(value) else f"{value:g}, which is outside {space}"
            raise EnvError(f"{where}, row {rows.start + place[0]}, holds {what}.")
