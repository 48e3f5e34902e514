"""Logged steps, with each observation stored once."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import columns, tree
from tfagents_lite.spaces.observations import MASK_KEY, Codec

# What a row is. After LOST, nobody logged what the step led to. FINAL is an observation alone.
GOING, TERMINATED, TRUNCATED, LOST, FINAL = range(5)
_REAL, _FLAG = spaces.Box(-np.inf, np.inf, ()), spaces.Discrete(2)


@dataclasses.dataclass
class Steps:
    """An episode of T steps takes T + 1 rows, so a step's next observation is the row after it."""

    codec: Codec
    observations: list[np.ndarray]  # the codec's blocks
    actions: list[np.ndarray]  # one for each leaf, as they were logged
    rewards: np.ndarray
    kinds: np.ndarray
    has_rewards: bool

    @classmethod
    def empty(cls, codec: Codec, rows: int, has_rewards: bool) -> Steps:
        actions = [np.zeros((rows, *x.space.shape), x.space.dtype) for x in codec.actions.leaves]
        rewards, kinds = np.zeros(rows, np.float32), np.full(rows, FINAL, np.uint8)
        return cls(codec, [*codec.empty(rows)], actions, rewards, kinds, has_rewards)

    @property
    def arrays(self) -> list[np.ndarray]:
        return [*self.observations, *self.actions, self.rewards, self.kinds]

    def episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's first row and its number of steps."""
        finals = np.flatnonzero(self.kinds == FINAL)
        starts = np.concatenate([[0], finals[:-1] + 1])
        return starts, finals - starts

    def read_observations(self, rows: Any) -> Any:
        """In the form and types of the observation space."""
        codec, leaves = self.codec, {}
        paths = (path for path, _ in tree.leaves(codec.input_space, ""))
        for path, field in zip(paths, codec.fields, strict=True):
            values = self.observations[field.block][rows, field.columns].reshape(-1, *field.shape)
            values = values.astype(np.int64) + field.low if field.kind == "discrete" else values
            leaves[path] = values.astype(field.space.dtype)
        start, wanted = 0, tree.leaves(codec.observation_space, "")
        for path, space in (leaf for leaf in wanted if leaf[0] not in leaves):
            masks = self.read_masks(rows)[:, start : (start := start + int(np.prod(space.shape)))]
            leaves[path] = masks.reshape(-1, *space.shape).astype(space.dtype)
        return columns.join(codec.observation_space, [leaves[path] for path, _ in wanted])

    def read_masks(self, rows: Any) -> np.ndarray:
        return self.observations[0][rows, self.codec.mask_columns].astype(np.int8)

    def read_actions(self, rows: Any) -> Any:
        return columns.join(self.codec.actions.space, [leaf[rows] for leaf in self.actions])


def concatenate(parts: Iterable[Steps], expected: int) -> Steps:
    """Holds one part at a time beside the result, for which `expected` rows is a guess."""
    whole, used = None, 0
    for part in parts:
        whole = whole or Steps.empty(part.codec, expected, part.has_rewards)
        if part.codec.mask_source != whole.codec.mask_source:
            raise EnvError("Only some of the episodes have action masks; give them for all.")
        rows = slice(used, used := used + len(part.kinds))
        if used > len(whole.kinds):
            _resize(whole, used + used // 8)
        for target, source in zip(whole.arrays, part.arrays, strict=True):
            target[rows] = source
        whole.has_rewards &= part.has_rewards
    if whole is None:
        raise EnvError("A data set needs at least one step.")
    _resize(whole, used)
    return whole


def _resize(steps: Steps, rows: int) -> None:
    for array in steps.arrays:
        array.resize((rows, *array.shape[1:]), refcheck=False)


def from_columns(codec: Codec, given: Mapping[str, Any]) -> Steps:
    """From the keywords of `Dataset.from_arrays`, of which those left out are None or missing."""
    found = _read(codec, {name: value for name, value in given.items() if value is not None})
    now, following = found["observations"], found.get("next_observations")
    count, masks, next_masks = (
        len(now[0]),
        found.get("action_masks"),
        found.get("next_action_masks"),
    )
    terminated, ends = (
        found[name][0] > 0 if name in found else np.zeros(count, bool)
        for name in ("terminations", "truncations")
    )
    ends |= terminated
    ends[-1] = True
    for one, other in zip(now, following or (), strict=False):
        for rows in columns.pieces(count - 1, one[0].size):
            differs = one[1:][rows].astype(np.float32) != other[rows].astype(np.float32)
            ends[rows] |= differs.reshape(len(differs), -1).any(1)  # a gap in the log
    last = np.flatnonzero(ends)
    is_known = following and bool(masks) == bool(next_masks)

    steps = Steps.empty(codec, count + len(last), "rewards" in found)
    places: np.ndarray = np.cumsum(ends) - ends
    places += np.arange(count)
    finals = places[last] + 1
    steps.kinds[places] = GOING
    steps.kinds[finals - 1] = np.where(
        terminated[last], TERMINATED, TRUNCATED if is_known else LOST
    )
    steps.rewards[places] = found.get("rewards", [0])[0]
    for target, leaf in zip(steps.actions, found["actions"], strict=True):
        target[places] = leaf
    for rows in columns.pieces(count, codec.float_width + codec.byte_width):
        _write(steps, places[rows], [leaf[rows] for leaf in now])
    for rows in columns.pieces(len(last), codec.float_width + codec.byte_width):
        _write(steps, finals[rows], [leaf[last[rows]] for leaf in following or now])
    if masks:
        _require_legal(codec, masks[0], found["actions"])
        final_masks = (next_masks or masks)[0][last]
        is_dead = ~_has_options(codec, final_masks)  # harmless where an episode has ended
        steps.observations[0][places, codec.mask_columns] = masks[0]
        steps.observations[0][finals, codec.mask_columns] = np.where(
            is_dead[:, None], 1, final_masks
        )
    return steps


def _read(codec: Codec, given: Mapping[str, Any]) -> dict[str, list[np.ndarray]]:
    """Checked arrays of one length, by keyword."""
    found = {}
    for name, value in given.items():
        if name.endswith("observations"):
            found[name] = columns.split(codec.input_space, value, name)
            if codec.mask_source == "observation":
                holder = spaces.Dict({MASK_KEY: codec.observation_space[MASK_KEY]})
                own = tuple(columns.split(holder, value, name).values())
                label = f"{name}[{MASK_KEY!r}]"
                found[name.replace("observations", "action_masks")] = _masks(codec, own, label)
        elif name.endswith("action_masks"):
            found[name] = _masks(codec, value, name)
        else:
            space = {"actions": codec.actions.space, "rewards": _REAL}.get(name, _FLAG)
            found[name] = columns.split(space, value, name, bounded=True)
    (first, count), *others = ((k, len(x)) for group in found.values() for k, x in group.items())
    for label, rows in others:
        if rows != count:
            hint = " Pass the last of T + 1 as next_observations=observations[1:]."
            raise EnvError(
                f"{label} has {rows} rows and {first} has {count}, so row {min(rows, count)} is "
                f"incomplete.{hint * (count == rows + 1 and label.startswith('actions'))}"
            )
    if not count:
        raise EnvError("A data set needs at least one step.")
    columns.require_one_order(given)
    return {name: [*group.values()] for name, group in found.items()}


def _masks(codec: Codec, value: Any, where: str) -> dict[str, np.ndarray]:
    """One array of flags, or a dict or tuple of one for each choice."""
    if isinstance(value, Mapping):
        value = tuple(value[key] for key in sorted(value, key=str) if value[key] is not None)
    if isinstance(value, tuple):
        value = [np.reshape(tree.as_array(part), (len(part), -1)) for part in value]
        if len({len(part) for part in value}) != 1:
            raise EnvError(f"The parts of {where} differ in their number of rows.")
        value = np.concatenate(value, 1)
    return columns.split(spaces.MultiBinary(sum(codec.actions.mask_sizes)), value, where)


def _has_options(codec: Codec, masks: np.ndarray) -> np.ndarray:
    starts = np.cumsum([0, *codec.actions.mask_sizes[:-1]])
    return np.asarray(np.maximum.reduceat(masks, starts, axis=1).all(1))


def _require_legal(codec: Codec, masks: np.ndarray, actions: list[np.ndarray]) -> None:
    starts = np.cumsum([0, *codec.actions.mask_sizes[:-1]])
    for rows in columns.pieces(len(masks), masks.shape[1]):
        taken = codec.actions.encode([leaf[rows] for leaf in actions])[:, : len(starts)]
        flags = np.take_along_axis(masks[rows], taken.astype(np.int64) + starts, 1)
        problem = "actions, row {row}, holds an action that its action mask forbids."
        columns.require(flags > 0, problem, rows.start)


def _write(steps: Steps, rows: np.ndarray, leaves: list[np.ndarray]) -> None:
    for field, values in zip(steps.codec.fields, leaves, strict=True):
        values = values - field.low if field.kind == "discrete" else values
        steps.observations[field.block][rows, field.columns] = values.reshape(len(rows), -1)
