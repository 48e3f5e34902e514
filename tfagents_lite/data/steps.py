"""Logged steps, with each observation stored once."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.data import ordering
from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import batches, columns, unpacking
from tfagents_lite.spaces.observations import Codec

# What a row is. After LOST, nobody logged what the step led to. FINAL is an observation alone.
GOING, TERMINATED, TRUNCATED, LOST, FINAL = range(5)
_REAL, _FLAG = spaces.Box(-np.inf, np.inf, ()), spaces.Discrete(2)
Columns = dict[str, list[np.ndarray]]  # by keyword, one array for each leaf


@dataclasses.dataclass
class Steps:
    """An episode of T steps takes T + 1 rows, so a step's next observation is the row after it."""

    codec: Codec
    observations: list[np.ndarray]  # the codec's blocks, with no centre: large numbers stay float64
    actions: list[np.ndarray]  # one for each leaf, as they were logged
    rewards: np.ndarray
    kinds: np.ndarray
    has_rewards: bool
    propensities: np.ndarray | None = None  # NaN where only other parts had them
    places: np.ndarray | None = None  # `fingerprints.places`, if the episodes were picked out
    is_loose: bool = False  # whether steps came in no order, so that each passes for an episode

    @classmethod
    def empty(cls, codec: Codec, rows: int, has_rewards: bool, exact: bool = False) -> Steps:
        actions = [np.zeros((rows, *x.space.shape), x.space.dtype) for x in codec.actions.leaves]
        rewards, kinds = np.zeros(rows, np.float32), np.full(rows, FINAL, np.uint8)
        return cls(codec, [*codec.empty(rows, exact=exact)], actions, rewards, kinds, has_rewards)

    @property
    def arrays(self) -> list[np.ndarray]:
        known = [] if self.propensities is None else [self.propensities]
        return [*self.observations, *self.actions, self.rewards, self.kinds, *known]

    def picked(self, is_chosen: np.ndarray) -> Steps:
        """A copy of some episodes, from one flag each."""
        rows = np.repeat(is_chosen, self.episodes()[1] + 1)
        seen, done = ([array[rows] for array in x] for x in (self.observations, self.actions))
        steps = Steps(
            self.codec, seen, done, self.rewards[rows], self.kinds[rows], self.has_rewards
        )
        steps.propensities = None if self.propensities is None else self.propensities[rows]
        steps.is_loose = self.is_loose
        return steps

    def resize(self, rows: int) -> None:
        for array in self.arrays:
            array.resize((rows, *array.shape[1:]), refcheck=False)

    def episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's first row and its number of steps."""
        finals = np.flatnonzero(self.kinds == FINAL)
        starts = np.concatenate([[0], finals[:-1] + 1])
        return starts, finals - starts

    def read_observations(self, rows: Any) -> Any:
        """In the form and types of the observation space."""
        return unpacking.observations(self.codec, [block[rows] for block in self.observations])

    def read_masks(self, rows: Any) -> Any:
        """With picks, a list of masks as long as their sets."""
        return unpacking.masks(self.codec, self.observations[0][rows])

    def resized(self, codec: Codec) -> Steps:
        """In the layout of a codec that has at least the same capacities."""
        blocks = [*codec.relay(self.observations, self.codec)]
        return dataclasses.replace(self, codec=codec, observations=blocks)

    def read_actions(self, rows: Any) -> Any:
        return columns.join(self.codec.actions.space, [leaf[rows] for leaf in self.actions])


def concatenate(parts: Iterable[Steps], expected: int) -> Steps:
    """Holds one part at a time beside the result, for which `expected` rows is a guess."""
    whole, used = None, 0
    for part in parts:
        whole = whole or Steps.empty(part.codec, expected, part.has_rewards)
        if part.codec.mask_source != whole.codec.mask_source:
            raise EnvError("Only some of the episodes have action masks; give them for all.")
        if part.codec.capacities != whole.codec.capacities:
            codec = whole.codec.covering(part.codec.capacities)
            whole, part = whole.resized(codec), part.resized(codec)
        if part.observations[0].dtype == np.float64:
            whole.observations[0] = whole.observations[0].astype(np.float64, copy=False)
        if whole.propensities is None and part.propensities is not None:
            whole.propensities = np.full(len(whole.kinds), np.nan, np.float32)
        rows = slice(used, used := used + len(part.kinds))
        if used > len(whole.kinds):
            whole.resize(used + used // 8)
        for target, source in zip(whole.arrays, [*part.arrays, np.nan], strict=False):
            target[rows] = source
        whole.has_rewards &= part.has_rewards
        whole.is_loose |= part.is_loose
    if whole is None:
        raise EnvError("A data set needs at least one step.")
    whole.resize(used)
    return whole


def from_columns(codec: Codec, given: Mapping[str, Any], clip_actions: bool = False) -> Steps:
    """From the keywords of `Dataset.from_arrays`, of which those left out are None or missing."""
    given = {name: value for name, value in given.items() if value is not None}
    codec, found = codec.fitting(lambda roomy: _read(roomy, given, clip_actions))
    masks, next_masks = found.get("action_masks", []), found.get("next_action_masks", [])
    if (legal := masks[0] if masks else batches.existing(codec, found["observations"])) is not None:
        _require_legal(codec, legal, found["actions"])
    found, kinds, is_loose = _in_order(found, given)
    now, following = found["observations"], found.get("next_observations", [])
    count, last = len(kinds), np.flatnonzero(kinds)
    is_exact = columns.are_large([*now, *following])
    steps = Steps.empty(codec, count + len(last), "rewards" in found, is_exact)
    steps.is_loose = is_loose
    places: np.ndarray = np.cumsum(kinds > GOING) - (kinds > GOING)
    places += np.arange(count)
    steps.kinds[places], steps.rewards[places] = kinds, found.get("rewards", [0])[0]
    for target, leaf in zip(steps.actions, found["actions"], strict=True):
        target[places] = leaf
    if "propensities" in found:
        steps.propensities = np.ones(len(steps.kinds), np.float32)
        steps.propensities[places] = found["propensities"][0]

    # An episode's last observation stands in for an outcome that nobody logged.
    known = last[~_blank(following, last)] if following else last[:0]
    copies: list[Any] = [(now, range(count), 0), (now, last, 1), (following, known, 1)]
    for leaves, sources, shift in copies:
        for piece in columns.pieces(len(sources), codec.float_width + codec.byte_width):
            rows = sources[piece] if shift else piece
            for field, leaf in zip(codec.fields, leaves, strict=True):
                block = steps.observations[field.block]
                block[places[rows] + shift, field.columns] = field.stored(leaf[rows])
    if masks:
        final = np.nan_to_num(found["next_action_masks" if next_masks else "action_masks"][0][last])
        final[~codec.actions.has_options(final)] = 1  # harmless where an episode has ended
        steps.observations[0][places, codec.mask_columns] = found["action_masks"][0]
        steps.observations[0][places[last] + 1, codec.mask_columns] = final
    return steps


def _read(codec: Codec, given: Mapping[str, Any], clip_actions: bool) -> Columns:
    """Checked arrays of one length, by keyword."""
    found = {}
    for name, value in given.items():
        if blanks := name.startswith("next_"):
            value = columns.arranged(value, given.get(name.removeprefix("next_")))
        if name.endswith("observations"):
            found[name] = batches.observations(codec, value, name, blanks)
            if codec.mask_source == "observation":
                value = batches.own_masks(codec, value, name, blanks)
                name = name.replace("observations", "action_masks")
        if name.endswith("action_masks"):
            seen = [*found[name.replace("action_masks", "observations")].values()]
            found[name] = {name: batches.masks(codec, value, seen, name, blanks)}
        elif name in ordering.KEYS:
            found[name] = {name: ordering.ranks(value, name)}
        elif name == "actions":
            found[name] = _actions(codec, value, clip_actions)
        elif name == "propensities":
            found[name] = _propensities(codec, value)
        elif name not in found:
            found[name] = columns.split(_REAL if name == "rewards" else _FLAG, value, name)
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


def _actions(codec: Codec, value: Any, clip: bool) -> dict[str, np.ndarray]:
    found = columns.split(codec.actions.space, value, "actions")
    for (label, values), leaf in zip(found.items(), codec.actions.leaves, strict=True):
        found[label] = np.clip(values, leaf.low, leaf.high) if clip else values
        try:
            columns.split(leaf.space, found[label], label, bounded=True)
        except EnvError as error:
            hint = " clip_actions=True moves an action to the nearest bound."
            raise EnvError(f"{error}{hint * (not clip)}") from None
    return found


def _propensities(codec: Codec, value: Any) -> dict[str, np.ndarray]:
    found = columns.split(_REAL, value, "propensities")
    probabilities, problem = found["propensities"].astype(np.float32), "propensities, row {row}, is"
    if codec.actions.continuous:
        columns.require(probabilities > 0, f"{problem} not a density above 0.")
    else:
        columns.require((probabilities > 0) & (probabilities <= 1), f"{problem} outside (0, 1].")
    return found


def _in_order(found: Columns, given: Mapping[str, Any]) -> tuple[Columns, np.ndarray, bool]:
    """Each episode's rows together and in order, the kind of each, and whether they are loose."""
    terminated, truncated = (
        found[name][0] > 0 if name in found else np.zeros(len(found["actions"][0]), bool)
        for name in ("terminations", "truncations")
    )
    keys = {name: found[name][0] for name in ordering.KEYS if name in found}
    order, ends = ordering.sort(keys, terminated | truncated)
    found = {name: [leaf[order] for leaf in leaves] for name, leaves in found.items()}
    following = found.get("next_observations", [])
    if not (following or "times" in keys):
        ordering.require_rising_dates(given, order, ends)
    if not (following or "episode_ids" in keys):
        ordering.require_likely_flags(ends, order)
    ends[-1] = True
    is_lost, is_loose = np.ones_like(ends), False
    if following:
        is_blank = _blank(following, slice(None))
        problem = "next_observations, row {row}, holds NaN, but no flag or id ends its episode."
        ordering.require(ends | ~is_blank, order, problem)
        is_gap = ordering.gaps(zip(found["observations"], following, strict=True), ends)
        is_loose = ordering.are_loose(is_gap, order, ends, "times" in keys)
        ends |= is_gap | is_loose  # among loose steps, one leads to the next only by chance
        if "action_masks" not in found or "next_action_masks" in found:
            is_lost = _blank([*following, *found.get("next_action_masks", [])], slice(None))
        elif is_loose and "rewards" in found:
            raise EnvError("Rows in no order need next_action_masks= beside their action_masks.")
    kinds = ends * np.uint8(TRUNCATED)
    kinds[ends & is_lost], kinds[terminated[order]] = LOST, TERMINATED
    return found, kinds, is_loose


def _blank(leaves: list[np.ndarray], rows: Any) -> np.ndarray:
    least = (leaf[rows].min(tuple(range(1, leaf.ndim))) for leaf in leaves)  # NaN if any value is
    return np.any([np.isnan(values) for values in least], 0)


def _require_legal(codec: Codec, masks: np.ndarray, actions: list[np.ndarray]) -> None:
    starts = np.cumsum([0, *codec.actions.mask_sizes[:-1]])
    for rows in columns.pieces(len(masks), masks.shape[1]):
        taken = codec.actions.encode([leaf[rows] for leaf in actions])[:, : len(starts)]
        exists = taken < codec.actions.mask_sizes
        flags = np.take_along_axis(masks[rows], (taken * exists).astype(np.int64) + starts, 1)
        lack = "set lacks or its " * any(codec.actions.picks)
        problem = f"actions, row {{row}}, holds an action that its {lack}action mask forbids."
        columns.require(exists & (flags > 0), problem, rows.start)
