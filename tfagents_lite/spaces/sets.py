"""Sequences and graphs in rows of one width: a count, and then as many items as fit."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.settings.checks import Wanted
from tfagents_lite.spaces import columns, tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.declared import MAX_ITEMS
from tfagents_lite.spaces.fields import Field, place

LEAST_CAPACITY = 8
_LINK = spaces.Box(0, MAX_ITEMS, (2,), np.int64)


class Outgrown(EnvError):
    """A set has more rows than its capacity. `capacities` would do."""

    def __init__(self, message: str, capacities: Mapping[str, int] | None = None) -> None:
        super().__init__(message)
        self.capacities = capacities or {}


class Padded(spaces.Sequence):
    """A Box taken as a set of its rows, of which those that are all zero and masked are padding."""

    def __init__(self, box: spaces.Box) -> None:
        low, high, self.length = box.low.min(0), box.high.max(0), box.shape[0]
        super().__init__(spaces.Box(low, high, box.shape[1:], box.dtype.type), stack=True)


class Table:
    """A set's rows, a graph's nodes, or its edges, which end with the two nodes that they link."""

    columns: slice

    def __init__(
        self, key: str, label: str, space: Any, capacity: int, links: bool = False
    ) -> None:
        self.key, self.label, self.space, self.capacity = key, label, space, capacity
        leaves = [] if space is None else tree.leaves(space, f"A row of {label}")
        if any(isinstance(leaf, tree.SETS) or 0 in leaf.shape for _, leaf in leaves):
            raise EnvError(f"The rows of {label} need a fixed size above 0, which {space} lacks.")
        names = tree.keys([path for path, _ in leaves], "")
        self.features = [
            Field(f"{key}/{name}", tree.label(label, path), leaf)
            for name, (path, leaf) in zip(names, leaves, strict=True)
        ]
        is_real = type(space) is spaces.Box and space.dtype.kind == "f"
        self._row_shape = space.shape if is_real else None
        self.fields, self.is_padded = [*self.features], False
        if links:
            self.fields.append(Field(f"{key}/links", f"{label}_links", _LINK))
            self.fields[-1].kind, self.fields[-1].centred_on = "links", None
        self.width = place(self.fields, 0)

    def counts(self, floats: np.ndarray) -> np.ndarray:
        return floats[..., self.columns.start].astype(np.int64)

    def rows(self, floats: np.ndarray) -> np.ndarray:
        """A view `[..., capacity, width]` of the first block."""
        held = floats[..., self.columns.start + 1 : self.columns.stop]
        return held.reshape(*floats.shape[:-1], self.capacity, self.width)

    def present_rows(self, floats: np.ndarray) -> np.ndarray:
        return self.rows(floats)[np.arange(self.capacity) < self.counts(floats)[..., None]]

    def check(self, value: Any, stacked: bool) -> list[np.ndarray]:
        """One array for each of the `features`."""
        if self.space is None:
            return []
        if self._is_plain(value):
            return [value]
        if isinstance(value, str) or not hasattr(value, "__len__") or not getattr(value, "ndim", 1):
            raise EnvError(f"{self.label} should hold one row for each item, but is {value!r:.80}")
        try:
            is_rows = isinstance(value, tuple) and not (stacked and value)
            return [*columns.split(self.space, [*value] if is_rows else value, self.label).values()]
        except EnvError as error:
            raise EnvError(str(error).removesuffix(".")) from None

    def _is_plain(self, value: Any) -> bool:
        """Whether these are finite rows of float32 as they should be, which is quickly seen."""
        is_alike = self._row_shape and type(value) is np.ndarray and value.dtype == np.float32
        if not is_alike or value.shape[1:] != self._row_shape:
            return False
        return np.count_nonzero(np.isfinite(value)) == value.size

    def write(self, row: np.ndarray, arrays: Sequence[np.ndarray]) -> None:
        if any(len(array) != (count := len(arrays[0])) for array in arrays):
            raise EnvError(f"The parts of {self.label} have {[*map(len, arrays)]} rows")
        if count > MAX_ITEMS:
            raise EnvError(f"{self.label} has {count:,} rows, and the limit is {MAX_ITEMS:,}")
        if count > self.capacity:
            problem = f"{self.label} has {count:,} rows, and its capacity is {self.capacity:,}"
            raise Outgrown(problem, {self.key: capacity_for(count)})
        row[self.columns.start], rows = count, self.rows(row)
        for field, array in zip(self.fields, arrays, strict=True):
            rows[:count, field.columns] = field.stored(array)
        rows[count:] = 0

    def read(self, row: np.ndarray) -> list[np.ndarray]:
        rows = self.rows(row)[: self.counts(row)]
        return [field.read(rows[:, field.columns]) for field in self.fields]


class SetField(Field):
    """A `Sequence`, which is one table, or a `Graph`, which is two."""

    def __post_init__(self) -> None:
        self.kind, self.is_bytes, self.channel_axes = "set", False, None
        self.origin = self.centred_on = None
        key, label, space = self.key, self.label, self.space
        if isinstance(space, spaces.Graph):
            self.tables = [
                Table(f"{key}_nodes", f"{label}.nodes", space.node_space, LEAST_CAPACITY),
                Table(f"{key}_edges", f"{label}.edges", space.edge_space, LEAST_CAPACITY, True),
            ]
        else:
            self.tables = [table := Table(key, label, space.feature_space, LEAST_CAPACITY)]
            if isinstance(space, Padded):
                table.is_padded, table.capacity = True, space.length
                table.fields[0].centred_on = None  # zeros must stay zeros

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (sum(1 + table.capacity * table.width for table in self.tables),)

    def resized(self, capacities: Mapping[str, int]) -> SetField:
        other = copy.copy(self)
        other.tables = [*map(copy.copy, self.tables)]
        for table in other.tables:
            table.capacity = capacities.get(table.key, table.capacity)
        return other

    def place_tables(self) -> None:
        start = self.columns.start
        for table in self.tables:
            table.columns = slice(start, start := start + 1 + table.capacity * table.width)

    def limits(self) -> tuple[Any, Any]:
        largest = np.finfo(np.float32).max
        return -largest, largest  # `write` has checked the rest

    def write(self, row: np.ndarray, value: Any) -> None:
        if len(self.tables) == 1:
            self.tables[0].write(row, self.tables[0].check(value, self.space.stack))
            return
        if not isinstance(value, tuple | list) or len(value) != 3:
            raise EnvError(f"{self.label} should be a GraphInstance(nodes, edges, edge_links)")
        nodes, edges = self.tables
        nodes.write(row, nodes.check(value[0], True))
        parts: list[Any] = [[] if part is None else part for part in value[1:]]
        features, links = parts
        where, count = f"{self.label}.edge_links", nodes.counts(row)
        links = columns.numbers(links, (2,), where)
        if not (is_node := (links >= 0) & (links < count) & (links == np.floor(links))).all():
            raise EnvError(f"{where} holds {links[~is_node][0]:g}, but there are {count} nodes")
        edges.write(row, [*edges.check(features, True), links])

    def tabulate(self, members: Any, where: str, blanks: bool = False) -> np.ndarray:
        """Members as its columns, in float64. With `blanks`, a missing one is a row of NaN."""
        rows = np.full((len(members), self.columns.stop), np.nan)
        for index, (row, value) in enumerate(zip(rows, members, strict=True)):
            try:
                if not (blanks and (value is None or np.isscalar(value))):
                    self.write(row, value)
            except EnvError as error:
                error.args = (f"{where}, row {index}: {error}.",)
                raise
        return rows[:, self.columns]

    def stored(self, values: np.ndarray) -> np.ndarray:
        return values  # from `tabulate`

    def read(self, stored: np.ndarray, dtype: Any = None) -> Any:
        """A list of members."""
        return [*map(self._member, np.pad(stored, [(0, 0), (self.columns.start, 0)]))]

    def _member(self, row: np.ndarray) -> Any:
        first, *second = (table.read(row) for table in self.tables)
        space = self.tables[0].space
        if not second and not self.space.stack:
            return tuple(tree.join(space, iter(values)) for values in zip(*first, strict=True))
        if not second:
            return columns.join(space, first)
        *features, links = second[0]
        edges = columns.join(self.tables[1].space, features) if features and len(links) else None
        return spaces.GraphInstance(
            columns.join(space, first), edges, links if len(links) else None
        )


def row_spaces(space: Any) -> list[tuple[str, Any]]:
    if isinstance(space, spaces.Sequence):
        return [("rows", space.feature_space)]
    parts = [("nodes", space.node_space), ("edges", space.edge_space)]
    return [(name, part) for name, part in parts if part is not None]


def check_items(value: Any) -> str:
    """The check of the `items` setting."""
    if not isinstance(value, str):
        raise Wanted('the key of a padded Box in the observation, or "observation" for all of it')
    return value


def discrete_options(actions: ActionCodec) -> list[int]:
    """For each part of the action, its number of options if it is a plain `Discrete`, or else 0."""
    return [int(x.space.n) if type(x.space) is spaces.Discrete else 0 for x in actions.leaves]


def padded_tables(space: Any, actions: ActionCodec) -> list[str]:
    """The values of `items` that fit: tables with a row for each of one action's options, or for
    all of them but one, which may wait."""
    options = discrete_options(actions)
    parts = space.items() if isinstance(space, spaces.Dict) else [("observation", space)]
    tables = ((k, x) for k, x in parts if type(x) is spaces.Box and len(x.shape) > 1)
    lengths = {key: table.shape[0] for key, table in tables}
    fits = [key for key, n in lengths.items() if options.count(n) == 1]
    fits += [key for key, n in lengths.items() if n not in options and n + 1 in options and n > 1]
    return fits if actions.usage is None else []


def declare(space: Any, actions: ActionCodec, items: str) -> Any:
    """The space with the table `items` as a set, from which an action of its length now picks."""
    if items not in (fitting := padded_tables(space, actions)):
        raise SettingError(
            f"items={items!r} must name a Box [rows, features] of the observation, with as many "
            f"rows as one Discrete action has options, or one fewer. "
            f"In {space} and {actions.space}, "
            + (f"that is {' or '.join(map(repr, fitting))}." if fitting else "there is none.")
        )
    is_dict = isinstance(space, spaces.Dict)
    padded = Padded(space[items] if is_dict else space)
    for leaf in actions.leaves:
        if type(leaf.space) is spaces.Discrete and leaf.sizes == [padded.length]:
            leaf.path = (items,) * is_dict
    return spaces.Dict({**space.spaces, items: padded}) if is_dict else padded


def bind_picks(actions: ActionCodec, fields: Sequence[Field]) -> None:
    """Tell each pick which table holds its options."""
    tables = {field.label: field.tables[0].key for field in fields if isinstance(field, SetField)}
    for leaf in (leaf for leaf in actions.leaves if leaf.path is not None):
        if (label := tree.label("observation", leaf.path or ())) not in tables:
            raise EnvError(
                f"{leaf.space} needs {label} to be a Sequence or a Graph, and the sets here are "
                f"{', '.join(tables) or 'none'}. For a padded Box, keep a Discrete action and "
                "pass items= to the agent."
            )
        leaf.table = tables[label]


def capacity_for(count: int) -> int:
    """8, 12, 16, 24, 32 and so on: each step costs a compilation, and each empty row some work."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power
