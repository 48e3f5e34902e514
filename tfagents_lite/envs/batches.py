"""Lists of environments and vector environments of any autoreset mode, behind one interface.

Results are yielded one environment at a time, so that the caller copies each observation before
the next call can overwrite it. A mask from `action_masks()` is moved into the info dict.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from tfagents_lite.errors import EnvError
from tfagents_lite.spaces.observations import MASK_KEY

Start = tuple[int, Any, Mapping[str, Any]]
OLD_API = (
    "That is the old Gym API. Return (observation, info) from reset(seed=None, options=None) and "
    "(observation, reward, terminated, truncated, info) from step, or wrap the environment with "
    "the shimmy package"
)


def _reset(env: Any, **arguments: Any) -> tuple[Any, Mapping[str, Any]]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        raise EnvError(f"{error}. {OLD_API}.") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise EnvError(f"reset did not return (observation, info). {OLD_API}.")
    return result[0], result[1]


def _mask_method(env: Any) -> Any:
    while not hasattr(env, "action_masks") and hasattr(env, "env"):
        env = env.env
    return getattr(env, "action_masks", None)


class EnvList:
    """Plain environments, stepped one after another."""

    def __init__(self, envs: Sequence[Any], owned: bool) -> None:
        self.envs, self._owned, self.size = list(envs), owned, len(envs)
        for name in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(envs[0], name):
                raise EnvError(
                    f"{type(envs[0]).__name__} has no {name}, so it is no Gymnasium environment."
                )
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self._masks = [_mask_method(env) for env in envs]
        self.has_mask_method = self._masks[0] is not None

    def reset(self, seeds: Sequence[int]) -> Iterator[Start]:
        return (self._start(index, seed=seed) for index, seed in enumerate(seeds))

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        for env, masks, action in zip(self.envs, self._masks, actions, strict=True):
            result = env.step(action)
            if not isinstance(result, tuple | list) or len(result) != 5:
                raise EnvError(f"step did not return five values. {OLD_API}")
            yield (*result[:4], {**result[4], MASK_KEY: masks()}) if masks else result

    def restart(self, ended: Sequence[int]) -> Iterator[Start]:
        """Start new episodes. An environment left out will spend its next step on the reset."""
        return map(self._start, ended)

    def close(self) -> None:
        for env in self.envs if self._owned else ():
            getattr(env, "close", lambda: None)()

    def _start(self, index: int, **arguments: Any) -> Start:
        observation, info = _reset(self.envs[index], **arguments)
        masks = self._masks[index]
        return index, observation, {**info, MASK_KEY: masks()} if masks else info


class VectorBatch:
    """A `gymnasium.vector.VectorEnv`."""

    def __init__(self, env: VectorEnv, owned: bool) -> None:
        self.envs, self._env, self._owned, self.size = [env], env, owned, env.num_envs
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        core: Any = env.unwrapped
        declared = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self._standard = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        # Resetting early saves the wasted step. Wrappers may refuse it, and without shared memory
        # AsyncVectorEnv would reset a second time.
        can_reset_early = self._standard and core is env and getattr(core, "shared_memory", True)
        if self._mode == AutoresetMode.NEXT_STEP and can_reset_early:
            self._mode = AutoresetMode.DISABLED
        self._masks = _mask_method(env)
        if (
            not self._masks
            and self._standard
            and all(core.call("has_wrapper_attr", "action_masks"))
        ):
            self._masks = functools.partial(core.call, "action_masks")
        self.has_mask_method = self._masks is not None
        if self.has_mask_method and self._mode == AutoresetMode.SAME_STEP:
            raise EnvError(
                "Under SAME_STEP autoreset, action_masks() cannot give an episode's last mask. "
                'Use another autoreset mode, or put the mask in info["action_mask"].'
            )

    def reset(self, seeds: Sequence[int]) -> Iterator[Start]:
        seed = list(seeds) if self._standard else seeds[0]
        return iter(self._separate(*_reset(self._env, seed=seed)))

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        batch = concatenate(
            self.action_space, actions, create_empty_array(self.action_space, self.size)
        )
        observations, rewards, terminated, truncated, infos = self._env.step(batch)
        self._latest = self._separate(observations, infos)
        for i, observation, info in self._latest:
            if self._mode == AutoresetMode.SAME_STEP and (terminated[i] or truncated[i]):
                observation, info = infos["final_obs"][i], info.get("final_info", {})
            yield observation, rewards[i], terminated[i], truncated[i], info

    def restart(self, ended: Sequence[int]) -> Iterator[Start]:
        if self._mode == AutoresetMode.NEXT_STEP:
            return iter(())
        if self._mode == AutoresetMode.DISABLED:
            options = {"reset_mask": np.isin(np.arange(self.size), ended)}
            self._latest = self._separate(*_reset(self._env, options=options))
        return (self._latest[index] for index in ended)

    def close(self) -> None:
        if self._owned:
            self._env.close()

    def _separate(self, observations: Any, infos: Mapping[str, Any]) -> list[Start]:
        if self._masks:
            infos = {**infos, MASK_KEY: self._masks(), f"_{MASK_KEY}": None}
        singles = iterate(self._env.observation_space, observations)
        return [(i, single, _info_of(infos, i)) for i, single in enumerate(singles)]


def _info_of(infos: Any, index: int) -> dict[str, Any]:
    """One environment's share of a vector environment's info, where `_key` flags who has `key`."""
    if isinstance(infos, list):
        return copy.copy(infos[index])
    own = {}
    for key, values in infos.items():
        present = infos.get(f"_{key}")
        if str(key).startswith("_") or (present is not None and not present[index]):
            continue
        if isinstance(values, Mapping):
            own[key] = _info_of(values, index)
        elif isinstance(values, np.ndarray | list | tuple) and len(values) > index:
            own[key] = values[index]
    return own


Batch = EnvList | VectorBatch
