"""Opening the saved agent that a command names."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from tfagents_lite import agents
from tfagents_lite.agents.core.agent import Agent, runtime_of
from tfagents_lite.cli import parsing, values
from tfagents_lite.errors import EnvError, LoadError, SettingError, TrainingWarning
from tfagents_lite.system import files

LAST, BEST = "last.agent", "best.agent"


def find(text: str) -> Path:
    """The file itself, or a run folder's latest."""
    path = files.local_path(text)
    path = path / LAST if path.is_dir() else path
    if not path.is_file():
        raise LoadError(f"There is no saved agent at {path}.")
    if (newer := files.unplaced(path)).exists():
        warnings.warn(f"{newer} is newer; name it to use it.", TrainingWarning, stacklevel=2)
    return path


def define_flags(line: parsing.CommandLine) -> None:
    line.text("imports", None, "modules that define the agent's class or register its layers")
    line.text("network", None, "module:name of one that the file lacks", values.imported)
    line.text(
        "baseline", None, "the rule that it builds on: module:name, or an export", values.named
    )


def open_named(line: parsing.CommandLine, text: str, env: str | None, **overrides: Any) -> Agent:
    """For commands that have called `define_flags`."""
    path = find(text)
    for module in values.names(line["imports"]):
        values.imported(f"{module}:__name__")
    return agents.load(path, env, **overrides, **line.given("network", "baseline"))


def require_env(agent: Agent) -> None:
    source = runtime_of(agent).maker
    try:
        source.require()
    except EnvError as error:
        problem = str(error).partition("env=...).")[2]
        raise SettingError(
            f"Name this agent's environment ({source.name}) with --env=module:Id: a saved file "
            f"imports nothing.{problem}"
        ) from None
