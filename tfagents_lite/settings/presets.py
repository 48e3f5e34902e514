"""Tuned settings, which `presets.json` holds as data."""

from __future__ import annotations

import importlib.resources
import json
from collections.abc import Mapping
from typing import Any

from tfagents_lite.errors import SettingError


def table() -> dict[str, dict[str, dict[str, Any]]]:
    """Agent name, then environment id, then settings with the budget under "steps"."""
    return json.loads(importlib.resources.files(__package__).joinpath("presets.json").read_text())


def find(
    agent: str, env_id: str, overrides: Mapping[str, Any]
) -> tuple[int, dict[str, Any]] | None:
    """The budget and the settings. A `tf/` environment shares its Gymnasium twin's preset."""
    name = env_id.rpartition(":")[2]  # Gymnasium imports what stands before a colon
    settings = table().get(agent, {}).get(name.removeprefix("tf/"))
    if settings is None:
        return None
    # An optimizer object, like the natural gradient, brings a step size of its own.
    optimizer = overrides.get("optimizer", "adam")
    if not isinstance(optimizer, str) or optimizer == "natural":
        settings.pop("learning_rate", None)
    return settings.pop("steps"), {**settings, **overrides}


def require(agent: str, env_id: Any, overrides: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    found = find(agent, env_id, overrides) if isinstance(env_id, str) else None
    if found is None:
        known = ", ".join(table().get(agent, ())) or "no environment"
        raise SettingError(
            f"{agent} has no preset for {env_id!r}; it has presets for {known}. "
            f"{agent}(env) uses the defaults."
        )
    return found
