"""Tuned settings, which `presets.json` holds as data."""

from __future__ import annotations

import importlib.resources
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfagents_lite.errors import SettingError


class Preset(NamedTuple):
    steps: int
    settings: dict[str, Any]
    env: str  # the id that was asked for, or that of its preprocessed form


def table() -> dict[str, dict[str, dict[str, Any]]]:
    """Agent name, then environment id, then settings with the budget under "steps"."""
    return json.loads(importlib.resources.files(__package__).joinpath("presets.json").read_text())


def find(agent: str, env_id: str, overrides: Mapping[str, Any]) -> Preset | None:
    """A `tf/` environment shares its Gymnasium twin's preset."""
    name = env_id.rpartition(":")[2]  # Gymnasium imports what stands before a colon
    settings = table().get(agent, {}).get(name.removeprefix("tf/"))
    if settings is None:
        return None
    # An optimizer object, like the natural gradient, brings a step size of its own.
    optimizer = overrides.get("optimizer", "adam")
    if not isinstance(optimizer, str) or optimizer == "natural":
        settings.pop("learning_rate", None)
    if "env_kwargs" in settings and isinstance(given := overrides.get("env_kwargs"), Mapping):
        overrides = {**overrides, "env_kwargs": {**settings["env_kwargs"], **given}}
    steps, env = settings.pop("steps"), settings.pop("env", env_id)
    return Preset(steps, {**settings, **overrides}, env)


def require(agent: str, env_id: Any, overrides: Mapping[str, Any]) -> Preset:
    found = find(agent, env_id, overrides) if isinstance(env_id, str) else None
    if found is None:
        known = ", ".join(table().get(agent, ())) or "no environment"
        raise SettingError(
            f"{agent} has no preset for {env_id!r}; it has presets for {known}. "
            f"{agent}(env) uses the defaults."
        )
    return found
