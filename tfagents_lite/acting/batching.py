"""Observations, masks and actions in the batched forms of a Gymnasium vector environment."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import MASK_KEY, Codec, Field


def pack(codec: Codec, observations: Any, masks: Any) -> tuple[np.ndarray, ...]:
    """A user's batch as blocks, checked as `Codec.pack` checks one observation."""
    if masks is not None and not codec.mask_source:
        raise EnvError("Got action_masks, but this agent's environment has no masks.")
    if _is_reset_result(observations) and not isinstance(codec.input_space, spaces.Tuple):
        raise EnvError("reset() returns (observations, info); pass only the observations.")
    batches = _split(codec.input_space, observations, "observations")
    rows = _count(batches[0], codec.fields[0].label)
    blocks = codec.empty(rows)
    for field, batch in zip(codec.fields, batches, strict=True):
        if (count := _count(batch, field.label)) != rows:
            raise EnvError(f"{field.label} has {count} rows, and {codec.fields[0].label} {rows}.")
        _write(field, blocks[field.block], batch)
    if codec.mask_source and rows:
        if masks is None and codec.mask_source == "observation":
            masks = _own_masks(codec.observation_space[MASK_KEY], observations)
        blocks[0][:, codec.mask_columns] = _legal_options(codec.actions, masks, rows)
    if codec.float_width and (fault := codec.find_fault(blocks[0])):
        raise EnvError(f"Row {fault[0]}: {fault[1]}.")
    return blocks


def join(space: Any, batches: Iterator[np.ndarray]) -> Any:
    """What a vector environment's `step` takes, from one batch of values per leaf."""
    if isinstance(space, tree.LEAVES):
        return next(batches)
    if isinstance(space, spaces.OneOf):  # Gymnasium batches these as a tuple of members
        return tuple(ActionCodec(space).assemble([next(batches) for _ in tree.leaves(space, "")]))
    parts = {key: join(part, batches) for key, part in tree.children(space)}
    if isinstance(space, spaces.Dict):
        return {key: parts[key] for key in space.spaces}
    return tuple(parts.values())


def _split(space: Any, value: Any, where: str) -> list[Any]:
    """One batch per leaf. Anything but the space's own container holds one member a row."""
    if isinstance(space, tree.LEAVES):
        return [value]
    parts = tree.children(space)
    if isinstance(space, spaces.Dict) and isinstance(value, Mapping):
        if missing := [key for key, _ in parts if key not in value]:
            raise EnvError(f"{where} has no key {missing[0]!r}.")
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple):
        if len(value) != len(parts):
            raise EnvError(f"{where} should be a tuple of {len(parts)} batches, or a list of rows.")
    else:
        _count(value, where)
        rows = _each(lambda member: tree.split(space, member, where), value)
        return list(zip(*rows, strict=True)) or [()] * len(tree.leaves(space, where))
    return [leaf for key, part in parts for leaf in _split(part, value[key], f"{where}[{key!r}]")]


def _write(field: Field, block: np.ndarray, batch: Any) -> None:
    array = _numbers(batch)
    if array is not None and array.shape == field.shape and array.size > 1:
        raise EnvError(f"{field.label} has shape {array.shape}: one observation, not a batch.")
    if array is not None and array.shape[1:] == field.shape:
        values = array - field.low if field.kind == "discrete" else array
        stored = block[:, field.columns]
        with np.errstate(invalid="ignore", over="ignore"):
            stored[:] = values = values.reshape(stored.shape)
        if field.kind == "discrete":
            if (values == np.floor(values + 0.0)).all():
                return
        elif not field.is_bytes or array.dtype == np.uint8 or (stored == values).all():
            return
    # Whatever is not plainly right gets the verdict that it would get alone.
    rows = np.asarray(batch) if hasattr(batch, "__array__") else batch
    _each(lambda pair: field.write(*pair), zip(block, rows, strict=True))


def _own_masks(space: Any, observations: Any) -> Any:
    if not isinstance(observations, Mapping):
        return [observation.get(MASK_KEY) for observation in observations]
    if (masks := observations.get(MASK_KEY)) is None or isinstance(space, tree.LEAVES):
        return masks
    return np.column_stack(_split(space, masks, f"observations[{MASK_KEY!r}]"))


def _legal_options(actions: ActionCodec, masks: Any, rows: int) -> np.ndarray:
    if masks is None:
        raise EnvError("This environment's actions are masked. Pass action_masks=, one a row.")
    if isinstance(masks, Mapping):
        masks = np.column_stack(list(_mask_parts(masks)))
    if (count := _count(masks, "action_masks")) != rows:
        raise EnvError(f"action_masks has {count} rows, and the observations have {rows}.")
    flags, sizes = _numbers(masks), actions.mask_sizes
    if flags is None or flags.size != rows * sum(sizes) or ((flags != 0) & (flags != 1)).any():
        flags = np.array(_each(actions.flatten_mask, masks))
    flags = flags.reshape(rows, -1)
    has_option = np.maximum.reduceat(flags, np.cumsum([0, *sizes[:-1]]), axis=1).all(axis=1)
    if not has_option.all():
        raise EnvError(
            f"Row {has_option.argmin()}: action_mask leaves no legal action. If that episode has "
            "ended, give the row a mask of ones."
        )
    return flags


def _mask_parts(masks: Mapping[Any, Any]) -> Iterator[np.ndarray]:
    # Beside each key of an info, a vector environment puts `_key`: the rows that have it.
    for key in sorted(masks.keys() - {f"_{key}" for key in masks}, key=str):
        if isinstance(masks[key], Mapping):
            yield from _mask_parts(masks[key])
        elif (flags := _numbers(masks[key])) is not None:
            yield flags.reshape(len(flags), -1)


def _numbers(batch: Any) -> np.ndarray | None:
    with contextlib.suppress(ValueError):  # ragged
        if (array := np.asarray(batch)).dtype.kind in "fiub":
            return array
    return None


def _count(batch: Any, where: str) -> int:
    if not isinstance(batch, Mapping | str):
        with contextlib.suppress(TypeError):
            return len(batch)
    raise EnvError(f"{where} should be a batch, with one row for each action, not {batch!r:.80}.")


def _each(check: Callable[[Any], Any], rows: Iterable[Any]) -> list[Any]:
    results: list[Any] = []
    try:
        results.extend(map(check, rows))
    except EnvError as error:
        raise EnvError(f"Row {len(results)}: {error}.") from None
    return results


def _is_reset_result(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
    return is_pair and not (isinstance(value[0], Mapping) and value[0].keys() == value[1].keys())
