"""Reading the folders that earlier releases wrote. No run's file is changed.

Format 1 has no fingerprint, and `tune` has a file for each trial. Format 2's fingerprint is of live
objects, its limits have no verdicts, and `solve` has a layout of its own with no word of the task.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.experiments.running import documents
from tfagents_lite.experiments.running.cells import EPISODES, EPISODES_UNDER_LIMITS
from tfagents_lite.experiments.running.runs import Result

_CANDIDATES = "candidates.json"
_MOVED_DEFAULTS = {"curiosity": (10, "auto"), "initial_std": (0.6, 0.3)}  # then, and now


def upgraded(result: Result) -> Result:
    """Only mean costs were kept, which are no evidence."""
    return {"limit_verdicts": dict.fromkeys(result.get("limits", ()), "cannot tell"), **result}


def agrees(stored: Mapping[str, Any], name: str, wanted: Any) -> bool:
    """Whether older conditions mean what is `wanted`, though they read otherwise."""
    version = stored.get("format", 1)
    if version < 3 and name == "episodes" and stored.get("limits"):  # the default, then and now
        return (stored[name], wanted) == (EPISODES, EPISODES_UNDER_LIMITS)
    if version < 3 and name in _MOVED_DEFAULTS:
        return (stored.get(name), wanted) == _MOVED_DEFAULTS[name]
    # Format 1 spelled out the bytecode or the state of what is now only named.
    return version == 1 and bool(stored.get(name)) and '"<' in json.dumps(wanted)


def vouches(fingerprint: Mapping[str, str], now: Mapping[str, str]) -> bool:
    """Whether format 2's seeded run and files, which are all that still compares, are as now."""
    shared = [name for name in fingerprint if name.startswith(("what ", "the file "))]
    return bool(shared) and all(now.get(name) == fingerprint[name] for name in shared)


def trials(folder: Path) -> list[dict[str, Any]]:
    """Format 1's outcomes, each with its "params" as Optuna's own numbers."""
    needed = "number", "params", "outcome", "conditions"
    stored = (documents.read(path, *needed) for path in folder.glob("trial-*.json"))
    return [{**trial["outcome"], **trial} for trial in stored]


def replaying(params: Mapping[str, float]) -> Any:
    """An Optuna sampler that draws those."""
    import optuna

    class Replaying(optuna.samplers.RandomSampler):
        def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> Any:
            return distribution.to_external_repr(params[name])

    return Replaying()


def candidates(folder: Path) -> Iterator[tuple[dict[str, Any], Result | None]]:
    """Format 2's candidates of `solve`: what each is and, if it has trained, its result."""
    if not (path := folder / _CANDIDATES).exists():
        return
    try:
        for number, own in enumerate(documents.read(path, "candidates")["candidates"], 1):
            entry = {n: own[n] for n in ("label", "agent", "settings", "is_out")}
            result = {n: own[n] for n in ("score", "excess", "curve", "is_improving", "warnings")}
            result["trained_steps"] = own["steps"]
            saved = folder / f"candidate-{number}.agent"
            yield entry, {**result, "agent": saved.read_bytes()} if saved.exists() else None
    except (KeyError, TypeError) as error:
        raise documents.damaged(path, error) from error
