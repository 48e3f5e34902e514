"""Write the agents' keywords, from their declarations, into a stub for editors and type checkers.

Those cannot follow `include=`. The stub gives each agent its settings as the fields of a dataclass,
so a user's subclass adds its own by annotating them (PEP 681).
"""

import inspect
from collections.abc import Iterator
from pathlib import Path

from tfagents_lite import agents
from tfagents_lite.errors import SettingError
from tfagents_lite.settings.checks import checked
from tfagents_lite.settings.declaring import Setting, included_parts
from tfagents_lite.training.learner.common_settings import AgentSettings

STUB = Path(__file__).resolve().parent.parent / "tfagents_lite" / "agents" / "__init__.pyi"
AGENTS = sorted((getattr(agents, name) for name in agents.__all__), key=lambda a: len(a.__mro__))
MODULES = {agent: agent.__module__.rpartition(".")[2] for agent in AGENTS}
# From the type that an attribute has, to what its keyword takes.
WIDER = {
    "tuple[int, ...]": "Sequence[int] | int",
    "tuple[tuple[int, int, int], ...]": "Sequence[Sequence[int]]",
    "dict[": "Mapping[",
}
HEAD = f'''\
# Written by tools/write_keywords.py. Change the declarations and run it again.
# A keyword may take more than its attribute holds, such as a list for a tuple:
# mypy: disable-error-code="misc"

from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from typing_extensions import dataclass_transform

from {agents.__name__} import {", ".join(sorted(MODULES.values()))}
from {agents.load.__module__} import load as load
from tfagents_lite.schedules import Schedule

__all__ = [{", ".join(f'"{name}"' for name in agents.__all__)}]

_P = ParamSpec("_P")
_A = TypeVar("_A")

@dataclass_transform(kw_only_default=True, eq_default=False)
class _Checked:
    @classmethod
    def from_preset(
        cls: Callable[Concatenate[Any, _P], _A], env_id: str, *_: _P.args, **overrides: _P.kwargs
    ) -> _A:
        """{inspect.getdoc(agents.PPO.from_preset)}"""

@dataclass(eq=False)
class _Env:
    env: InitVar[Any]
'''


def keyword_type(annotation: str, setting: Setting) -> str:
    for narrow, wide in WIDER.items():
        annotation = annotation.replace(narrow, wide)
    if annotation == "Any" or annotation.endswith("None") or not setting.check:
        return annotation
    try:
        checked(setting.name, None, setting.check)
    except SettingError:
        return annotation
    return f"{annotation} | None"


def group(cls: type) -> Iterator[str]:
    """The settings that a class introduces. A changed default needs no new stub."""
    yield f"@dataclass(kw_only=True, eq=False)\nclass _{cls.__name__}:"
    own = {n: s for n, s in vars(cls).items() if isinstance(s, Setting) and s.help}
    for name, setting in own.items():
        yield f"    {name}: {keyword_type(cls.__annotations__[name], setting)} = ..."
        yield f'    """{setting.help}"""'
    yield ""


def agent_class(agent: type) -> Iterator[str]:
    """The real class comes before the groups, and so keeps the types of its attributes."""
    real, own = f"{MODULES[agent]}.{agent.__name__}", f"_{agent.__name__}"
    parts = [f"_{part.__name__}" for part in included_parts(agent)]
    if agent.__base__ in AGENTS:
        inherited = len(included_parts(agent.__base__))
        bases = [real, own, *parts[: len(parts) - inherited], agent.__base__.__name__]
    else:
        bases = ["_Checked", real, own, *parts, "_AgentSettings", "_Env"]
    yield f"class {agent.__name__}({', '.join(bases)}):"
    yield f'    """{agent.__doc__.splitlines()[0]}"""'
    yield ""


def render() -> str:
    parts = dict.fromkeys(part for agent in AGENTS for part in included_parts(agent))
    groups = [line for cls in (AgentSettings, *parts, *AGENTS) for line in group(cls)]
    return "\n".join([HEAD, *groups, *(line for agent in AGENTS for line in agent_class(agent))])


if __name__ == "__main__":
    STUB.write_text(render(), encoding="utf-8")
