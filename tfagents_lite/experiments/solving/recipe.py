"""The Python that makes a policy like the winner."""

from __future__ import annotations

import keyword
import math
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfagents_lite.experiments.solving.candidates import Candidate
from tfagents_lite.experiments.solving.finalists import Finalist
from tfagents_lite.experiments.solving.task import Task

if TYPE_CHECKING:
    from tfagents_lite.experiments.rules.rule_space import RuleSpace


def agent(task: Task, own: Candidate, rule: Finalist | None) -> str:
    env, settings = _spelled(task.env, "env"), _keywords({**own.settings, **task.settings})
    built = f"agent = tfl.{own.agent}({env}, seed={task.seed}{', baseline=rule' * bool(rule)}"
    lines = [f"{built}{settings})", f"agent.fit({own.steps:_})"]
    return "\n".join([rule.code, *lines] if rule else lines)


def baseline(policy: Any) -> str:
    name = _spelled(policy, "baseline")
    return f"rule = {'baseline' if name == 'rule' else name}"


def rule(tunable: RuleSpace, parameters: Mapping[str, Any]) -> str:
    name, given = _spelled(tunable.rule, "baseline"), _keywords(parameters)
    if tunable.is_class:
        return f"rule = {name}({given.removeprefix(', ')})"
    return f"rule = functools.partial({name}{given})" if given else f"rule = {name}"


def planner(base: Finalist, options: Mapping[str, Any]) -> str:
    name = "agent" if base.candidate.agent else "rule"
    return f"{base.code}\nplanner = tfl.Planner({name}{_keywords(options)})"


def _keywords(settings: Mapping[str, Any]) -> str:
    return "".join(f", {name}={_spelled(value, name)}" for name, value in settings.items())


def _spelled(value: Any, otherwise: str) -> str:
    """As code where that is possible, and else as a variable, named for its key if it has one."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if type(value) in (list, tuple):
        if otherwise in (spelled := [_spelled(item, otherwise) for item in value]):
            return otherwise
        items = ", ".join(spelled)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, Mapping):
        pairs = (
            f"{_spelled(key, 'key')}: {_spelled(item, _variable(key, otherwise))}"
            for key, item in value.items()
        )
        return f"{{{', '.join(pairs)}}}"
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or type(value) in (str, bool, int, float):
        return repr(value)
    return _variable(getattr(value, "__name__", None), otherwise)


def _variable(name: object, otherwise: str) -> str:
    is_usable = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    return str(name) if is_usable else otherwise
