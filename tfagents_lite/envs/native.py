"""The vector environments of ale-py and EnvPool, which live in C++ and have rules of their own."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from tfagents_lite.envs.info import info_of
from tfagents_lite.errors import EnvError


def is_pool(env: Any) -> bool:
    module = sys.modules.get("envpool.python.envpool")
    return module is not None and isinstance(env, module.EnvPoolMixin)


def is_ale(env: Any) -> bool:
    module = sys.modules.get("ale_py.vector_env")
    return module is not None and isinstance(env, module.AtariVectorEnv)


def is_native(env: Any) -> bool:
    """Under whatever wrappers."""
    core = getattr(env, "unwrapped", env)
    return is_pool(core) or is_ale(core)


def require_usable(env: Any) -> None:
    core = getattr(env, "unwrapped", env)
    if is_pool(core) and not isinstance(core, gymnasium.vector.VectorEnv):
        raise EnvError("Make an EnvPool environment with envpool.make_gymnasium.")
    if is_pool(core) and core.config["max_num_players"] > 1:
        raise EnvError("This EnvPool environment has several players; use PettingZoo's version.")
    if (is_pool(core) and core.is_async) or (is_ale(core) and core.batch_size != core.num_envs):
        raise EnvError("Each step must move every environment. Leave out the batch_size argument.")


def seed_for(env: Any, seeds: Sequence[int]) -> Any:
    """What `reset` takes. A pool was seeded for good when it was made."""
    return None if is_pool(env.unwrapped) else np.array(seeds)


def one_like(env: Any) -> gymnasium.Env | None:
    """One new environment with the same task; None if nothing says how `env` was made."""
    if is_pool(env):
        return _PoolCopy(env)
    if is_ale(env) and env.spec is not None:  # gymnasium.make_vec has noted the arguments
        own = ("num_envs", "batch_size", "vectorization_mode")
        arguments = {name: value for name, value in env.spec.kwargs.items() if name not in own}
        return FirstCopy(type(env)(num_envs=1, **{**arguments, "autoreset_mode": "NextStep"}))
    return None


class FirstCopy(gymnasium.Env):
    """The first copy of a vector environment. Any others repeat its actions."""

    render_mode = "rgb_array"

    def __init__(self, vector: Any) -> None:
        self._vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self._batch_space = batch_space(self.observation_space, 1)
        self.metadata = {"render_fps": 15 if "Atari" in type(vector.unwrapped).__name__ else 30}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seeds = None if seed is None else seed_for(self._vector, [seed] * self._vector.num_envs)
        observations, infos = self._vector.reset(seed=seeds)
        return self._first(observations), info_of(infos, 0)

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        space, size = self.action_space, self._vector.num_envs
        empty: Any = create_empty_array(space, size)
        actions = concatenate(space, [action] * size, empty)
        observations, rewards, terminated, truncated, infos = self._vector.step(actions)
        return self._first(observations), rewards[0], terminated[0], truncated[0], info_of(infos, 0)

    def render(self) -> Any:
        core = self._vector.unwrapped
        if is_ale(core):  # it shows nothing but its observations
            return self._observation[-1]
        if core.render_mode != "rgb_array":
            raise NotImplementedError
        return core.render(env_ids=0)[0]

    def _first(self, observations: Any) -> Any:
        self._observation = next(iterate(self._batch_space, observations))
        return self._observation


class _PoolCopy(FirstCopy):
    """Takes a seed by becoming a new pool of one."""

    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        self._original = pool

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        pool = self._original
        if seed is not None or self._vector is pool:
            changes = {"num_envs": 1, "batch_size": 1, "num_threads": 1, "env_seed": []}
            config = pool.spec.config._replace(seed=seed or 0, **changes)
            self._vector = type(pool)(type(pool.spec)(config))
            drawing = {n: v for n, v in vars(pool).items() if n.startswith("_render_")}
            vars(self._vector).update(drawing, _render_mode="rgb_array")
        return super().reset()
