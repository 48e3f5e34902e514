"""Write docs/api.md from the package's public names, docstrings and settings."""

import ast
import dataclasses
import inspect
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium

import tfagents_lite as tfl
from tfagents_lite.agents.core.training_envs import TrainingEnvs
from tfagents_lite.experiments import (
    Comparison,
    DecisionTree,
    Estimate,
    Explanation,
    Scores,
    Solution,
    TunedRule,
)
from tfagents_lite.experiments.tuned import Score, Tuning
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.parts.state import Stateful
from tfagents_lite.policies.baseline.guided import BaselinePolicy
from tfagents_lite.policies.policy import Policy
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.policies.video import Video
from tfagents_lite.settings.declaring import Setting
from tfagents_lite.training.hooks import Hooks
from tfagents_lite.training.interaction import Interaction
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.defaults import Defaulting

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
AGENTS = [tfl.A2C, tfl.PPO, tfl.DQN, tfl.NStepQ, tfl.GaussianQ, tfl.SAC, tfl.TD3, tfl.SHAC]
FOR_ALGORITHMS = ["setting", "Rollout"]
RESULTS = [tfl.History, Evaluation, Policy, Video, Comparison, Scores, Tuning, Score, TrainingEnvs]
RESULTS += [Interaction, Estimate, Solution, TunedRule, BaselinePolicy, Explanation, DecisionTree]
# Internal classes whose members a public one offers.
SHOWN_BASES = {tfl.callbacks.Callback: Hooks, tfl.parts.Part: Stateful}
# What only the package's own modules use of public classes: of any class, and of one.
INTERNAL = {"part_context", "kind", "warnings", "derived", "task", "rows"}
INTERNAL_OF = {
    "Algorithm": {"stop_training"},
    "LearntModel": {"errors", "journal", "new_journal", "store"},
    "Memory": {"cells"},
    "Moments": {"outliers"},
    "Replay": {"compiled", "longest_rollout", "spare", "steps_until_learning"},
    "Score": {"of"},
    "Target": {"copy_of"},
    "Updater": {
        "averages",
        "exclude_from_decay",
        "finish",
        "retarget",
        "start_averages",
        "undecayed",
    },
}
INTRODUCTION = """\
# API reference

<!-- Written by tools/write_api.py. Change the docstrings and run it again. -->

`import tfagents_lite as tfl` gives every name on this page, and `tfl.__version__`.

## What is promised

| Public: keeps working in later releases | Internal: may change in any release |
|---|---|
| the names, arguments and settings on this page | every other module, name and attribute |
| the members listed here of objects that calls return | those objects' constructors and modules |
| the [commands and their flags](command-line.md) | the wording of messages and printed tables |
| [saved](saving.md) and [exported](export.md) files | the layers inside `agent.network` |
| the ids of the built-in environments | the exact numbers that a seed gives |

A release may add names, and may tune the values of defaults and presets. A saved agent keeps
the settings that it was trained with.
"""
AGENT_ATTRIBUTES = [
    ("network", "The Keras model, with the weights that training goes on from."),
    ("stop_training", "Set it to True in a callback to end `fit`."),
    ("settings", "Every setting's value, as a read-only mapping."),
]


def prose(docstring: str | None) -> str:
    """A docstring as Markdown, with its arguments as a list."""
    text, _, arguments = inspect.cleandoc(docstring or "").partition("\n\nArgs:\n")
    entries = re.split(r"\n(?=\S)", textwrap.dedent(arguments)) if arguments else []
    listed = [f"- `{' '.join(entry.split()).replace(':', '`:', 1)}" for entry in entries]
    return "\n".join([text, "", *listed]).strip()


def call(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [[" ".join(cell.replace("|", "\\|").split()) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *lines])


def members(cls: type) -> Iterator[tuple[str, str]]:
    """What a class adds to its bases, in the order of its source."""
    body = ast.parse(inspect.getsource(cls)).body[0].body
    for node, following in zip(body, [*body[1:], None], strict=True):
        target = getattr(node, "targets", [getattr(node, "target", None)])[0]
        name = getattr(node, "name", getattr(target, "id", "_"))
        is_inherited = any(hasattr(base, name) for base in cls.__bases__ if base is not object)
        is_setting = isinstance(inspect.getattr_static(cls, name, None), Setting)
        is_internal = name in INTERNAL or name in INTERNAL_OF.get(cls.__name__, ())
        is_internal |= name.startswith("_") and name != "__call__"
        is_setter = f"{name}.setter" in map(ast.unparse, getattr(node, "decorator_list", ()))
        if is_internal or is_inherited or is_setting or is_setter:
            continue
        value = getattr(cls, name, None)
        if not isinstance(node, ast.FunctionDef):
            yield name, following.value.value if isinstance(following, ast.Expr) else ""
        else:
            owner = tfl.Agent if issubclass(tfl.Agent, cls) else cls
            name = f"{owner.__name__}.{name}" if inspect.ismethod(value) else name
            yield call(name, value) if callable(value) else name, prose(value.__doc__)


def member_table(found: Any, prefix: str = "") -> str:
    """Those with a description as a table, and the others on one line."""
    found = [(f"`{name if name[0].isupper() else prefix + name}`", text) for name, text in found]
    rows = [[name, text] for name, text in found if text]
    bare = ", ".join(name for name, text in found if not text)
    parts = [table(["Member", "Meaning"], rows)] if rows else []
    return "\n\n".join(parts + [f"{'Also' if rows else 'Members'}: {bare}."] * bool(bare))


def entry(name: str, value: Any, constructed: bool = True) -> Iterator[str]:
    yield f"### `{name}`"
    is_class = inspect.isclass(value)
    has_arguments = (
        not is_class or "__init__" in vars(value) or issubclass(value, (tfl.parts.Part, Hooks))
    )
    is_empty = dataclasses.is_dataclass(value) and not dataclasses.fields(value)
    if typing.get_origin(value):  # an alias, for annotations
        yield f"The type of {name.rpartition('.')[2].lower()}, for annotations."
        return
    if constructed and has_arguments and not is_empty:
        line = textwrap.fill(call(name, value.__init__ if is_class else value), 96)
        yield "```text\n" + line.replace("\n", "\n    ") + "\n```"
    yield prose(value.__doc__ if constructed else re.split(r"\s+Args:", value.__doc__)[0])
    if is_class and not (constructed and dataclasses.is_dataclass(value)):
        bases = [SHOWN_BASES[value]] if value in SHOWN_BASES else []
        yield member_table([member for cls in (*bases, value) for member in members(cls)])
        if own := [f"`{n}`" for n, s in vars(value).items() if isinstance(s, Setting)]:
            yield f"With `include=`, it brings the [settings](#settings) {', '.join(own)}."


def settings() -> str:
    """One row per meaning of a setting, with the agents' different defaults."""
    meanings: dict[tuple[str, str], dict[str, list[str]]] = {}
    for agent in AGENTS:
        for name, declared in agent.declared.items():
            defaults = meanings.setdefault((name, declared.help), {})
            defaults.setdefault(repr(declared.default), []).append(agent.__name__)
    rows = []
    for (name, meaning), defaults in meanings.items():
        cells = [
            f"`{value}`" if len(agents) == len(AGENTS) else f"{', '.join(agents)}: `{value}`"
            for value, agents in defaults.items()
        ]
        rows.append([f"`{name}`", "<br>".join(cells), meaning])
    return table(["Setting", "Default (of all agents, unless named)", "Meaning"], rows)


def sections() -> Iterator[str]:
    yield INTRODUCTION.strip()
    yield "## Agents"
    summaries = [[f"`tfl.{a.__name__}`", a.__doc__.partition("\n\nSettings:")[0]] for a in AGENTS]
    yield table(["Class", "Algorithm"], summaries)
    yield "Each is a `tfl.Agent`, built as `tfl.A2C(env, **settings)`. " + "".join(
        tfl.Agent.__doc__.split("\n\n")[1:2]
    )
    own = [(name, f"{a.__name__} only. {text}") for a in AGENTS for name, text in members(a)]
    yield member_table([*members(tfl.Agent), *AGENT_ATTRIBUTES, *own], "agent.")
    yield "## Settings"
    yield settings()
    yield "## Functions and environments"
    elsewhere = {cls.__name__ for cls in (*AGENTS, *RESULTS, tfl.Agent)} | set(FOR_ALGORITHMS)
    public = {name: getattr(tfl, name) for name in tfl.__all__ if name not in elsewhere}
    for name, value in public.items():
        if callable(value):
            yield from entry(f"tfl.{name}", value)
    yield "## What calls return"
    for cls in RESULTS:
        yield from entry(f"tfl.{cls.__name__}" if cls is tfl.History else cls.__name__, cls, False)
    yield "## For new algorithms"
    yield "[Writing a new algorithm](new-algorithms.md) shows these in use. On `tfl.Agent`:"
    yield member_table([*members(Algorithm), *members(Defaulting)], "self.")
    for name in FOR_ALGORITHMS:
        yield from entry(f"tfl.{name}", getattr(tfl, name), name == "setting")
    yield from entry("ActionDistribution", ActionDistribution, False)
    for name, module in public.items():
        if inspect.ismodule(module):
            yield from submodule(name, module)


def submodule(name: str, module: Any) -> Iterator[str]:
    yield f"## `tfl.{name}`"
    values = {f"tfl.{name}.{n}": getattr(module, n) for n in module.__all__ if n not in tfl.__all__}
    if module is tfl.errors:
        rows = [
            [f"`{n}`", ", ".join(f"`{base.__name__}`" for base in v.__bases__), v.__doc__]
            for n, v in values.items()
        ]
        yield table(["Class", "Is a", "Meaning"], rows)
        return
    if module is tfl.envs:
        specs = gymnasium.registry.values()
        ids = sorted(
            s.id
            for s in specs
            if str(s.entry_point).startswith("tfagents_lite.") and s.namespace in ("tf", "tfl")
        )
        yield f"Built-in ids: {', '.join(f'`{env_id}`' for env_id in ids)}."
    for full_name, value in values.items():
        yield from entry(
            full_name, value, value not in (tfl.ops.Noise, tfl.ops.Random, tfl.parts.Batch)
        )


def render() -> str:
    return "\n\n".join(filter(None, sections())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
