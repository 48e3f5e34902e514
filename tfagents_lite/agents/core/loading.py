"""From a saved file to an agent."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from tfagents_lite import optimizers
from tfagents_lite.agents.core.agent import Agent, runtime_of, subclass_named
from tfagents_lite.agents.core.assembly import Origin, construct
from tfagents_lite.envs.arcade import Atari
from tfagents_lite.envs.ids import is_safe_id
from tfagents_lite.envs.maker import Absent
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import Error, LoadError, SettingError, first_line
from tfagents_lite.networks import config
from tfagents_lite.programs import disk_cache
from tfagents_lite.settings.declaring import UNSET, resolve
from tfagents_lite.spaces.description import MAX_VALUES, rebuild_codec, reconcile
from tfagents_lite.training.controllers.state import TrainingState
from tfagents_lite.training.learner.compilers import is_built_in
from tfagents_lite.training.storage import archive, saving, setting_values
from tfagents_lite.training.storage.migrations import migrate
from tfagents_lite.training.storage.restoring import restore

# Beyond what the file holds: room for the slots of another optimizer, and for small misfits, which
# `restore` explains better.
_WEIGHT_FACTOR, _WEIGHT_ALLOWANCE = 4, 2**22
_MAKE_THE_ENV = ("env_kwargs", "wrappers")  # without these, an agent can still act
_NEEDS_RULE = "it builds on a rule, and a file holds no code. Pass baseline=rule to tfl.load"
_HAS_NO_RULE = "it was trained without a baseline, and cannot take one. Make a new agent"


def load(path: str | os.PathLike[str], env: Any = None, **overrides: Any) -> Agent:
    """The agent that `save` wrote, ready to act and to train on.

    Args:
        path: the file. Nothing in it is run or imported.
        env: needed for training and evaluation unless the agent was made from a registered id.
        overrides: settings to change, such as `learning_rate`, or a `network` that was not stored.
            An agent that has a `baseline` needs the same rule again.
    """
    disk_cache.prepare()
    with archive.opened(path) as (header, readers):
        arrays = {name: read() for name, read in readers.items() if not name.startswith("pieces/")}
        limit = _WEIGHT_FACTOR * sum(array.size for array in arrays.values()) + _WEIGHT_ALLOWANCE
        with _refusing(path):
            cls, stored_env = _agent_class(header), _stored_env(header)
            migrate(cls, header, arrays)
            with config.weight_limit(limit):
                settings = _stored_settings(cls, header, overrides, arrays)
            settings["baseline"] = overrides.get("baseline")
            meanings = _meanings(cls, header, settings, overrides)
            training = TrainingState.from_file(header["training"], arrays)
            origin = Origin(overrides, meanings, dict(header["facts"]), training)
            if (settings["baseline"] is None) == bool(stored_env.codec.advice):
                raise ValueError(_NEEDS_RULE if stored_env.codec.advice else _HAS_NO_RULE)
        _adapt(settings, header, stored_env, env, overrides)
        # The user's own code may make weights that it does not keep.
        if is_built_in(cls) and isinstance(settings["network"], keras.Layer | None):
            origin.most_weights = limit
        is_callers_doing = overrides or env is not None
        with _refusing(path, overrides, config.TooManyWeights if is_callers_doing else Exception):
            agent = _construct(cls, env, stored_env, settings, origin)
        with _refusing(path, overrides), contextlib.ExitStack() as on_failure:
            on_failure.callback(agent.close)
            runtime, stored = runtime_of(agent), stored_env.codec
            if difference := reconcile(stored, runtime.codec):
                raise ValueError(difference)
            changed = {*overrides} | ({"n_envs"} - {*settings})
            if not runtime.maker.tensor_env:
                runtime.lay_out(runtime.codec.resized(stored.capacities))
            elif stored.capacities != runtime.codec.capacities:  # its table's length is compiled in
                changed.add("env")
            restore(runtime, header, arrays, readers, changed)
            on_failure.pop_all()
    return agent


def _agent_class(header: Mapping[str, Any]) -> type[Agent]:
    name, built_in = header["agent"], header["built_in"]
    # A user's class may have the name of a built-in one, and neither stands in for the other.
    cls = _built_in(Agent).get(name) if built_in else subclass_named(name)
    if cls is None or is_built_in(cls) != built_in:
        advice = "upgrade tfagents_lite" if built_in else "define or import it first"
        raise ValueError(f"it holds an agent of the unknown class {name}; {advice}")
    return cls


def _built_in(base: type[Agent]) -> dict[str, type[Agent]]:
    own = [cls for cls in base.__subclasses__() if is_built_in(cls)]
    return {n: c for cls in own for n, c in {cls.__name__: cls, **_built_in(cls)}.items()}


def _stored_env(header: Mapping[str, Any]) -> Absent:
    name, env_id = header["env"]["name"], header["env"]["id"]
    if any(_count_options(header["spaces"][s]) > MAX_VALUES for s in ("observation", "action")):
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
    values = {name: s.absent for name, s in cls.declared.items() if s.absent is not UNSET}
    for name, stored in header["settings"].items():
        is_lost = name in _MAKE_THE_ENV and setting_values.why_not_stored(stored)
        if name in overrides or name == "baseline" or is_lost:
            continue
        try:
            values[name] = setting_values.from_json(stored)
        except config.TooManyWeights:
            raise
        except ValueError as error:
            raise ValueError(
                f"its {name} cannot be rebuilt, because {error}. Pass {name}=... to tfl.load"
            ) from error
    values.pop("device", None)  # which was a choice for another machine
    settings = resolve(cls, values)
    n_envs, rows = header["settings"]["n_envs"], header["settings"].get("buffer_size", 0)
    if arrays[saving.RUNNING].shape != (2, n_envs):
        raise ValueError("its n_envs does not match its arrays")
    replay = [array.size for name, array in arrays.items() if name.startswith("state/replay/")]
    replay += [math.prod(piece["shape"]) for piece in header["pieces"].values()]
    if replay and rows > sum(replay) and is_built_in(cls):
        raise ValueError("its buffer_size does not match its replay")
    if isinstance(values.get("optimizer"), str):
        settings["optimizer"] = _as_it_was(settings["optimizer"], header["optimizer"]["options"])
    return settings


def _meanings(
    cls: type[Agent], header: Mapping[str, Any], settings: dict[str, Any], overrides: Any
) -> dict[str, Any]:
    """What the agent's None settings stood for. In `settings` they become None again."""
    meanings = dict(header["meanings"])
    for name in header["derived"]:
        declared = cls.declared[name]
        if declared.follows not in overrides:
            stored = setting_values.from_json(header["settings"][name])
            meanings[name] = resolve(cls, {name: stored})[name]
        settings[name] = None
    return meanings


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
    is_built = hasattr(env, "step") and not isinstance(env, type | Atari)
    if is_built or (isinstance(env, str) and env.startswith("tf/")):
        settings["workers"] = 0
    if is_built:
        settings["wrappers"] = ()
    if is_built and not isinstance(env, TensorFlowEnv):
        del settings["n_envs"]
    if "optimizer" in overrides:
        # An optimizer object keeps its own rate, unless it only stands in for one not stored.
        stands_in = setting_values.why_not_stored(header["settings"].get("optimizer"))
        brings_rate = not isinstance(overrides["optimizer"], str) and not stands_in
        if brings_rate or settings["learning_rate"] is None:
            del settings["learning_rate"]
        is_keras = isinstance(overrides["optimizer"], keras.Optimizer)
        if brings_rate and is_keras and optimizers.clips(overrides["optimizer"]):
            del settings["max_grad_norm"]
    for name in _MAKE_THE_ENV:
        lost = setting_values.why_not_stored(header["settings"].get(name))
        if lost and name not in overrides:
            stored.problem = f"Pass {name} too, which was not stored because {lost}."
            if isinstance(env, str | type):
                raise SettingError(f"{stored.problem} To do without, pass {name}=None.")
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
    cls: type[Agent], env: Any, stored: Absent, settings: dict[str, Any], origin: Origin
) -> Agent:
    if env is None and stored.env_id and is_safe_id(stored.env_id) and not stored.problem:
        try:
            return construct(cls, stored.env_id, settings, origin)
        except (SettingError, config.TooManyWeights):
            raise
        except Exception as error:
            # A missing simulator should not stop anyone from acting.
            stored.problem = first_line(error)
    return construct(cls, stored if env is None else env, settings, origin)


@contextlib.contextmanager
def _refusing(path: Any, overrides: Any = None, caught: Any = Exception) -> Iterator[None]:
    try:
        yield
    except LoadError:
        raise
    except caught as error:
        reason = first_line(error, 600).removesuffix(".")
        if not (isinstance(error, Error | config.TooManyWeights) or type(error) is ValueError):
            reason = f"its description is damaged ({type(error).__name__}: {reason})"
        hint = " Overrides cannot change the shape of what was saved." if overrides else ""
        raise LoadError(f"Cannot load {path}: {reason}.{hint}") from error
