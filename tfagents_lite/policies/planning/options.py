"""Legal actions to try in place of the policy's, for any action space."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from tfagents_lite.errors import EnvError
from tfagents_lite.policies.planning.simulators import key_of
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import Codec, codec_for

SMALLEST_STEP, LARGEST_STEP = 0.03, 1.5  # of a continuous value, in halves of its range
MOST_CONTINUOUS = 32  # candidates for one decision
DRAWS = 4  # for each candidate that is wanted, since draws repeat


class Options:
    def __init__(self, spaces: Any, generator: np.random.Generator) -> None:
        self._spaces, self._generator = spaces, generator
        self._actions = actions = ActionCodec(spaces.action_space)
        self._codecs: dict[bool, Codec] = {}  # for picks, with masks and without
        self.has_picks = any(leaf.path is not None for leaf in actions.leaves)
        self.is_one_choice = len(actions.sizes) == actions.width == 1
        self._is_ordered = [
            isinstance(leaf.space, gymnasium.spaces.Box)
            for leaf in actions.leaves
            for _ in leaf.sizes
        ]

    def every(self, observation: Any, mask: Any) -> tuple[list[Any], np.ndarray]:
        """Where an action `is_one_choice`: the legal ones, and their places among all options."""
        (places,) = self._legal(observation, mask)
        return self._actions.decode(places[:, None]), places

    def other(self, action: Any, observation: Any, mask: Any) -> Any:
        """One at random, which may be the same."""
        legal = self._legal(observation, mask)
        if self.is_one_choice and not self._is_ordered[0]:
            place = self._generator.integers(len(legal[0]))
            return self._actions.decode(legal[0][place, None, None])[0]
        (codes,) = self._actions.encode_one(action, "action")
        return self._actions.decode(self._near(codes, legal, 1))[0]

    def others(
        self,
        action: Any,
        observation: Any,
        mask: Any,
        most: int,
        suggest: Callable[[int], Sequence[Any]] = lambda count: (),
    ) -> list[Any]:
        """All the others if they are few enough. If not, up to half are from `suggest`."""
        actions, legal = self._actions, self._legal(observation, mask)
        codes = actions.encode_one(action, "action")
        most = min(most, MOST_CONTINUOUS) if actions.continuous else most
        given = actions.decode(codes)[0]
        found = {key_of(given): given}

        def add(candidates: Sequence[Any], limit: int) -> None:
            for candidate in candidates:
                if len(found) <= limit:
                    found.setdefault(key_of(candidate), candidate)

        if not actions.continuous and math.prod(map(len, legal)) <= most + 1:
            add(actions.decode(np.array([*itertools.product(*legal)])), most)
        else:
            add(suggest(DRAWS * most) if most > 1 else (), most - most // 2)
            add(actions.decode(self._near(codes[0], legal, DRAWS * most)), most)
        return [*found.values()][1:]

    def _legal(self, observation: Any, mask: Any) -> list[np.ndarray]:
        """For each discrete choice, the options that may be taken."""
        actions, flags = self._actions, np.zeros(0)
        if self.has_picks:
            if (is_masked := mask is not None) not in self._codecs:
                spaces = self._spaces.observation_space, self._spaces.action_space
                self._codecs[is_masked] = codec_for(*spaces, is_masked)
            codec, blocks = self._codecs[is_masked].fitting(lambda x: x.pack(observation, mask))
            self._codecs[is_masked] = codec
            actions, flags = codec.actions, np.ravel(codec.legal(blocks[0]))  # type: ignore[arg-type]
        elif mask is not None and actions.mask_sizes:
            flags = actions.flatten_mask(mask)
        legal, start = [], 0
        for size in actions.sizes:  # a CompositeAction's arguments have no flags
            own, start = flags[start : start + size], start + size
            legal.append(own.nonzero()[0] if len(own) else np.arange(size))
        if not all(map(len, legal)):
            raise EnvError("action_mask leaves no legal action, but the episode has not ended")
        return legal

    def _near(self, codes: np.ndarray, legal: list[np.ndarray], count: int) -> np.ndarray:
        """Codes that differ in one part or a few: by small steps and by large ones."""
        generator, near = self._generator, np.tile(codes, (count, 1))
        changes = generator.random((count, len(codes))) < 1 / (1 + len(codes))
        changes[np.arange(count), generator.integers(len(codes), size=count)] = True
        for column, (options, is_ordered) in enumerate(zip(legal, self._is_ordered, strict=True)):
            if len(options := options[options != codes[column]]):
                weights = np.abs(options - codes[column]).astype(float) ** (-1.5 * is_ordered)
                near[:, column] = generator.choice(options, count, p=weights / weights.sum())
        if values := self._actions.continuous:
            steps = SMALLEST_STEP * (LARGEST_STEP / SMALLEST_STEP) ** generator.random((count, 1))
            sizes = np.maximum(np.abs(codes[-values:]), 1)  # above 1 only where it has no bounds
            near[:, -values:] += sizes * steps * generator.normal(size=(count, values))
        return np.where(changes, near, codes)
