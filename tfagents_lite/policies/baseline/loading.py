"""`load_policy`, which joins an export to its rule if it has one."""

from __future__ import annotations

import os
from typing import Any

from tfagents_lite.errors import LoadError, SettingError
from tfagents_lite.policies.baseline.guided import AnyPolicy, BaselinePolicy
from tfagents_lite.policies.baseline.rule import Rule, check
from tfagents_lite.policies.baseline.samples import RuleSample
from tfagents_lite.policies.exported import load_alone, open_export


def load_policy(
    path: str | os.PathLike[str], *, seed: int | None = None, baseline: Any = None
) -> AnyPolicy:
    """An exported policy, to be called like `agent.policy()`. `seed` seeds its exploration.

    A `.tflite` or `.onnx` file runs without TensorFlow. A SavedModel folder is a program: load only
    your own. An agent that was trained with a `baseline` needs the same rule here.
    """
    if baseline is None:
        return load_alone(path, seed)
    policy, needed = open_export(path, seed)
    if not needed:
        raise SettingError(f"{path} was trained without a baseline. Drop baseline=.")
    rule = Rule(check(baseline), policy._codec, seed or 0)
    try:
        RuleSample.from_json(needed["sample"], rule)
        return BaselinePolicy(policy, rule, float(needed["trust_region"]), departs=True)
    except (ValueError, KeyError, TypeError) as error:
        raise LoadError(f"Cannot load {path}: {error}.") from error
