"""The leaves of an observation: what kind each is, and how it is stored."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.declared import FeaturePlanes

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

    def resized(self, capacities: Mapping[str, int]) -> Field:
        """Itself in another layout. A float field keeps its columns, and so shares its centre."""
        return copy.copy(self) if self.is_bytes else self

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


def _fits_bytes(array: np.ndarray) -> bool:
    return bool(((array >= 0) & (array <= 255) & (array == np.floor(array + 0.0))).all())


def place(fields: Sequence[Field], block: int) -> int:
    """Lay fields side by side, and give their width."""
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
