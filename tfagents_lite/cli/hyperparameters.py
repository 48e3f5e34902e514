"""A flag for each setting that the agents declare."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

from tfagents_lite import schedules
from tfagents_lite.cli import parsing, values
from tfagents_lite.experiments.running import cells
from tfagents_lite.programs.starting import import_tensorflow_quietly
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import FOREIGN_NAMES, Setting

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent

_READERS = {
    **dict.fromkeys(("baseline", "network", "optimizer"), values.named),
    "info_keys": values.info_keys,
    "wrappers": values.wrappers,
}


def agent_classes(text: str | None) -> list[type[Agent]]:
    """From names of built-in agents, or `module:Class`, with commas between them."""
    import_tensorflow_quietly()
    return [cells.agent_class(values.named(n)) for n in values.names(text)]


def all_settings() -> set[str]:
    return {name for cls in cells.built_in_agents().values() for name in cls.declared}


def parse_with_settings(
    line: parsing.CommandLine, classes: Sequence[type[Agent]], without: Sequence[str] = ()
) -> dict[str, Any]:
    """Add the settings' flags, parse the line, and return the settings that it gives."""
    everyone = list(cells.built_in_agents().values())
    # Another agent's flags are read too, so that the error can say that this one lacks them.
    shown = classes or everyone
    owners: dict[str, list[type[Agent]]] = {}
    for cls in shown if line.wants_help else [*classes, *everyone]:
        for name in cls.declared:
            if name not in without:
                owners.setdefault(name, []).append(cls)
    line.heading = (
        "Settings. A rate also takes linear:START,END,STEPS, the same for exponential and cosine,\n"
        "inverse_time:START,STEPS or piecewise:STEP,VALUE,STEP,VALUE,... A network, an optimizer,\n"
        "a baseline or a wrapper may be given as module:name"
    )
    for name, having in owners.items():
        _define(line, name, having, len(having) == len(shown))
    try:
        line.parse()
    except flags.UnrecognizedFlagError as unknown:
        meant = FOREIGN_NAMES.get(unknown.flagname, "").split()
        if ours := [name for name in meant if any(name in cls.declared for cls in shown)]:
            raise flags.UnrecognizedFlagError(unknown.flagname, suggestions=ours[:1]) from None
        raise
    return line.given(*owners)


def spell(value: Any) -> str:
    """A setting as its flag takes it."""
    if isinstance(value, schedules.Schedule):
        return schedules.spell(value)
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def _define(line: parsing.CommandLine, name: str, having: list[type[Agent]], all_: bool) -> None:
    declaration = having[0].declared[name]
    defaults = {spell(cls.declared[name].default) or "none" for cls in having}
    notes = [f"default {defaults.pop()}" if len(defaults) == 1 else "default by agent"]
    notes += [] if all_ else [", ".join(cls.__name__ for cls in having)]
    text = f"{declaration.help} [{'; '.join(notes)}]"
    if _is_dict(declaration):
        line.repeated(name, f"{declaration.help}: name=value,name=value or a JSON object")
    elif _is_switch(declaration):
        line.switch(name, None, text)
    else:
        line.text(name, None, text, _READERS.get(name) or functools.partial(_read, declaration))


def _is_dict(declaration: Setting) -> bool:
    if declaration.default is None and (check := declaration.check):
        return values.accepts(check, {"name": 1}) and not values.accepts(check, "name")
    return isinstance(declaration.default, Mapping)


def _is_switch(declaration: Setting) -> bool:
    if declaration.default is None and (check := declaration.check):
        return values.accepts(check, True) and not any(values.accepts(check, v) for v in (2, "a"))
    return isinstance(declaration.default, bool)


def _read(declaration: Setting, text: str) -> Any:
    by_default = {int: checks.integer(), float: checks.number()}.get(type(declaration.default))
    value = values.read(declaration.name, text, declaration.check or by_default)
    if isinstance(declaration.default, tuple) and isinstance(value, str):
        return values.names(value)
    if (check := declaration.check) and not values.accepts(check, value):
        return text if values.accepts(check, text) else value  # a name may look like a number
    return value
