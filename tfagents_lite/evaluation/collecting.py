"""`collect`: the episodes that `evaluate` plays, recorded."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from tfagents_lite.data.dataset import Dataset, dataset_of
from tfagents_lite.data.steps import FINAL, Steps, concatenate, from_columns
from tfagents_lite.envs.batches import EnvList
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.evaluation import propensities
from tfagents_lite.evaluation.evaluating import Evaluable, evaluate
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
    is_built = hasattr(env, "step") and not isinstance(env, type)
    if wrappers is None and isinstance(policy, Evaluable) and not is_built:
        wrappers = getattr(policy, "wrappers", None)
    maker = EnvMaker(env, env_kwargs, wrappers)
    with contextlib.ExitStack() as stack:
        inner = maker.tensor_env.as_gymnasium() if maker.tensor_env else maker.first_product()
        if maker.factory:
            stack.callback(getattr(inner, "close", int))
        if maker.game or isinstance(inner, VectorEnv) or not hasattr(inner, "action_space"):
            raise SettingError("collect plays one Gymnasium environment: pass it, or its id.")
        recorder = _Recorder(inner, steps, clip_actions)
        with contextlib.suppress(_Enough):
            evaluate(policy, recorder, episodes=steps, seed=seed, explore=explore, max_steps=steps)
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


class _Recorder(gymnasium.Env[Any, Any]):
    def __init__(self, env: Any, steps: int, clip_actions: bool) -> None:
        self._env, self._batch, self._left = env, EnvList([env], owned=False), steps
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.spec, self._clip_actions = getattr(env, "spec", None), clip_actions
        self.episodes: list[Steps] = []
        self._codec: Codec | None = None

    @property
    def unwrapped(self) -> Any:
        """So that an agent sees it if this is the very environment that it trains on."""
        return getattr(self._env, "unwrapped", self._env)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a copy would keep the steps to itself")

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        ((_, observation, info),) = self._batch.reset([seed])
        self.observation_space = self._batch.observation_space
        self.action_space = self._batch.action_space
        self._codec = self._codec or codec_for(
            self.observation_space, self.action_space, MASK_KEY in info
        )
        self._seen: list[Any] = []
        self._masks: list[Any] = []
        self._taken: list[tuple[Any, ...]] = []
        self._see(observation, info, False)
        return observation, info

    def step(self, action: Any) -> Any:
        taken = copy.deepcopy(action)  # the environment may change it, and may reuse its arrays
        (result,) = self._batch.step([action])
        observation, reward, terminated, truncated, info = result
        self._see(observation, info, terminated or truncated)
        self._taken.append((taken, copy.copy(reward), bool(terminated)))
        self._left -= 1
        if terminated or truncated or not self._left:
            self._end()
        if not self._left:
            raise _Enough
        return result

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
