"""What goes into a saved agent."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import os
import platform
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite._version import __version__
from tfagents_lite.envs.steering import Request
from tfagents_lite.errors import TrainingWarning, callers_level
from tfagents_lite.networks import config
from tfagents_lite.networks.layers import trainable_flags
from tfagents_lite.parts.state import Kind, State
from tfagents_lite.programs.internals import seeded_keras
from tfagents_lite.spaces.description import describe_codec
from tfagents_lite.training.controllers.shipping import Shipping
from tfagents_lite.training.controllers.state import TrainingState
from tfagents_lite.training.learner.compilers import is_built_in
from tfagents_lite.training.reporting.history import tables
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.storage import archive, setting_values

RUNNING, LEARNT_FROM, SHIPPED = "running_episodes", "learnt_from", "shipped"
PIECE_BYTES = 2**20
_rebuildable: weakref.WeakSet[Any] = weakref.WeakSet()


def describe_run(runtime: Runtime) -> dict[str, Any]:
    agent, context = runtime.agent, runtime.context
    settings = {
        n: context.settings.meanings.get(n) if v is None else v for n, v in agent.settings.items()
    }
    if context.blueprint.custom and context.blueprint.custom.model is not None:
        settings["network"] = context.blueprint.custom.model
    if runtime.maker.kwargs:  # those of `atari(...)` too
        settings["env_kwargs"] = runtime.maker.kwargs
    stored = {n: setting_values.to_json(v, agent.declared[n]) for n, v in settings.items()}
    if runtime.rule:  # not even a path, which could name a program
        stored["baseline"] = setting_values.not_stored("a file holds no rule")
    versions = {
        "tfagents_lite": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "gymnasium": gymnasium.__version__,
        "numpy": np.__version__,
    }
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions["ai_edge_litert"] = importlib.metadata.version("ai_edge_litert")
    return {
        "agent": type(agent).__name__,
        "run_id": runtime.recorder.run_id,
        "env": {"id": runtime.maker.env_id, "name": runtime.maker.name},
        "budget": runtime.recorder.budget,
        "settings": stored,
        "versions": versions,
    }


def describe_optimizer(template: Any) -> dict[str, Any]:
    """An optimizer's class and options, which for a name such as "adam" are today's defaults."""
    optimizer = optimizers.create(template)
    options = {name: value for name, value in optimizer.get_config().items() if name != "name"}
    return {"class": type(optimizer).__name__, "options": options}


def save(runtime: Runtime, path: str | os.PathLike[str], replay: bool) -> None:
    # The warnings come afterwards, so that the file exists even where they are errors.
    for name, value in write(runtime, path, replay).items():
        if (reason := setting_values.why_not_stored(value)) and name != "baseline":
            warnings.warn(
                f"{path} holds all weights, but not the {name} setting, because {reason}. "
                f"Load it with tfl.load(path, {name}=...).",
                TrainingWarning,
                stacklevel=callers_level(),
            )


def write(runtime: Runtime, path: str | os.PathLike[str], replay: bool) -> dict[str, Any]:
    """Returns the settings as they were stored."""
    runtime.refresh()
    if runtime.catch_up:
        runtime.catch_up()
    context, template = runtime.context, runtime.agent.settings["optimizer"]
    training, held_arrays = _training_state(runtime).to_file()
    held_arrays[SHIPPED] = runtime.emitter.weights()
    states = [state for state in runtime.state if replay or state.kind is not Kind.REPLAY]
    pieces = {state.name: shape for state in states if (shape := _piece_shape(state))}
    header = {
        **describe_run(runtime),
        "built_in": is_built_in(type(runtime.agent)),
        "lineage": runtime.recorder.lineage,
        "spaces": describe_codec(runtime.codec),
        "optimizer": (
            describe_optimizer(template)
            if isinstance(template, str)
            else {"class": type(template).__name__}
        ),
        "exploration": runtime.generator.bit_generator.state,
        "derived": [n for n in context.settings.meanings if context.settings.get(n, 0) is None],
        "meanings": {
            n: v for n, v in context.settings.meanings.items() if n not in context.settings
        },
        "facts": context.blueprint.facts,
        "training": training,
        "trainable": {name: trainable_flags(model) for name, model in runtime.models.items()},
        "undecayed": [updater.undecayed() for updater in context.updaters],
        "kinds": {
            state.name: state.kind.value for state in states if state.kind is not Kind.LEARNT
        },
        "pieces": pieces,
        "baseline": runtime.describe_rule(),
    }
    settings = header["settings"]
    if isinstance(settings["network"], dict) and not setting_values.why_not_stored(
        settings["network"]
    ):
        assert context.blueprint.custom
        try:
            _try_rebuilding(context.blueprint.custom.model)
        except ValueError as error:
            settings["network"] = setting_values.not_stored(f"Keras cannot rebuild it ({error})")

    def arrays() -> Iterator[tuple[str, np.ndarray]]:
        for name, _, variable, _ in states:
            if name not in pieces:
                yield f"state/{name}", variable.numpy()
                continue
            for rows in piece_rows(pieces[name]):
                if (piece := variable.sparse_read(rows).numpy()).any():
                    yield f"pieces/{name}/{rows[0]}", piece
        yield from held_arrays.items()
        yield RUNNING, runtime.recorder.running
        yield LEARNT_FROM, runtime.recorder.learnt_from
        if replay:
            yield from ((f"unfinished/{n}", a) for n, a in runtime.recorder.unfinished.items())
        for name, table in tables(runtime.recorder.history).items():
            yield from ((f"history/{name}/{key}", values) for key, values in table.rows().items())

    archive.write(path, header, arrays())
    return settings


def _training_state(runtime: Runtime) -> TrainingState:
    """With what is brought up to date only for a file."""
    training, rehearsal = runtime.training, runtime.context.rehearsal
    for name in runtime.maker.statistics_names:
        with contextlib.suppress(Exception):  # a broken environment must not cost the weights
            held = runtime.source.send(Request(name))[0]
            numbers = (held.mean, held.var, held.count)
            training.wrappers[name] = [np.asarray(number).tolist() for number in numbers]
    is_by_hand = runtime.emitter.was_set_by_hand()
    shipping = Shipping(runtime.steps, runtime.steps) if is_by_hand else training.shipping
    return dataclasses.replace(
        training, shipping=shipping, rehearsal=rehearsal.sizes if rehearsal else None
    )


def piece_rows(description: dict[str, Any]) -> Iterator[np.ndarray]:
    total, step = description["shape"][0], description["rows"]
    return (np.arange(start, min(start + step, total)) for start in range(0, total, step))


def _piece_shape(state: State) -> dict[str, Any] | None:
    """Replay goes in pieces, so that it is never copied whole and its empty rows take no room."""
    shape, dtype = state.variable.shape, state.variable.dtype
    size = shape.num_elements() * dtype.size
    if state.kind is not Kind.REPLAY or size <= PIECE_BYTES:
        return None
    return {"shape": [*shape], "dtype": dtype.name, "rows": max(shape[0] * PIECE_BYTES // size, 1)}


def _try_rebuilding(model: keras.Layer) -> None:
    """A faulty `get_config` should show when saving, while the model's source is at hand."""
    if model in _rebuildable:
        return
    with seeded_keras(0):
        twin = config.from_config(config.to_config(model))
    shapes, twin_shapes = ([tuple(w.shape) for w in layer.weights] for layer in (model, twin))
    if twin_shapes and twin_shapes != shapes:
        raise ValueError("its configuration gives other weights; check get_config")
    _rebuildable.add(model)
