"""From a saved file to an agent."""

from __future__ import annotations

import functools
import inspect
import math
import os
from collections.abc import Mapping
from typing import Any

import gymnasium
import keras
import numpy as np

from tfagents_lite import agents, optimizers
from tfagents_lite.agent import Agent, runtime_of, subclass_named
from tfagents_lite.envs.maker import Absent
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import Error, LoadError, SettingError, first_line
from tfagents_lite.networks import config
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.spaces.description import MAX_VALUES, find_difference, rebuild_codec
from tfagents_lite.storage import archive, saving, setting_values

# Beyond what the file holds: room for the slots of another optimizer, and for small misfits, which
# `restore` explains better.
_WEIGHT_FACTOR, _WEIGHT_ALLOWANCE = 4, 2**22
# These ids make whichever environment their keyword arguments name, importing its module.
_FORWARDING_IDS = ("GymV21Environment-v0", "GymV26Environment-v0")


def load(path: str | os.PathLike[str], env: Any = None, **overrides: Any) -> Agent:
    """The agent that `save` wrote, ready to act and to train on.

    Args:
        path: the file. Nothing in it is run or imported.
        env: needed for training and evaluation unless the agent was made from a registered id.
        overrides: settings to change, such as `learning_rate`, or a `network` that was not stored.
    """
    header, arrays = archive.read(path)
    limit = _WEIGHT_FACTOR * sum(array.size for array in arrays.values()) + _WEIGHT_ALLOWANCE
    try:
        cls = _agent_class(header)
        stored_env = _stored_env(header)
        with config.weight_limit(limit):
            settings = _stored_settings(cls, header, overrides, arrays)
    except Exception as error:
        raise _refusal(path, error) from error
    _adapt(settings, header, stored_env, env, overrides)
    try:
        agent = _construct(cls, env, stored_env, settings, limit)
    except Exception as error:
        is_callers_doing = overrides or env is not None
        if is_callers_doing and not isinstance(error, config.TooManyWeights):
            raise
        raise _refusal(path, error, overrides) from error
    try:
        if difference := find_difference(stored_env.codec, runtime_of(agent).codec):
            raise ValueError(difference)
        changed = {*overrides} | ({"n_envs"} - {*settings})
        saving.restore(runtime_of(agent), header, arrays, changed)
    except Exception as error:
        agent.close()
        raise _refusal(path, error, overrides) from error
    return agent


def _agent_class(header: Mapping[str, Any]) -> type[Agent]:
    name, built_in = header["agent"], header["built_in"]
    # A user's class may have the name of a built-in one, and neither stands in for the other.
    cls = vars(agents).get(name) if built_in else subclass_named(name)
    if not (isinstance(cls, type) and saving.is_built_in(cls) == built_in):
        advice = "upgrade tfagents_lite" if built_in else "define or import it first"
        raise ValueError(f"it holds an agent of the unknown class {name}; {advice}")
    return cls


def _stored_env(header: Mapping[str, Any]) -> Absent:
    name, env_id = header["env"]["name"], header["env"]["id"]
    if (
        max(_count_options(header["spaces"][side]) for side in ("observation", "action"))
        > MAX_VALUES
    ):
        raise ValueError(f"a space claims more than {MAX_VALUES:,} options")
    return Absent(rebuild_codec(header["spaces"]), str(name), env_id and str(env_id))


def _count_options(space: Mapping[str, Any]) -> float:
    """Each option of a discrete space takes a column, however short the space's description."""
    if "items" in space:
        return sum(_count_options(part) for _, part in space["items"])
    if space["type"] == "Position":
        return math.prod(map(float, space["size"]))
    if space["type"] in ("Discrete", "MultiDiscrete"):
        counts = np.array(space["high"], float) - np.array(space["low"], float) + 1
        return float(counts.mean()) * math.prod(map(float, space["shape"]))
    return 0


def _stored_settings(
    cls: type[Agent],
    header: Mapping[str, Any],
    overrides: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> dict[str, Any]:
    values = {}
    for name, stored in header["settings"].items():
        is_absent = name == "env_kwargs" and setting_values.why_not_stored(stored)
        if name in overrides or is_absent:
            continue
        try:
            values[name] = setting_values.from_json(stored)
        except config.TooManyWeights:
            raise
        except ValueError as error:
            raise ValueError(
                f"its {name} cannot be rebuilt, because {error}. Pass {name}=... to tfl.load"
            ) from error
    settings = resolve(cls, values)
    n_envs, rows = header["settings"]["n_envs"], header["settings"].get("buffer_size", 0)
    if arrays[saving.RUNNING].shape != (2, n_envs):
        raise ValueError("its n_envs does not match its arrays")
    replay = [array.size for name, array in arrays.items() if name.startswith("state/replay/")]
    if replay and rows > sum(replay) and saving.is_built_in(cls):
        raise ValueError("its buffer_size does not match its replay")
    if isinstance(values.get("optimizer"), str):
        settings["optimizer"] = _as_it_was(settings["optimizer"], header["optimizer"]["options"])
    return settings


def _as_it_was(name: str, options: Mapping[str, Any]) -> Any:
    """The name, unless its defaults have changed since: then an optimizer with the old ones."""
    today = saving.describe_optimizer(name)["options"]
    kept = {key: value for key, value in options.items() if key in today and key != "learning_rate"}
    if {**today, **kept} == today:
        return name
    if any(isinstance(value, dict | list) for value in kept.values()):
        raise ValueError("its optimizer's options are not plain values")
    return type(optimizers.create(name)).from_config({**today, **kept})


def _adapt(
    settings: dict[str, Any],
    header: Mapping[str, Any],
    stored: Absent,
    env: Any,
    overrides: Mapping[str, Any],
) -> None:
    """Apply the overrides in place, and drop the stored settings that they or `env` replace."""
    if env is not None and not _takes_stored_kwargs(env, stored, settings["env_kwargs"]):
        settings["env_kwargs"] = None
    is_built = hasattr(env, "step") and not isinstance(env, type)
    if is_built or (isinstance(env, str) and env.startswith("tf/")):
        settings["workers"] = 0
    if is_built and not isinstance(env, TensorFlowEnv):
        del settings["n_envs"]
    if "optimizer" in overrides:
        # An optimizer object keeps its own rate, unless it only stands in for one not stored.
        stands_in = setting_values.why_not_stored(header["settings"].get("optimizer"))
        brings_rate = not isinstance(overrides["optimizer"], str) and not stands_in
        if brings_rate or settings["learning_rate"] is None:
            del settings["learning_rate"]
    lost = setting_values.why_not_stored(header["settings"].get("env_kwargs"))
    if lost and "env_kwargs" not in overrides:
        stored.problem = f"Pass env_kwargs too, which was not stored because {lost}."
        if isinstance(env, str | type):
            raise SettingError(f"{stored.problem} For the defaults, pass env_kwargs=None.")
    settings.update(overrides)


def _takes_stored_kwargs(env: Any, stored: Absent, kwargs: Mapping[str, Any] | None) -> bool:
    if isinstance(env, str):
        return stored.env_id in (env, env.rpartition(":")[2])
    if isinstance(env, functools.partial) or (hasattr(env, "step") and not isinstance(env, type)):
        return False
    try:
        inspect.signature(env).bind_partial(**(kwargs or {}))
    except (TypeError, ValueError):
        return False
    return True


def _construct(
    cls: type[Agent], env: Any, stored: Absent, settings: dict[str, Any], limit: int
) -> Agent:
    # Only ids that this process has registered: "module:Id" would import what the file names.
    is_known = stored.env_id in gymnasium.registry and stored.env_id not in _FORWARDING_IDS
    if env is None and is_known and not stored.problem:
        try:
            return _build(cls, stored.env_id, settings, limit)
        except (SettingError, config.TooManyWeights):
            raise
        except Exception as error:
            # A missing simulator should not stop anyone from acting.
            stored.problem = first_line(error)
    return _build(cls, stored if env is None else env, settings, limit)


def _build(cls: type[Agent], env: Any, settings: dict[str, Any], limit: int) -> Agent:
    network = settings["network"]
    if not saving.is_built_in(cls) or not (network is None or isinstance(network, keras.Layer)):
        return cls(env, **settings)  # the user's own code may make weights that it does not keep
    agent = cls.__new__(cls)
    # The limit covers the networks alone, as an environment may have a model of its own.
    vars(agent)["_assemble"] = config.weight_limit(limit)(agent._assemble)
    cls.__init__(agent, env, **settings)
    del vars(agent)["_assemble"]
    return agent


def _refusal(path: Any, error: Exception, overrides: Any = None) -> LoadError:
    if isinstance(error, Error | config.TooManyWeights) or type(error) is ValueError:
        reason = first_line(error, 600).removesuffix(".")
    else:
        reason = f"its description is damaged ({type(error).__name__}: {first_line(error)})"
    hint = " Overrides cannot change the shape of what was saved." if overrides else ""
    return LoadError(f"Cannot load {path}: {reason}.{hint}")
