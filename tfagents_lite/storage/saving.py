"""What goes into a saved agent, and how it gets back into one."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import warnings
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers, seeding
from tfagents_lite._version import __version__
from tfagents_lite.errors import TrainingWarning
from tfagents_lite.networks import config
from tfagents_lite.parts.state import Kind, State
from tfagents_lite.reporting.history import TABLES, History, tables
from tfagents_lite.spaces.description import describe_codec
from tfagents_lite.storage import archive, setting_values

RUNNING = "running_episodes"
# A Keras optimizer's variables are its update count, its rate, and then its slots.
_OPTIMIZER_DETAIL = re.compile(r"(^|/)optimizer/[1-9]\d*$")
_rebuildable: weakref.WeakSet[Any] = weakref.WeakSet()


def describe_run(runtime: Any) -> dict[str, Any]:
    agent, settings = runtime.agent, dict(runtime.agent.settings)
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
        "agent": type(agent).__name__,
        "run_id": runtime.recorder.run_id,
        "env": {"id": runtime.maker.env_id, "name": runtime.maker.name},
        "budget": runtime.recorder.budget,
        "settings": {n: setting_values.to_json(v, agent.declared[n]) for n, v in settings.items()},
        "versions": versions,
    }


def is_built_in(agent_class: type) -> bool:
    return agent_class.__module__.startswith("tfagents_lite.")


def describe_optimizer(template: Any) -> dict[str, Any]:
    """An optimizer's class and options, which for a name such as "adam" are today's defaults."""
    optimizer = optimizers.create(template)
    options = {name: value for name, value in optimizer.get_config().items() if name != "name"}
    return {"class": type(optimizer).__name__, "options": options}


def save(runtime: Any, path: str | os.PathLike[str], replay: bool) -> None:
    template = runtime.agent.settings["optimizer"]
    header = {
        **describe_run(runtime),
        "built_in": is_built_in(type(runtime.agent)),
        "spaces": describe_codec(runtime.codec),
        "optimizer": (
            describe_optimizer(template)
            if isinstance(template, str)
            else {"class": type(template).__name__}
        ),
        "exploration": runtime.generator.bit_generator.state,
    }
    settings = header["settings"]
    if runtime.custom_network and not setting_values.why_not_stored(settings["network"]):
        try:
            _try_rebuilding(runtime.custom_network.model)
        except ValueError as error:
            settings["network"] = setting_values.not_stored(f"Keras cannot rebuild it ({error})")

    def arrays() -> Iterator[tuple[str, np.ndarray]]:
        for name, state in _by_name(runtime).items():
            if replay or state.kind is not Kind.REPLAY:
                yield f"state/{name}", state.variable.numpy()
        yield RUNNING, runtime.recorder.running
        for name, table in tables(runtime.recorder.history).items():
            yield from ((f"history/{name}/{key}", values) for key, values in table.rows().items())

    archive.write(path, header, arrays())
    # Afterwards, so that the file exists even where warnings are errors.
    for name, value in settings.items():
        if reason := setting_values.why_not_stored(value):
            warnings.warn(
                f"{path} holds all weights, but not the {name} setting, because {reason}. "
                f"Load it with tfl.load(path, {name}=...).",
                TrainingWarning,
                stacklevel=4,
            )


def restore(
    runtime: Any,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    changed: Collection[str],
) -> None:
    """Fill a new agent, whose `changed` settings are not the file's. Misfits raise ValueError."""
    stored, states = _under("state/", arrays), _by_name(runtime)
    same_count = arrays[RUNNING].shape == runtime.recorder.running.shape
    same_envs = same_count and header["env"]["name"] == runtime.maker.name

    def take(names: list[str]) -> tuple[dict[str, State], dict[str, np.ndarray]]:
        wanted = {name: states.pop(name) for name in names if name in states}
        return wanted, {name: stored.pop(name) for name in names if name in stored}

    def of_kind(kind: Kind, prefix: str) -> list[str]:
        held = [name for name in stored if name.startswith(prefix) and name not in states]
        return [name for name, state in states.items() if state.kind is kind] + held

    wanted, found = take(of_kind(Kind.REPLAY, "replay/"))
    if found and same_count and not _misfit(wanted, found):
        _assign(wanted, found)
    elif found:
        if not {"n_envs", "buffer_size", "prioritized"} & set(changed):
            raise ValueError(_misfit(wanted, found))
        warnings.warn(
            "The stored replay does not fit this n_envs, buffer_size or prioritized, so replay "
            "starts empty.",
            TrainingWarning,
            stacklevel=3,
        )
    wanted, found = take(of_kind(Kind.PER_ENV, "envs/"))
    if same_envs and not _misfit(wanted, found):
        _assign(wanted, found)
        runtime.recorder.running = arrays[RUNNING].astype(np.float64)
    if "optimizer" in changed:
        wanted, found = take(
            [name for name in {*states, *stored} if _OPTIMIZER_DETAIL.search(name)]
        )
        same_class = header["optimizer"]["class"] == type(runtime.agent.optimizer).__name__
        if same_class and not _misfit(wanted, found):
            _assign({n: s for n, s in wanted.items() if not _is_learning_rate(s)}, found)
    if misfit := _misfit(states, stored):
        raise ValueError(misfit)
    _assign(states, stored)
    if "seed" not in changed:
        runtime.generator.bit_generator.state = header["exploration"]
    runtime.recorder.steps = int(stored["steps"])
    runtime.recorder.history = History({n: _under(f"history/{n}/", arrays) for n in TABLES})
    runtime.recorder.run_id = str(header["run_id"])
    runtime.recorder.budget = None if header["budget"] is None else int(header["budget"])


def _by_name(runtime: Any) -> dict[str, State]:
    named: dict[str, State] = {}
    for state in runtime.state:
        name = state.name
        while name in named:  # an agent with both `total` and `_total`
            name += "_"
        named[name] = state
    return named


def _misfit(states: Mapping[str, State], arrays: Mapping[str, np.ndarray]) -> str | None:
    for name, state in states.items():
        needed = f"{state.variable.dtype.name} {tuple(state.variable.shape)}"
        found = f"{arrays[name].dtype} {arrays[name].shape}" if name in arrays else "nothing"
        if found != needed:
            return f"the agent's {name} is {needed}, but the file has {found}"
    extra = [name for name in arrays if name not in states]
    return f"the agent has no place for the stored {extra[0]}" if extra else None


def _assign(states: Mapping[str, State], arrays: Mapping[str, np.ndarray]) -> None:
    for name, state in states.items():
        state.variable.assign(arrays[name])


def _is_learning_rate(state: State) -> bool:
    return getattr(state.keras_variable, "name", None) == "learning_rate"


def _try_rebuilding(model: keras.Layer) -> None:
    """A faulty `get_config` should show when saving, while the model's source is at hand."""
    if model in _rebuildable:
        return
    with seeding.seeded_keras(0):
        twin = config.from_config(config.to_config(model))
    shapes, twin_shapes = ([tuple(w.shape) for w in layer.weights] for layer in (model, twin))
    if twin_shapes and twin_shapes != shapes:
        raise ValueError("its configuration gives other weights; check get_config")
    _rebuildable.add(model)


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
