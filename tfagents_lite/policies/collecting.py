"""`collect`: the episodes that `evaluate` plays, recorded."""

from __future__ import annotations

import contextlib
import copy
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from tfagents_lite.data.dataset import Dataset, dataset_of
from tfagents_lite.data.steps import FINAL, Steps, concatenate, from_columns
from tfagents_lite.envs.batches import EnvBatch
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies import propensities
from tfagents_lite.policies.episodes import Episodes
from tfagents_lite.policies.players import playable, simulator_for
from tfagents_lite.policies.playing import Watcher, play
from tfagents_lite.settings import checks
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.observations import MASK_KEY, Codec, codec_for


def collect(
    policy: Any,
    env: Any,
    steps: int,
    *,
    seed: int | None = 0,
    explore: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    clip_actions: bool = False,
) -> Dataset:
    """Record exactly `steps` steps of a policy. The last episode is truncated if need be.

    `clip_actions` is as in `Dataset.from_arrays`. The other arguments are those of `tfl.evaluate`,
    and one `seed` gives both the same episodes.
    """
    steps = checks.checked("steps", steps, checks.integer())
    simulator = simulator_for(policy, env, env_kwargs, wrappers)
    if simulator.maker.game or isinstance(simulator.maker.instance, VectorEnv):
        raise SettingError("collect plays one Gymnasium environment: pass it, or its id.")
    seeds = [secrets.randbits(31) if seed is None else seed]
    episodes, recorder = Episodes(steps, seeds, steps, ()), _Transcript(steps, clip_actions)
    with contextlib.suppress(_Enough):
        play(playable(policy, bool(explore)), simulator, episodes, recorder)
    parts = recorder.episodes[::-1]
    recorder.episodes.clear()
    logged = concatenate((parts.pop() for _ in range(len(parts))), steps + len(parts))
    rows = np.flatnonzero(logged.kinds != FINAL)
    if (chances := propensities.of(policy, explore, logged, rows)) is not None:
        logged.propensities = np.ones(len(logged.kinds), np.float32)
        logged.propensities[rows] = chances
    return dataset_of(logged)


class _Enough(Exception):
    pass


class _Transcript(Watcher):
    def __init__(self, steps: int, clip_actions: bool) -> None:
        self._left, self._clip_actions = steps, clip_actions
        self.episodes: list[Steps] = []
        self._codec: Codec | None = None

    def start(self, envs: EnvBatch, observation: Any, info: Mapping[str, Any]) -> None:
        self._codec = self._codec or codec_for(
            envs.observation_space, envs.action_space, MASK_KEY in info
        )
        self._seen: list[Any] = []
        self._masks: list[Any] = []
        self._taken: list[tuple[Any, ...]] = []
        self._see(observation, info, False)

    def step(self, envs: EnvBatch, action: Any, result: Sequence[Any]) -> None:
        observation, reward, terminated, truncated, info = result
        self._see(observation, info, terminated or truncated)
        self._taken.append((action, copy.copy(reward), bool(terminated)))
        self._left -= 1
        if terminated or truncated or not self._left:
            self._end()
        if not self._left:
            raise _Enough

    def _see(self, observation: Any, info: Mapping[str, Any], final: bool) -> None:
        assert self._codec
        self._seen.append(copy.deepcopy(observation))
        if self._codec.mask_source == "info":
            actions, mask = self._codec.actions, info.get(MASK_KEY)
            if mask is None and not final:
                raise EnvError("action_mask is missing, and this environment's actions are masked")
            if mask is None:
                roomy, blocks = self._codec.fitting(lambda x: x.pack(observation, None, False))
                mask = np.ones(sum(roomy.counts(blocks[0][0])[: len(actions.mask_sizes)]))
            self._masks.append(tree.flags(mask).copy())

    def _end(self) -> None:
        assert self._codec
        outcomes = map(list, zip(*self._taken, strict=True))
        given = {
            "observations": self._seen[:-1],
            "next_observations": self._seen[1:],
            **dict(zip(("actions", "rewards", "terminations"), outcomes, strict=True)),
            "action_masks": self._masks[:-1] or None,
            "next_action_masks": self._masks[1:] or None,
        }
        self.episodes.append(from_columns(self._codec, given, self._clip_actions))
