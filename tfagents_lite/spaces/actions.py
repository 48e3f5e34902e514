"""Actions as codes: one float32 row of categorical indices followed by continuous values."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.declared import CompositeAction, Pick, Position

# An integer Box with more values than this per element is rounded from a continuous action.
MAX_INTEGER_OPTIONS = 64
# A bound this wide, or at the end of int32, is a type's limit that stands for "unbounded".
MAX_BOUND = 1e18


@dataclasses.dataclass
class ActionLeaf:
    key: str
    space: Any
    low: np.ndarray
    high: np.ndarray
    sizes: list[int]  # empty for a continuous leaf
    columns: slice = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.integral = self.space.dtype.kind != "f"
        # Of a pick: where its set is in the observation, and the key of that set's table.
        self.path = self.space.path if isinstance(self.space, Pick) else None
        self.table: str | None = None

    def set_scale(self, max_bound: float) -> None:
        low, high = self.low.astype(np.float64), self.high.astype(np.float64)
        if self.integral and self.space.dtype.itemsize == 4:
            max_bound = min(max_bound, np.iinfo(self.space.dtype).max)
        self.bounded = (np.abs(low) < max_bound) & (np.abs(high) < max_bound)
        # Otherwise centre on 0, or 1 inside a bound that is nearer: past it all actions are alike.
        middle = np.minimum(np.maximum(0.0, low + 1), high - 1)
        low = np.where(self.bounded, low, middle - 1)
        high = np.where(self.bounded, high, middle + 1)
        self.center, self.radius = (high + low) / 2, (high - low) / 2
        self._unit = np.where(self.radius > 0, self.radius, 1)  # equal bounds give the code 0

    def decode(self, codes: np.ndarray) -> np.ndarray:
        values = codes[:, self.columns]
        if isinstance(self.space, Position):
            values = np.concatenate(np.divmod(values, self.space.nvec[1]), axis=1)
        values = values.reshape(len(codes), *self.space.shape)
        if self.sizes:
            return (values.astype(np.int64) + self.low).astype(self.space.dtype, copy=False)
        values = values * self.radius + self.center
        values = np.rint(values) if self.integral else values
        return np.minimum(np.maximum(values, self.low), self.high).astype(self.space.dtype)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        if isinstance(self.space, Position):
            return actions[:, :1] * self.space.nvec[1] + actions[:, 1:]
        values = actions.astype(np.float64)
        values = values - self.low if self.sizes else (values - self.center) / self._unit
        return values.reshape(len(actions), -1)


class ActionCodec:
    """Turns codes into members of an action space. Bounded continuous values span -1 to 1."""

    def __init__(self, space: Any) -> None:
        self.space = space
        paths, parts = zip(*tree.leaves(space, "action") or [((), None)], strict=True)
        if any(isinstance(part, tree.SETS) for part in parts):
            raise EnvError(
                f"The action space {space} has no fixed size. To choose one row of an observed "
                "set, use tfl.spaces.Pick; to choose several, pick one a step."
            )
        if parts[0] is None or not all(math.prod(part.shape) for part in parts):
            raise EnvError(f"The action space {space} has an empty part; remove it.")
        if tree.has_part(space, CompositeAction):
            raise EnvError("A CompositeAction must be the whole action space, not a part of one.")
        self.leaves = [
            ActionLeaf(key, part, *tree.bounds(part), _option_counts(part))
            for key, part in zip(tree.keys(list(paths), "action"), parts, strict=True)
        ]
        self.width = 0
        for leaf in sorted(self.leaves, key=lambda leaf: not leaf.sizes):
            leaf.columns = slice(self.width, self.width + (len(leaf.sizes) or leaf.low.size))
            self.width = leaf.columns.stop
        self.set_scale(MAX_BOUND)
        self.usage = _usage(space) if isinstance(space, CompositeAction) else None
        self._plain_start = int(space.start) if isinstance(space, spaces.Discrete) else None
        self.lay_out({})

    def lay_out(self, capacities: Mapping[str, int]) -> None:
        """A pick has as many options as its set's capacity."""
        self.picks = [leaf.table for leaf in self.leaves for _ in leaf.sizes]
        own = (size for leaf in self.leaves for size in leaf.sizes)
        self.sizes = [capacities[k] if k else n for k, n in zip(self.picks, own, strict=True)]
        tree.require_enumerable("The action space", sum(self.sizes))
        self.continuous = self.width - len(self.sizes)
        self.noise_size = self.width if any(self.picks) else sum(self.sizes) + self.continuous
        self.mask_sizes = self.sizes if self.usage is None else self.sizes[:1]
        self._mask_starts = np.cumsum([0, *self.mask_sizes[:-1]])

    def places(self, counts: Sequence[int]) -> np.ndarray:
        """Where in a mask the first so many options of each choice lie."""
        starts = zip(self._mask_starts, counts, strict=True)
        return np.concatenate([np.arange(start, start + count) for start, count in starts])

    def set_scale(self, max_bound: float) -> None:
        """Bounds of `max_bound` or more count as none."""
        self.max_bound = max_bound
        for leaf in self.leaves:
            leaf.set_scale(max_bound)
        self.bounded = all(leaf.sizes or leaf.bounded.all() for leaf in self.leaves)

    def draw(self, masks: np.ndarray | None, noise: np.ndarray) -> np.ndarray:
        """Codes of random legal actions, from `noise_size` uniform numbers a row."""
        scores = noise.copy()
        if any(self.picks):  # one number a choice, however many options there are
            assert masks is not None
            totals = (part.cumsum(1) for part in np.split(masks, self._mask_starts[1:], 1))
            for i, total in enumerate(totals):
                scores[:, i] = (total < noise[:, i, None] * total[:, -1:]).sum(1)
            scores[:, len(self.sizes) :] = 2 * noise[:, len(self.sizes) :] - 1
            return scores
        if masks is not None:
            scores[:, : masks.shape[1]] *= masks
        *choices, continuous = np.split(scores, np.cumsum(self.sizes, dtype=int), axis=1)
        return np.column_stack([*(choice.argmax(1) for choice in choices), 2 * continuous - 1])

    def decode(self, codes: np.ndarray) -> list[Any]:
        """One new action for each row of `codes`."""
        if self._plain_start is not None:
            return [int(code) + self._plain_start for (code,) in codes.tolist()]
        batches = [leaf.decode(codes) for leaf in self.leaves]
        if self.space is self.leaves[0].space and self.space.shape:
            return [*batches[0]]
        return self.assemble(batches)

    def encode(self, batches: list[np.ndarray]) -> np.ndarray:
        """The codes of one batch of values per leaf."""
        codes = np.empty((len(batches[0]), self.width), np.float32)
        for leaf, batch in zip(self.leaves, batches, strict=True):
            codes[:, leaf.columns] = leaf.encode(batch)
        return codes

    def encode_one(self, action: Any, where: str) -> np.ndarray:
        """One action as a batch of codes. An error names it as `where`."""
        if self._plain_start is not None and isinstance(action, int | np.integer):
            return np.array([[action - self._plain_start]], np.float32)
        pairs = zip(self.leaves, tree.split(self.space, action, where), strict=True)
        shaped = ((leaf.space.shape, value) for leaf, value in pairs)
        return self.encode([tree.member(x, shape, where).reshape(1, *shape) for shape, x in shaped])

    def assemble(self, batches: list[np.ndarray]) -> list[Any]:
        """Actions from one batch of values per leaf."""
        columns = [
            batch.tolist()
            if isinstance(leaf.space, spaces.Discrete)
            else [batch[row, ...] for row in range(len(batch))]
            for leaf, batch in zip(self.leaves, batches, strict=True)
        ]
        return [tree.join(self.space, iter(values)) for values in zip(*columns, strict=True)]

    def flatten_mask(self, mask: Any, counts: Sequence[int] | None = None) -> np.ndarray:
        """A mask, flat or nested as for `Space.sample`, as one flag per option.

        With picks, it is given for the `counts` of options that there are, and comes back padded.
        """
        flat, wanted = (
            tree.flags(mask),
            sum(counts if any(self.picks) and counts else self.mask_sizes),
        )
        if flat.size != wanted or flat.dtype.kind not in "biuf":
            raise EnvError(f"action_mask needs {wanted} flags, one per option, but is {mask!r}")
        if flat.dtype.kind != "b" and np.count_nonzero(flat == 1) < np.count_nonzero(flat):
            raise EnvError(f"action_mask must hold only 0 and 1 (1 is legal), but is {mask!r}")
        if not (any(self.picks) and counts):
            return flat
        padded = np.zeros(sum(self.sizes), np.int8)
        padded[self._mask_starts] = 1  # the pick from an empty set is 0
        padded[self.places(counts)] = flat
        return padded

    def allows(self, codes: np.ndarray, flags: np.ndarray | None) -> bool:
        """Whether one action is legal. An amount may pass its bounds: the environment decides."""
        values, start = codes.tolist(), 0
        for code, size in zip(values, self.sizes, strict=False):
            if not (code.is_integer() and 0 <= code < size):
                return False
            # A CompositeAction's arguments have no flags.
            if flags is not None and start < len(flags) and not flags[start + int(code)]:
                return False
            start += size
        return math.isfinite(sum(values))

    def has_options(self, flags: np.ndarray) -> Any:
        """Whether a flat mask, or each row of them, leaves an option in every choice."""
        if flags.ndim == len(self.mask_sizes) == 1:
            return np.count_nonzero(flags) > 0
        return np.maximum.reduceat(flags, self._mask_starts, -1).all(-1)


def _option_counts(space: Any) -> list[int]:
    if isinstance(space, Pick):
        return [1]  # until it is bound to its set
    if isinstance(space, Position):
        return [math.prod(space.nvec.tolist())]
    low, high = tree.bounds(space)
    counts = high.astype(np.float64).reshape(-1) - low.reshape(-1) + 1
    is_box = isinstance(space, spaces.Box)
    if is_box and (space.dtype.kind == "f" or counts.max() > MAX_INTEGER_OPTIONS):
        return []
    return [int(count) for count in counts]


def _usage(space: CompositeAction) -> np.ndarray:
    arguments = [name for name, _ in tree.children(space)[1:]]
    rows = [[name in used for name in arguments] for used in space.functions.values()]
    return np.array(rows, np.float32).reshape(len(rows), len(arguments))
