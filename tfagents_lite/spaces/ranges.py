"""The range of the observations that a policy trained on: to refuse wrong units, and see drift."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import le
from typing import Any

import numpy as np

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces.fields import Field
from tfagents_lite.spaces.observations import Codec

FAR = 10  # widths of the trained range
FEW_VALUES = 24  # which Python compares sooner than NumPy does
MOST_ELEMENTS = 64  # a lone Box with more has one name, and not one for each element

Extents = Mapping[str, Any]  # by a field's key: its least and its greatest stored values


class TrainedRange:
    """It suits every layout of the codec. A field that `extents` lacks is not watched."""

    def __init__(self, codec: Codec, extents: Extents) -> None:
        groups: dict[str | None, Sequence[Field]] = {None: codec.fields}
        groups |= {key: table.features for key, table in codec.tables.items()}
        self._groups = {
            key: _Bounds(watched, extents, key is None and not codec.is_nested)
            for key, fields in groups.items()
            if (watched := [field for field in fields if field.key in extents])
        }
        self.by_name = {name: x for own in self._groups.values() for name, x in own.raw.items()}

    def watch(self, codec: Codec, floats: np.ndarray, drift: dict[str, int]) -> None:
        """Count, by name, the rows that leave the range. Raises for one in the wrong units."""
        for key, bounds in self._groups.items():
            if key is None:
                bounds.watch(floats[:, None], drift)
                continue
            table = codec.tables[key]
            present = np.arange(table.capacity) < table.counts(floats)[:, None]
            bounds.watch(table.rows(floats), drift, present[..., None])


class _Bounds:
    """Of the columns that some fields lie in: those of an observation, or of a set's row."""

    def __init__(self, fields: Sequence[Field], extents: Extents, is_lone: bool) -> None:
        self._fields, self._width = fields, fields[-1].columns.stop
        unbounded = np.array([[-np.inf], [np.inf]], np.float32)
        self._seen, self._allowed = np.tile(unbounded, (2, 1, self._width))
        self._columns: dict[str, slice] = {}
        self.raw: dict[str, tuple[float, float]] = {}
        for field in fields:
            seen = np.broadcast_to(np.float32(extents[field.key]), (2, field.low.size))
            self._seen[:, field.columns] = seen
            self._allowed[:, field.columns] = _allowed(field, seen)
            raw, start = _raw(field, seen), field.columns.start
            for name, own in _names(field, is_lone).items():
                self._columns[name] = slice(start + own.start, start + own.stop)
                self.raw[name] = float(raw[0, own].min()), float(raw[1, own].max())
        (self._low, self._high), self._lists = self._seen, self._seen.tolist()

    def watch(self, rows: np.ndarray, drift: dict[str, int], present: Any = None) -> None:
        """`rows` are `[observations, rows, columns]`."""
        values = rows[..., : self._width]
        if present is None and values.size == self._width <= FEW_VALUES:
            row = values.tolist()[0][0]
            if all(map(le, self._lists[0], row)) and all(map(le, row, self._lists[1])):
                return
        outside = (values < self._low) | (values > self._high)
        if present is not None:
            outside &= present
        if not np.count_nonzero(outside):
            return
        far = outside & ((values < self._allowed[0]) | (values > self._allowed[1]))
        if np.count_nonzero(far):
            place = tuple(np.argwhere(far)[0])
            raise self._refusal(int(place[-1]), float(values[place]))
        for name, columns in self._columns.items():
            drift[name] += int(np.count_nonzero(outside[..., columns].any((1, 2))))

    def _refusal(self, column: int, stored: float) -> EnvError:
        field = next(field for field in self._fields if column < field.columns.stop)
        index = column - field.columns.start
        seen = np.vstack([self._seen[:, field.columns], np.full(field.low.size, stored)])
        low, high, value = _raw(field, seen)[:, index]
        place = [*map(int, np.unravel_index(index, field.shape))] if field.low.size > 1 else ""
        declared = f"{field.low.flat[index]:g} to {field.high.flat[index]:g}"
        return EnvError(
            f"{field.label}{place} is {value:g}, which is outside its space ({declared}) and far "
            f"beyond what the policy trained on ({low:.4g} to {high:.4g}). Check its units."
        )


def _allowed(field: Field, seen: np.ndarray) -> np.ndarray:
    """All that the space declares, and all that is not far from what was seen."""
    # By its size too, so that a field which hardly varied may still move.
    scale = np.maximum(seen[1] - seen[0], np.abs(_raw(field, seen)).max(0) / 2)
    reach = FAR * np.where(scale > 0, scale, 1)
    low, high = field.stored(np.stack([field.low, field.high]).astype(np.float64))
    bounds = [np.minimum(low, seen[0] - reach), np.maximum(high, seen[1] + reach)]
    with np.errstate(over="ignore"):  # a bound of float64 may be infinite in float32
        return np.array(bounds, np.float32)


def _raw(field: Field, stored: np.ndarray) -> np.ndarray:
    return field.read(stored, np.float64).reshape(stored.shape)


def _names(field: Field, is_lone: bool) -> dict[str, slice]:
    size = field.low.size
    if not (is_lone and field.shape and size <= MOST_ELEMENTS):
        return {field.key.removesuffix("/"): slice(0, size)}
    places = enumerate(np.ndindex(field.shape))
    return {f"{field.label}{[*place]}": slice(i, i + 1) for i, place in places}
