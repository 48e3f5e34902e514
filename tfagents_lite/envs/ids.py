"""The factory that an environment's id names, as in "CartPole-v1" or "shop.py:Inventory"."""

from __future__ import annotations

import difflib
import functools
import importlib
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from tfagents_lite.envs import arcade
from tfagents_lite.envs.players import games
from tfagents_lite.envs.tasks.built_in import BUILT_IN, make_built_in
from tfagents_lite.errors import EnvError, first_line, import_extra

# These ids make whichever environment their keyword arguments name, importing its module.
_FORWARDING_IDS = ("GymV21Environment-v0", "GymV26Environment-v0")


def factory_of_id(text: str, kwargs: Mapping[str, Any]) -> tuple[str, Callable[..., Any]]:
    module, _, env_id = text.strip().rpartition(":")
    if env_id.startswith(arcade.PREFIX) and env_id not in gymnasium.registry:
        env_id = arcade.full_id(env_id)
        return env_id, functools.partial(_explained, arcade.atari, env_id, **kwargs)
    if arcade.RAW_ID.fullmatch(env_id) and env_id not in gymnasium.registry and not module:
        import_extra("ale_py", "atari")  # which registers its ids
    if module:
        try:
            found = getattr(_import(module), env_id, None)
        except ImportError as error:
            is_absent = module.endswith(".py") and not Path(module).expanduser().is_file()
            problem = f"there is no such file in {Path.cwd()}" if is_absent else error
            raise EnvError(f"Cannot import {module!r} for {text!r}: {problem}.") from error
        if callable(found) and env_id not in gymnasium.registry:
            return text, functools.partial(found, **kwargs)
    if env_id.startswith(games.PREFIXES) and env_id not in gymnasium.registry:
        return games.factory_of_id(env_id, kwargs)
    versions = [s for s in gymnasium.registry.values() if s.id.rpartition("-v")[0] == env_id]
    spec = gymnasium.registry.get(env_id) or max(
        versions, key=lambda s: s.version or 0, default=None
    )
    if spec is None:
        nearest = difflib.get_close_matches(env_id, [*gymnasium.registry, *games.known_ids()], n=1)
        raise EnvError(
            f"No environment has the id {env_id!r}. "
            + (f"Did you mean {nearest[0]!r}? " if nearest else "")
            + (
                f"Nor does {module} define a class or function of that name."
                if module
                else 'If a module registers it, import that first or write "module:Id".'
            )
        )
    if spec.id in BUILT_IN:
        return spec.id, functools.partial(_explained, make_built_in, spec.id, **kwargs)
    if str(spec.entry_point).startswith("gymnasium.envs.mujoco"):
        import_extra("mujoco", "mujoco")
    # The spec and not the id, so that a worker process needs no registration of its own.
    kwargs = {"disable_env_checker": True, **kwargs}
    return spec.id, functools.partial(_explained, gymnasium.make, spec, **kwargs)


def is_safe_id(env_id: str) -> bool:
    """Whether a file may ask for it: no module that the id or its keywords name is imported."""
    if env_id in _FORWARDING_IDS:
        return False
    is_atari = re.fullmatch(rf"{arcade.PREFIX}\w+", env_id) or arcade.RAW_ID.fullmatch(env_id)
    is_game = env_id.startswith(games.PREFIXES) and ":" not in env_id
    return env_id in gymnasium.registry or bool(is_atari) or is_game


def _import(module: str) -> Any:
    if not module.endswith(".py") or not (path := Path(module).expanduser().resolve()).is_file():
        return importlib.import_module(module)
    # As Python runs a script. Workers inherit the path, so they find the module too.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    importlib.invalidate_caches()
    found = importlib.import_module(path.stem)
    if Path(getattr(found, "__file__", None) or "").resolve() != path:
        raise ImportError(f"another module is named {path.stem}; rename the file")
    return found


def _explained(make: Callable[..., Any], what: Any, **kwargs: Any) -> Any:
    try:
        return make(what, **kwargs)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        name = getattr(what, "id", what)
        raise EnvError(f"Cannot make {name}: {first_line(error)}") from error
