"""Observations as blocks: one float32 row, one uint8 row for pixels, or both."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.declared import FeaturePlanes

MASK_KEY = "action_mask"
MIN_IMAGE_SIDE = 5
MIN_GREY_FLOAT_SIDE = 16  # a smaller matrix of floats is more likely a table than a picture
_LARGEST = np.finfo(np.float32).max


@dataclasses.dataclass
class Field:
    """One leaf of an observation, and its place in the blocks, which hold it less its `origin`."""

    key: str
    label: str
    space: Any
    block: int = 0
    columns: slice = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        space = self.space
        self.shape: tuple[int, ...] = space.shape
        self.low, self.high = tree.bounds(space)
        self.is_bytes = isinstance(space, spaces.Box) and space.dtype in (np.uint8, np.bool_)
        self.channel_axes = _channel_axes(space)
        if isinstance(space, FeaturePlanes):
            self.kind = "planes"
        elif isinstance(space, spaces.Box):
            vector = "scaled" if self.is_bytes else "continuous"
            self.kind = vector if self.channel_axes is None else "image"
        else:
            self.kind = "scaled" if isinstance(space, spaces.MultiBinary) else "discrete"
        self.origin: np.ndarray | None = None
        if self.kind == "discrete" and self.low.any():
            self.origin = self.low.ravel()
        # Whose values decide its centre: its own, another field's, or none at all.
        self.centred_on = self.key if self.kind == "continuous" else None

    @property
    def is_centred(self) -> bool:
        return self.kind == "continuous" and self.origin is not None

    def write(self, row: np.ndarray, value: Any) -> None:
        array = tree.member(value, self.shape, self.label)
        if self.kind == "discrete":
            if array.dtype.kind == "f" and (array != np.floor(array)).any():
                raise EnvError(f"{self.label} is {value!r:.80}, not a member of {self.space}")
        elif self.is_bytes and array.dtype != self.space.dtype and not _fits_bytes(array):
            raise EnvError(f"{self.label} has values that its {self.space.dtype} cannot hold")
        row[self.columns] = array.ravel() if self.origin is None else array.ravel() - self.origin

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Checked values `[N, *shape]` as its columns."""
        values = values.reshape(len(values), self.low.size)
        return values if self.origin is None else values - self.origin

    def read(self, stored: np.ndarray, dtype: Any = None) -> np.ndarray:
        """The inverse of `stored`, by default in the space's type."""
        values = stored if self.origin is None else stored + self.origin
        return values.reshape(-1, *self.shape).astype(dtype or self.space.dtype)

    def one_hot_size(self) -> float:
        if self.kind == "planes":
            return sum(self.space.categories)
        return (self.high - self.low + 1.0).sum() if self.kind == "discrete" else 0

    def limits(self) -> tuple[Any, Any]:
        """What a stored value may be. Box bounds do not count: many environments exceed them."""
        if self.kind == "discrete":
            return 0, (self.high - self.low).ravel()
        if self.kind == "planes" or isinstance(self.space, spaces.MultiBinary):
            return 0, np.minimum(self.high, _LARGEST).ravel()
        return -_LARGEST, _LARGEST


class Codec:
    """The one encoding of an environment's observations, action masks and actions.

    `mask_source` is None, "info", "observation" or "method". The mask ends the float32 block.
    Numbers too large for float32 to tell apart are stored less a centre, which `settle` fixes.
    """

    def __init__(self, observation_space: Any, action_space: Any, mask_source: str | None) -> None:
        self.observation_space, self.mask_source = observation_space, mask_source
        self.actions = ActionCodec(action_space)
        if mask_source and not self.actions.mask_sizes:
            raise EnvError(f"An action mask needs discrete actions, not {action_space}.")
        self.input_space = observation_space
        if mask_source == "observation" and len(observation_space) > 1:
            rest = {key: part for key, part in observation_space.items() if key != MASK_KEY}
            self.input_space = spaces.Dict(rest)
        leaves = tree.observation_leaves(self.input_space)
        if not leaves or not all(math.prod(space.shape) for _, space in leaves):
            raise EnvError(f"The observation space {observation_space} has an empty part.")
        keys = tree.keys([path for path, _ in leaves], "observation")
        self.fields = [
            Field(key, tree.label("observation", path), space)
            for key, (path, space) in zip(keys, leaves, strict=True)
        ]
        for field in self.fields:
            tree.require_enumerable(field.label, field.one_hot_size())
        self.is_nested = not isinstance(observation_space, tree.LEAVES)
        # A flat Dict of continuous fields can be copied in one call.
        is_flat = isinstance(self.input_space, spaces.Dict) and all(len(p) == 1 for p, _ in leaves)
        is_alike = is_flat and all(field.kind == "continuous" for field in self.fields)
        self._keys = [path[0] for path, _ in leaves if is_alike]
        self._shapes = [field.shape for field in self.fields]
        self.centre: dict[str, list[float]] | None = None  # by field; None until it is settled
        self._lay_out()

    def _lay_out(self) -> None:
        floats = [field for field in self.fields if not field.is_bytes]
        start = _place(floats, 0)
        mask_width = sum(self.actions.mask_sizes) if self.mask_source else 0
        self.mask_columns = slice(start, start + mask_width)
        self.float_width = start + mask_width
        self.byte_width = _place([f for f in self.fields if f.is_bytes], int(self.float_width > 0))
        blocks = ((self.float_width, "float32"), (self.byte_width, "uint8"))
        self.blocks = [(width, dtype) for width, dtype in blocks if width]
        self.low, self.high = np.zeros((2, self.float_width), np.float32)
        self.high[self.mask_columns] = 1
        for field in floats:
            self.low[field.columns], self.high[field.columns] = field.limits()

    def add_masks(self) -> None:
        """From now on, `info` brings masks."""
        if not self.actions.mask_sizes:
            raise EnvError(f"An action mask needs discrete actions, not {self.actions.space}.")
        self.mask_source = "info"
        self._lay_out()

    def set_centre(self, centre: Mapping[str, Sequence[float]] | None) -> None:
        self.centre = None if centre is None else {key: [*x] for key, x in centre.items()}
        for field in (field for field in self.fields if field.kind == "continuous"):
            field.origin = None
            if centre and field.key in centre:
                field.origin = np.array(centre[field.key], np.float64).reshape(field.low.size)

    def centre_on(self, source: str | None, keys: Collection[str]) -> None:
        """Let these fields share the centre of `source`, or have none. Nothing is stored yet."""
        for field in self.fields:
            if field.key in keys and field.centred_on:
                field.centred_on = source
        if centre := self.centre:
            sources = ((field.key, field.centred_on) for field in self.fields)
            self.set_centre({key: centre[other] for key, other in sources if other in centre})

    def settle(self, exact: np.ndarray) -> None:
        """Fix the centre, once, by the first experience: rows of the first block, uncentred."""
        if self.centre is not None:
            return
        fields: dict[Any, Field] = {field.key: field for field in self.fields}
        sample, centre = exact[:: len(exact) // 999 + 1], {}
        for field in (field for field in self.fields if field.centred_on):
            usual = np.rint(np.median(sample[:, fields[field.centred_on].columns], 0))
            # A float32 field that is small enough loses nothing, so it is left as it is.
            least = tree.MAX_WHOLE if field.space.dtype == np.float32 else tree.LARGE
            if (is_large := np.abs(usual) >= least).any():
                centre[field.key] = (usual * is_large).tolist()
        self.set_centre(centre)

    def settle_on(self, observation: Any) -> None:
        """As `settle`. A faulty observation settles nothing, and is reported where it is used."""
        if self.centre is None:
            with contextlib.suppress(EnvError):
                self.settle(self.pack(observation, None, need_mask=False, exact=True)[0])

    def centred(self, blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Blocks that have no centre, as those of a data set, in this encoding."""
        centre = np.zeros(self.blocks[0][0])
        for field in (field for field in self.fields if field.is_centred):
            centre[field.columns] = field.origin
        first = blocks[0] - centre if self.centre else blocks[0]
        return first.astype(self.blocks[0][1], copy=False), *blocks[1:]

    def empty(self, *leading: int, exact: bool = False) -> tuple[np.ndarray, ...]:
        """Blocks of zeros; if `exact`, with float64 in place of float32."""
        wider = {"float32": "float64"} if exact else {}
        return tuple(np.zeros((*leading, width), wider.get(t, t)) for width, t in self.blocks)

    def write(
        self, rows: Sequence[np.ndarray], observation: Any, mask: Any = None, final: bool = False
    ) -> None:
        """Copy one observation into one row of each block. A `final` one needs no legal action."""
        if self._keys and not self.centre and self._write_at_once(rows[0], observation):
            pass
        elif self.is_nested:
            values = tree.split(self.input_space, observation, "observation")
            for field, value in zip(self.fields, values, strict=True):
                field.write(rows[field.block], value)
        else:
            self.fields[0].write(rows[self.fields[0].block], observation)
        if self.mask_source:
            if mask is None and self.mask_source == "observation":
                mask = observation.get(MASK_KEY)
            rows[0][self.mask_columns] = self._legal_options(mask, final)

    def _write_at_once(self, row: np.ndarray, observation: Any) -> bool:
        """False for anything unusual, which the fields then look at one by one."""
        try:
            values = [observation[key] for key in self._keys]
            if [value.shape for value in values] != self._shapes:
                return False
            np.concatenate(values, None, out=row[: self.mask_columns.start])
        except (AttributeError, IndexError, KeyError, TypeError):
            return False
        return True

    def _legal_options(self, mask: Any, final: bool) -> Any:
        if mask is not None:
            flags = self.actions.flatten_mask(mask)
            if self.actions.has_options(flags):
                return flags
        if final:
            return 1
        if mask is None:
            raise EnvError("action_mask is missing, and this environment's actions are masked")
        raise EnvError("action_mask leaves no legal action, but the episode has not ended")

    def find_fault(self, floats: np.ndarray) -> tuple[int, str] | None:
        """The first of the float32 rows that holds an impossible value, and what is wrong."""
        fine = (floats >= self.low) & (floats <= self.high)
        if fine.all():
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


def codec_for(observation_space: Any, action_space: Any, has_masks: bool) -> Codec:
    """Where there is no environment to ask. `has_masks` means beside the observations."""
    if holds_mask(observation_space) and ActionCodec(action_space).mask_sizes:
        return Codec(observation_space, action_space, "observation")
    return Codec(observation_space, action_space, "info" if has_masks else None)


def _fits_bytes(array: np.ndarray) -> bool:
    return bool(((array >= 0) & (array <= 255) & (array == np.floor(array + 0.0))).all())


def _place(fields: list[Field], block: int) -> int:
    width = 0
    for field in fields:
        field.block, field.columns = block, slice(width, width + math.prod(field.shape))
        width = field.columns.stop
    return width


def _channel_axes(space: Any) -> tuple[int, ...] | None:
    """For an image, the axes that are not its height and width; None for anything else."""
    if not isinstance(space, spaces.Box) or isinstance(space, FeaturePlanes):
        return None
    shape = space.shape
    if len(shape) not in (2, 3, 4) or space.low.min() < -1 or space.high.max() > 255:
        return None
    if len(shape) == 2:
        is_bytes = space.dtype in (np.uint8, np.bool_)
        return () if min(shape) >= (MIN_IMAGE_SIDE if is_bytes else MIN_GREY_FLOAT_SIDE) else None
    # The two equal sides are height and width; failing that, the channels are the short end.
    first, middle, last = shape[-3:]
    channels_first = middle == last != first or middle != first < last
    frames = (0,) if len(shape) == 4 else ()
    axes = (*frames, len(frames) + (0 if channels_first else 2))
    sides = [size for axis, size in enumerate(shape) if axis not in axes]
    return axes if min(sides) >= MIN_IMAGE_SIDE else None
