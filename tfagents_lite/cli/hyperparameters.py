"""A flag for each setting that the agents declare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfagents_lite import schedules
from tfagents_lite.cli import parsing, values
from tfagents_lite.experiments import cells
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import FOREIGN_NAMES, Setting
from tfagents_lite.system.quiet import import_tensorflow_quietly

if TYPE_CHECKING:
    from tfagents_lite.core.agent import Agent


def agent_classes(text: str | None) -> list[type[Agent]]:
    """From names of built-in agents, or `module:Class`, with commas between them."""
    import_tensorflow_quietly()
    return [cells.agent_class(values.imported(n) if ":" in n else n) for n in values.names(text)]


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
    line.heading(
        "Settings. A rate also takes linear:START,END,STEPS, the same for exponential and cosine,\n"
        "inverse_time:START,STEPS or piecewise:STEP,VALUE,STEP,VALUE,...\n"
        "A network, an optimizer or a wrapper may be given as module:name."
    )
    for name, having in owners.items():
        _define(line, name, having, len(having) == len(shown))
    try:
        line.parse()
    except parsing.UnknownFlag as unknown:
        known = {name for cls in shown for name in cls.declared}
        for ours in FOREIGN_NAMES.get(unknown.name, "").split():
            if ours in known:
                raise parsing.UnknownFlag(unknown.name, f"Did you mean --{ours}?") from None
        raise
    given = filter(line.given, owners)
    return {name: _read(name, line[name], owners[name][0].declared[name]) for name in given}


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
    if name == "env_kwargs":
        line.repeated(name, f"{declaration.help}: name=value,name=value or a JSON object")
    elif _is_switch(declaration):
        line.switch(name, None, text)
    else:
        line.text(name, None, text)


def _is_switch(declaration: Setting) -> bool:
    if declaration.default is None and (check := declaration.check):
        return values.accepts(check, True) and not values.accepts(check, 2)
    return isinstance(declaration.default, bool)


def _read(name: str, text: Any, declaration: Setting) -> Any:
    if name == "env_kwargs":
        return values.keywords(name, text)
    if not isinstance(text, str):
        return text
    if name in ("network", "optimizer") and ":" in text:
        return values.imported(text)
    if name == "info_keys":
        return values.info_keys(text)
    if name == "wrappers":
        return values.wrappers(text)
    by_default = {int: checks.integer(), float: checks.number()}.get(type(declaration.default))
    value = values.read(name, text, declaration.check or by_default)
    if isinstance(declaration.default, tuple) and isinstance(value, str):
        return values.names(value)
    return value
