"""Copies that are stepped side by side, and their form for a Gymnasium environment."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tfagents_lite.envs import steering
from tfagents_lite.envs.info import number
from tfagents_lite.errors import EnvError
from tfagents_lite.policies.planning.futures import Futures
from tfagents_lite.policies.players import mask_in, own_action
from tfagents_lite.policies.policy import Blocks
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import Codec

Rule = Callable[[Any, Any], Any]  # (observation, mask) -> action


class Seen(Protocol):
    """A batch of observations. Its actions are an array with a row for each, in its own form."""

    def rows(self) -> Sequence[tuple[Any, Any]]:
        """Each observation, with its mask or None."""

    def encoded(self, codec: Codec) -> tuple[Codec, Blocks]: ...

    def decoded(self, actions: ActionCodec, codes: np.ndarray) -> np.ndarray: ...

    def packed(self, actions: Sequence[Any]) -> np.ndarray:
        """From members of the action space."""

    def answered(self, rule: Rule) -> np.ndarray:
        """By a rule without memory."""


class Branches(Protocol):
    """`rows` are the copies whose episodes go on."""

    def packed(self, actions: Sequence[Any]) -> np.ndarray: ...

    def unpacked(self, actions: np.ndarray) -> list[Any]: ...

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rewards, and which episodes have ended."""

    def seen(self, rows: np.ndarray) -> Seen: ...

    def has_drawn(self, row: int) -> bool:
        """Whether chance has had a part in this copy."""


class Present(Protocol):
    """A simulator, in the state from which a decision is made."""

    most_copies: int

    def copies(self, seeds: np.ndarray) -> Branches:
        """One for each seed, which fixes its future."""


class Listed:
    """Observations one by one, whose actions are an array of objects."""

    def __init__(self, rows: Sequence[tuple[Any, Any]]) -> None:
        self._rows = rows
        self._encoded: tuple[Codec, Blocks] | None = None

    def rows(self) -> Sequence[tuple[Any, Any]]:
        return self._rows

    def encoded(self, codec: Codec) -> tuple[Codec, Blocks]:
        self._encoded = self._encoded or codec.fitting(self._write)
        return self._encoded

    def decoded(self, actions: ActionCodec, codes: np.ndarray) -> np.ndarray:
        return objects(actions.decode(codes))

    def packed(self, actions: Sequence[Any]) -> np.ndarray:
        return objects(actions)

    def answered(self, rule: Rule) -> np.ndarray:
        return objects([own_action(rule(*row)) for row in self._rows])

    def _write(self, codec: Codec) -> Blocks:
        blocks = codec.empty(len(self._rows))
        for (observation, mask), *row in zip(self._rows, *blocks, strict=True):
            if mask is not None and not codec.mask_source and codec.actions.mask_sizes:
                raise EnvError("There is an action_mask, but this policy was trained without masks")
            codec.write(row, observation, mask)
        if codec.float_width and (fault := codec.find_fault(blocks[0])):
            raise EnvError(fault[1])
        return blocks


class GymnasiumPresent:
    most_copies = 128

    def __init__(self, futures: Futures, has_mask: bool) -> None:
        self._futures, self._has_mask = futures, has_mask

    def copies(self, seeds: np.ndarray) -> Branches:
        return _GymnasiumCopies(self._futures, seeds, self._has_mask)


class _GymnasiumCopies:
    def __init__(self, futures: Futures, seeds: np.ndarray, has_mask: bool) -> None:
        self._futures, self._has_mask = futures, has_mask
        self._copies = [futures.draw(seed) for seed in seeds.tolist()]
        self._mask_methods = [mask_method(future.env) for future in self._copies]
        self._seen: list[Any] = [None] * len(seeds)

    def packed(self, actions: Sequence[Any]) -> np.ndarray:
        return objects(actions)

    def unpacked(self, actions: np.ndarray) -> list[Any]:
        return list(actions)

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards, ended = [], []
        for row, action in zip(rows.tolist(), actions, strict=True):
            observation, reward, terminated, cut, info = self._copies[row].env.step(
                own_action(action)
            )
            masks = self._mask_methods[row]
            mask = masks() if masks else mask_in(observation, info)
            if mask is not None and not self._has_mask:
                raise EnvError('Actions are masked here. Pass action_mask=info["action_mask"].')
            self._seen[row] = observation, mask
            rewards.append(number("reward", reward))
            ended.append(bool(terminated or cut))
        return np.array(rewards), np.array(ended)

    def seen(self, rows: np.ndarray) -> Seen:
        return Listed([self._seen[row] for row in rows.tolist()])

    def has_drawn(self, row: int) -> bool:
        return self._copies[row].has_drawn() or self._futures.have_drawn_globally()


def mask_method(env: Any) -> Callable[[], Any] | None:
    return getattr(steering.owner(env, "action_masks"), "action_masks", None)


def objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def key_of(value: Any) -> Hashable:
    """Equal for equal observations or actions."""
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, Mapping):
        return frozenset((name, key_of(part)) for name, part in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(key_of, value))
    return value if isinstance(value, Hashable) else pickle.dumps(value)
