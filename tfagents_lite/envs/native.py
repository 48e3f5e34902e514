"""The vector environments of ale-py and EnvPool, which live in C++ and have rules of their own."""

from __future__ import annotations

import copy
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from tfagents_lite.envs.info import info_of
from tfagents_lite.errors import EnvError

_LIFE_OPTIONS: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()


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


def life_option(core: Any) -> str | None:
    """ALE does not tell whether it has "episodic_life" or "life_loss_info", so lose a life once."""
    if is_ale(core) and core not in _LIFE_OPTIONS:
        _LIFE_OPTIONS[core], actions = None, copy.deepcopy(core.action_space)
        lives = core.reset(seed=0)[1]["lives"][0]
        actions.seed(0)
        for _ in range(5000 if lives > 1 else 0):
            *_, terminated, truncated, info = core.step(actions.sample())
            if terminated[0]:
                goes_on = core.step(actions.sample())[4]["lives"][0] < lives
                _LIFE_OPTIONS[core] = "life_loss_info" if goes_on else "episodic_life"
            if terminated[0] or truncated[0] or info["lives"][0] < lives:
                break
    return _LIFE_OPTIONS[core] if is_ale(core) else None


def one_like(env: Any, factory: Any = None) -> Any:
    """Python cannot change a bare one, so a new one is a faithful copy. None if there is none."""
    if is_pool(env):
        return _PoolCopy(env)
    if is_ale(env) and env.spec is not None:  # gymnasium.make_vec has noted the arguments
        own = ("num_envs", "batch_size", "vectorization_mode", "episodic_life", "life_loss_info")
        return type(env)(num_envs=1, **{k: v for k, v in env.spec.kwargs.items() if k not in own})
    return factory() if factory and is_ale(env) else None


class _PoolCopy(gymnasium.Env):
    """One environment of a pool's task, which takes a seed by becoming a new pool of one."""

    def __init__(self, pool: Any) -> None:
        self._original = self._vector = pool
        self.observation_space = pool.single_observation_space
        self.action_space = pool.single_action_space
        self._batch_space = batch_space(self.observation_space, 1)
        self.metadata = {"render_fps": 15 if "Atari" in type(pool).__name__ else 30}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        pool = self._original
        if seed is not None or self._vector is pool:
            changes = {"num_envs": 1, "batch_size": 1, "num_threads": 1, "env_seed": []}
            config = pool.spec.config._replace(seed=seed or 0, **changes)
            self._vector = type(pool)(type(pool.spec)(config))
            drawing = {n: v for n, v in vars(pool).items() if n.startswith("_render_")}
            vars(self._vector).update(drawing, _render_mode="rgb_array")
        observations, infos = self._vector.reset()
        return next(iterate(self._batch_space, observations)), info_of(infos, 0)

    def step(self, action: Any) -> Any:
        empty: Any = create_empty_array(self.action_space, 1)
        seen, *rest, infos = self._vector.step(concatenate(self.action_space, [action], empty))
        return next(iterate(self._batch_space, seen)), *(x[0] for x in rest), info_of(infos, 0)

    def render(self) -> Any:
        return self._vector.render(env_ids=0)[0]
