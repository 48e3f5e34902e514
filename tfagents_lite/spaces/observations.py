"""Observations as blocks: one float32 row, one uint8 row for pixels, or both."""

from __future__ import annotations

import contextlib
import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import sets, tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.advice import Advice
from tfagents_lite.spaces.fields import Field, place
from tfagents_lite.spaces.sets import Outgrown, SetField

MASK_KEY = "action_mask"
MOST_SUMMED = 128  # values that Python checks sooner than NumPy does
T = TypeVar("T")


class Codec:
    """The one encoding of an environment's observations, action masks and actions.

    `mask_source` is None, "info", "observation" or "method". The float32 block ends with the sets
    and the mask. Its layout never changes: `resized` makes another, and `relay` moves rows to it.
    Numbers too large for float32 to tell apart are stored less a centre, which `settle` fixes.
    `items` names a padded table that is to be taken as a set. With a baseline rule, its `advice`
    lies before the sets, and whoever asks the rule fills it in.
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        mask_source: str | None,
        items: str | None = None,
    ) -> None:
        self.observation_space, self.mask_source = observation_space, mask_source
        self.actions, self.items = ActionCodec(action_space), items
        self.input_space = observation_space
        if mask_source == "observation" and len(observation_space) > 1:
            rest = {key: part for key, part in observation_space.items() if key != MASK_KEY}
            self.input_space = spaces.Dict(rest)
        if items is not None:
            self.input_space = sets.declare(self.input_space, self.actions, items)
        leaves = tree.observation_leaves(self.input_space)
        if not leaves or any(0 in (space.shape or ()) for _, space in leaves):
            raise EnvError(f"The observation space {observation_space} has an empty part.")
        keys = tree.keys([path for path, _ in leaves], "observation")
        self.fields: list[Field] = [
            (SetField if isinstance(space, tree.SETS) else Field)(
                key, tree.label("observation", path), space
            )
            for key, (path, space) in zip(keys, leaves, strict=True)
        ]
        sets.bind_picks(self.actions, self.fields)
        self.is_nested = not isinstance(observation_space, tree.LEAVES + tree.SETS)
        # A flat Dict of continuous fields can be copied in one call.
        is_flat = isinstance(self.input_space, spaces.Dict) and all(len(p) == 1 for p, _ in leaves)
        self._keys = [path[0] for path, _ in leaves if is_flat]
        self._is_alike = is_flat and all(field.kind == "continuous" for field in self.fields)
        self._shapes = [field.shape for field in self.fields]
        self.advice: Advice | None = None
        self._centre: list[dict[str, list[float]]] = []  # empty until settled; layouts share it
        self._lay_out()
        for field in self.leaves:
            tree.require_enumerable(field.label, field.one_hot_size())

    def _lay_out(self) -> None:
        if self.mask_source and not self.actions.mask_sizes:
            raise EnvError(f"An action mask needs discrete actions, not {self.actions.space}.")
        self.sets = [field for field in self.fields if isinstance(field, SetField)]
        self.tables = {table.key: table for field in self.sets for table in field.tables}
        self.capacities = {key: table.capacity for key, table in self.tables.items()}
        self.actions.lay_out(self.capacities)
        fixed = [field for field in self.fields if field.kind != "set"]
        self.leaves = fixed + [field for table in self.tables.values() for field in table.fields]
        floats = [field for field in fixed if not field.is_bytes]
        self._plain_width = place(floats, 0)
        floats += [*filter(None, [self.advice]), *self.sets]
        start = place(floats, 0)
        for field in self.sets:
            field.place_tables()
        mask_width = sum(self.actions.mask_sizes) if self.mask_source else 0
        self.mask_columns = slice(start, start + mask_width)
        self.float_width = start + mask_width
        self.byte_width = place([f for f in fixed if f.is_bytes], int(self.float_width > 0))
        blocks = ((self.float_width, "float32"), (self.byte_width, "uint8"))
        self.blocks = [(width, dtype) for width, dtype in blocks if width]
        self.low, self.high = np.zeros((2, self.float_width), np.float32)
        self.high[self.mask_columns] = 1
        for own in floats:
            self.low[own.columns], self.high[own.columns] = own.limits()
        self._takes_any_number = bool(np.all(self.low < 0))

    def resized(self, capacities: Mapping[str, int], add_masks: bool = False) -> Codec:
        """The same encoding with these capacities for its sets, or with masks from `info`."""
        other = copy.copy(self)
        other.actions = copy.copy(self.actions)
        other.fields = [field.resized(capacities) for field in self.fields]
        other.mask_source = "info" if add_masks else self.mask_source
        other._lay_out()
        return other

    def with_advice(self) -> Codec:
        """The encoding of the same environment, for an agent that builds on a rule."""
        other = copy.copy(self)
        other.advice = Advice(self.actions)
        return other.resized({})

    def with_items(self, items: str | None) -> Codec:
        """The encoding of the same environment, in which this padded table is a set."""
        if items == self.items:
            return self
        other = Codec(self.observation_space, self.actions.space, self.mask_source, items)
        other.set_centre(self.centre and {k: x for k, x in self.centre.items() if k != items})
        return other

    def covering(self, *others: Mapping[str, int]) -> Codec:
        """This codec or, if it lacks these capacities, one that has them."""
        most = {k: max([n, *(x.get(k, 0) for x in others)]) for k, n in self.capacities.items()}
        return self if most == self.capacities else self.resized(most)

    def fitting(self, encode: Callable[[Codec], T]) -> tuple[Codec, T]:
        """The narrowest codec, from this one up, that `encode` does not outgrow, and its result."""
        try:
            return self, encode(self)
        except Outgrown as error:
            return self.covering(error.capacities).fitting(encode)

    def relay(self, blocks: Sequence[np.ndarray], old: Codec) -> tuple[np.ndarray, ...]:
        """Blocks in the layout of `old`, in this one. Where they had no masks, all is legal."""
        if self.capacities == old.capacities and self.blocks == old.blocks:
            return tuple(blocks)
        source = blocks[0] if old.float_width else np.zeros((*blocks[0].shape[:-1], 0), np.float32)
        target = np.zeros((*source.shape[:-1], self.float_width), source.dtype)
        fixed = (self.sets[0].columns if self.sets else self.mask_columns).start
        target[..., :fixed] = source[..., :fixed]
        for key, table in self.tables.items():
            before, now = source[..., old.tables[key].columns], target[..., table.columns]
            now[..., : before.shape[-1]] = before[..., : now.shape[-1]]
        masks = target[..., self.mask_columns]
        if old.mask_source:
            kept = [*map(min, self.actions.mask_sizes, old.actions.mask_sizes)]
            before = source[..., old.mask_columns]
            masks[..., self.actions.places(kept)] = before[..., old.actions.places(kept)]
        else:
            masks[:] = 1
        return target, *blocks[bool(old.float_width) :]

    def counts(self, floats: np.ndarray) -> list[Any]:
        """For each choice, its number of options in these rows of the first block."""
        choices = zip(self.actions.picks, self.actions.sizes, strict=True)
        return [self.tables[key].counts(floats) if key else size for key, size in choices]

    def legal(self, floats: np.ndarray) -> np.ndarray | None:
        """Flags for the options that exist and that the mask allows, or None if all do."""
        masks = floats[..., self.mask_columns] if self.mask_source else None
        if not any(self.actions.picks):
            return masks
        exists = [
            np.arange(size) < np.maximum(count, 1)[..., None] + 0 * floats[..., :1]
            for size, count in zip(self.actions.sizes, self.counts(floats), strict=True)
        ]
        return np.concatenate(exists, -1) * (1 if masks is None else masks)

    @property
    def centre(self) -> dict[str, list[float]] | None:
        """By field; None until it is settled."""
        return self._centre[0] if self._centre else None

    def set_centre(self, centre: Mapping[str, Sequence[float]] | None) -> None:
        self._centre[:] = [] if centre is None else [{key: [*x] for key, x in centre.items()}]
        for field in (field for field in self.leaves if field.kind == "continuous"):
            field.origin = None
            if centre and field.key in centre:
                field.origin = np.array(centre[field.key], np.float64).reshape(field.low.size)

    def centre_on(self, source: str | None, keys: Collection[str]) -> None:
        """Let these fields share the centre of `source`, or have none. Nothing is stored yet."""
        for field in self.leaves:
            if field.key.partition("/")[0] in keys and field.centred_on:
                field.centred_on = source
        if centre := self.centre:
            sources = ((field.key, field.centred_on) for field in self.leaves)
            self.set_centre({key: centre[other] for key, other in sources if other in centre})

    def settle(self, exact: np.ndarray) -> None:
        """Fix the centre, once, by the first experience: rows of the first block, uncentred."""
        if self.centre is not None:
            return
        sample, centre = exact[:: len(exact) // 999 + 1], {}
        seen: dict[Any, np.ndarray] = {field.key: sample[:, field.columns] for field in self.leaves}
        for table in self.tables.values():
            rows = table.present_rows(sample)
            seen |= {field.key: rows[:, field.columns] for field in table.fields}
        for field in (field for field in self.leaves if field.centred_on and len(seen[field.key])):
            usual = np.rint(np.median(seen[field.centred_on], 0))
            # A float32 field that is small enough loses nothing, so it is left as it is.
            least = tree.MAX_WHOLE if field.space.dtype == np.float32 else tree.LARGE
            if (is_large := np.abs(usual) >= least).any():
                centre[field.key] = (usual * is_large).tolist()
        self.set_centre(centre)

    def settle_on(self, observation: Any) -> None:
        """As `settle`. A faulty observation settles nothing, and is reported where it is used."""
        if self.centre is None:
            with contextlib.suppress(EnvError):
                roomy, blocks = self.fitting(lambda x: x.pack(observation, None, False, exact=True))
                roomy.settle(blocks[0])

    def centred(self, blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Blocks in this layout that have no centre, as those of a data set, in this encoding."""
        first = blocks[0]
        if self.centre:
            centre = np.zeros(self.float_width)
            holders = [(centre, self.fields)]
            holders += [(table.rows(centre), table.fields) for table in self.tables.values()]
            for columns, fields in holders:
                for field in (field for field in fields if field.is_centred):
                    columns[..., field.columns] = field.origin
            first = first - centre
        return first.astype(self.blocks[0][1], copy=False), *blocks[1:]

    def empty(self, *leading: int, exact: bool = False) -> tuple[np.ndarray, ...]:
        """Blocks of zeros; if `exact`, with float64 in place of float32."""
        wider = {"float32": "float64"} if exact else {}
        return tuple([np.zeros((*leading, width), wider.get(t, t)) for width, t in self.blocks])

    def write(
        self, rows: Sequence[np.ndarray], observation: Any, mask: Any = None, final: bool = False
    ) -> None:
        """Copy one observation into one row of each block. A `final` one needs no legal action.

        Raises `Outgrown` for a set that does not fit.
        """
        if self._is_alike and not self.centre and self._write_at_once(rows[0], observation):
            pass
        elif self.is_nested:
            for field, value in zip(self.fields, self._split(observation), strict=True):
                field.write(rows[field.block], value)
        else:
            self.fields[0].write(rows[self.fields[0].block], observation)
        if self.mask_source:
            if mask is None and self.mask_source == "observation":
                mask = observation.get(MASK_KEY)
            rows[0][self.mask_columns] = self._legal_options(mask, final, rows[0])

    def _split(self, observation: Any) -> list[Any]:
        if self._keys and type(observation) is dict and all(k in observation for k in self._keys):
            return [observation[key] for key in self._keys]
        return tree.split(self.input_space, observation, "observation")

    def _write_at_once(self, row: np.ndarray, observation: Any) -> bool:
        """False for anything unusual, which the fields then look at one by one."""
        try:
            values = [observation[key] for key in self._keys]
            if [value.shape for value in values] != self._shapes:
                return False
            np.concatenate(values, None, out=row[: self._plain_width])
        except (AttributeError, IndexError, KeyError, TypeError):
            return False
        return True

    def _legal_options(self, mask: Any, final: bool, floats: np.ndarray) -> Any:
        if mask is not None:
            flags = self.actions.flatten_mask(mask, self.counts(floats) if self.sets else None)
            if self.actions.has_options(flags):
                return flags
        if final:
            return 1
        if mask is None:
            raise EnvError("action_mask is missing, and this environment's actions are masked")
        raise EnvError("action_mask leaves no legal action, but the episode has not ended")

    def find_fault(self, floats: np.ndarray) -> tuple[int, str] | None:
        """The first of the float32 rows that holds an impossible value, and what is wrong."""
        is_quick = self._takes_any_number and floats.size <= MOST_SUMMED
        if is_quick and math.isfinite(sum(floats.ravel().tolist())):
            return None
        fine = (floats >= self.low) & (floats <= self.high)
        if np.count_nonzero(fine) == fine.size:
            return None
        row, column = np.argwhere(~fine)[0]
        value = floats[row, column]
        for field in self.fields:
            if not field.is_bytes and field.columns.start <= column < field.columns.stop:
                if not np.isfinite(value):
                    return row, f"{field.label} contains {'NaN' if np.isnan(value) else 'infinity'}"
                if field.origin is not None:
                    value += field.origin[column - field.columns.start]
                return row, f"{field.label} holds {value:g}, which is outside {field.space}"
        return row, f"action_mask holds {value:g}"

    def pack(
        self, observation: Any, mask: Any, need_mask: bool = True, exact: bool = False
    ) -> tuple[np.ndarray, ...]:
        """One observation from a user, checked, as a batch of one."""
        if mask is not None and not self.mask_source:
            raise EnvError("Got an action_mask, but this agent's environment has no masks.")
        blocks = self.empty(1, exact=exact)
        try:
            self.write([block[0] for block in blocks], observation, mask, final=not need_mask)
            if self.float_width and (fault := self.find_fault(blocks[0])):
                raise EnvError(fault[1])
        except Outgrown:
            raise
        except EnvError as error:
            is_pair = isinstance(observation, tuple) and observation[1:2] and len(observation) == 2
            hint = ""
            if is_pair and isinstance(observation[1], Mapping):
                hint = " env.reset() returns (observation, info); pass only the observation."
            elif "is missing" in str(error):
                hint = " Pass action_mask=."
            raise EnvError(f"{error}.{hint}") from None
        return blocks


def holds_mask(observation_space: Any) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces


def codec_for(
    observation_space: Any, action_space: Any, has_masks: bool, items: str | None = None
) -> Codec:
    """Where there is no environment to ask. `has_masks` means beside the observations."""
    if holds_mask(observation_space) and ActionCodec(action_space).mask_sizes:
        return Codec(observation_space, action_space, "observation", items)
    return Codec(observation_space, action_space, "info" if has_masks else None, items)
