"""What goes into a saved agent, and how it gets back into one."""

from __future__ import annotations

import importlib.metadata
import json
import os
import platform
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import schedules
from tfagents_lite._version import __version__
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.networks import config
from tfagents_lite.parts.state import Kind
from tfagents_lite.runtime import archive
from tfagents_lite.runtime.history import TABLES, History, tables
from tfagents_lite.spaces.description import describe_codec

if TYPE_CHECKING:
    from tfagents_lite.runtime.core import Runtime

# A setting that JSON cannot hold becomes a dict with one of these keys.
KERAS, NOT_STORED = "$keras", "$not_stored"
RUNNING = "running_episodes"


def describe_run(runtime: Runtime) -> dict[str, Any]:
    settings = dict(runtime.agent.settings)
    if runtime.custom_network:
        settings["network"] = runtime.custom_network.model
    versions = {
        "tfagents_lite": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "gymnasium": gymnasium.__version__,
        "numpy": np.__version__,
        "ai_edge_litert": importlib.metadata.version("ai_edge_litert"),
    }
    return {
        "agent": type(runtime.agent).__name__,
        "run_id": runtime.run_id,
        "env": {"id": runtime.source.env_id, "name": runtime.source.name},
        "budget": runtime.budget,
        "settings": {name: _to_json(value) for name, value in settings.items()},
        "versions": versions,
    }


def save(runtime: Runtime, path: str | os.PathLike[str], replay: bool) -> None:
    header = {**describe_run(runtime), "spaces": describe_codec(runtime.codec)}
    for name, value in header["settings"].items():
        if isinstance(value, dict) and NOT_STORED in value:
            warnings.warn(
                f"{path} will hold all weights, but not the {name} setting, because "
                f"{value[NOT_STORED]}. Load it with tfl.load(path, {name}=...).",
                TrainingWarning,
                stacklevel=3,
            )

    def arrays() -> Iterator[tuple[str, np.ndarray]]:
        for state in runtime.state:
            if replay or state.kind is not Kind.REPLAY:
                yield f"state/{state.name}", state.variable.numpy()
        yield RUNNING, runtime.recorder.running
        for name, table in tables(runtime.recorder.history).items():
            yield from ((f"history/{name}/{key}", values) for key, values in table.rows().items())

    archive.write(path, header, arrays())


def restore(runtime: Runtime, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Fill a newly built agent. Raises ValueError if the arrays do not fit it."""
    stored = _under("state/", arrays)
    groups = {kind: [s for s in runtime.state if s.kind is kind] for kind in Kind}
    known = {state.name for state in runtime.state}
    if extra := [name for name in stored if name not in known and not name.startswith("envs/")]:
        raise ValueError(f"the agent has no place for the stored {extra[0]}")
    if not any(state.name in stored for state in groups[Kind.REPLAY]):
        groups[Kind.REPLAY] = []

    def fits(state: Any) -> bool:
        array, variable = stored.get(state.name), state.variable
        return array is not None and (array.shape, array.dtype) == (
            variable.shape,
            variable.dtype.name,
        )

    same_envs = arrays[RUNNING].shape == runtime.recorder.running.shape
    if groups[Kind.REPLAY] and not same_envs:
        raise ValueError("the stored replay was filled by another number of environments")
    for state in groups[Kind.LEARNT] + groups[Kind.REPLAY]:
        if not fits(state):
            found = stored[state.name].shape if state.name in stored else "nothing"
            raise ValueError(
                f"{state.name} needs shape {state.variable.shape}, the file has {found}"
            )
        state.variable.assign(stored[state.name])
    if same_envs and all(map(fits, groups[Kind.PER_ENV])):
        for state in groups[Kind.PER_ENV]:
            state.variable.assign(stored[state.name])
        runtime.recorder.running = arrays[RUNNING].astype(np.float64)
    runtime.recorder.steps = int(stored["steps"])
    runtime.recorder.history = History({n: _under(f"history/{n}/", arrays) for n in TABLES})
    runtime.run_id, runtime.budget = str(header["run_id"]), header["budget"]


def from_json(name: str, value: Any, max_values: int) -> Any:
    """The inverse of `_to_json`. Schedules stay as text, which their checks read."""
    if not isinstance(value, dict) or not value.keys() & {KERAS, NOT_STORED}:
        return value
    try:
        if NOT_STORED in value:
            raise ValueError(value[NOT_STORED])
        return config.from_config(value[KERAS], max_values)
    except (ValueError, TypeError) as error:
        raise SettingError(
            f"its {name} cannot be rebuilt, because {error}. Pass {name}=."
        ) from error


def _to_json(value: Any) -> Any:
    if isinstance(value, schedules.Schedule):
        return schedules.spell(value)
    try:
        if isinstance(value, keras.Layer | keras.optimizers.Optimizer):
            return {KERAS: config.to_config(value)}
        return json.loads(json.dumps(value))
    except (ValueError, TypeError) as error:
        return {NOT_STORED: str(error)}


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
