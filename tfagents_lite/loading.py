"""From a saved file to an agent."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

import tfagents_lite.agents  # noqa: F401  (defines the built-in agents)
from tfagents_lite.agent import Agent
from tfagents_lite.envs.source import Absent
from tfagents_lite.errors import EnvError, Error, LoadError, first_line
from tfagents_lite.runtime import archive, saving
from tfagents_lite.settings import resolve
from tfagents_lite.spaces.description import find_difference, rebuild_codec


def load(path: str | os.PathLike[str], env: Any = None, **overrides: Any) -> Agent:
    """The agent that `save` wrote, ready to act and to train on.

    Args:
        path: the file. Nothing in it is run or imported.
        env: needed for training and evaluation unless the agent was made from a registered id.
        overrides: settings to change, such as `learning_rate`, or a `network` that was not stored.
    """
    header, arrays = archive.read(path)
    try:
        cls = Agent._subclasses.get(header["agent"])
        if cls is None:
            raise ValueError(f"it holds a {header['agent']}; define or import that class first")
        stored_env = Absent(
            rebuild_codec(header["spaces"]), header["env"]["name"], header["env"]["id"]
        )
        settings = _stored_settings(cls, header["settings"], overrides, arrays)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise LoadError(f"Cannot load {path}: {_explain(error)}") from error
    if env is not None and not (isinstance(env, str) and env == stored_env.env_id):
        settings["env_kwargs"] = None
        if hasattr(env, "step") and not isinstance(env, type) and not hasattr(env, "observe"):
            del settings["n_envs"], settings["workers"]
    if "optimizer" in overrides and settings["learning_rate"] is None:
        del settings["learning_rate"]
    agent = _construct(cls, env, stored_env, {**settings, **overrides})
    try:
        if difference := find_difference(stored_env.codec, agent._runtime.codec):
            raise ValueError(difference)
        saving.restore(agent._runtime, header, arrays)
    except (ValueError, TypeError, LookupError) as error:
        agent.close()
        hint = " Overrides cannot change the shape of what was saved." if overrides else ""
        raise LoadError(f"Cannot load {path}: {_explain(error)}.{hint}") from error
    return agent


def _construct(cls: type[Agent], env: Any, stored: Absent, settings: dict[str, Any]) -> Agent:
    # Only ids that this process has registered: "module:Id" would import what the file names.
    if env is None and stored.env_id in gymnasium.registry:
        try:
            return cls(stored.env_id, **settings)
        except EnvError as error:
            stored.problem = str(error)  # a missing simulator should not stop anyone from acting
    return cls(stored if env is None else env, **settings)


def _stored_settings(
    cls: type[Agent],
    stored: Mapping[str, Any],
    overrides: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> dict[str, Any]:
    held = sum(array.size for array in arrays.values())
    kept = {n: saving.from_json(n, v, held) for n, v in stored.items() if n not in overrides}
    settings = resolve(cls, kept)
    # Whatever these sizes imply must be in the file, so false ones are refused before building.
    hidden, cells = settings["hidden"] or (), settings.get("recurrent_units", ())
    implied = sum(a * b for a, b in itertools.pairwise((1, *hidden)))
    implied += sum(width * width for width in cells) if settings.get("recurrent") else 0
    if implied > held or stored["n_envs"] != arrays[saving.RUNNING].shape[1]:
        raise ValueError("its settings describe larger arrays than it holds")
    return settings


def _explain(error: Exception) -> str:
    if isinstance(error, Error) or type(error) is ValueError:
        return first_line(error, 600).removesuffix(".")
    return f"its description is damaged ({type(error).__name__}: {first_line(error)})"
