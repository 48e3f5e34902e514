"""Putting a saved file's state into an agent."""

from __future__ import annotations

import contextlib
import posixpath
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.wrappers.utils import RunningMeanStd

from tfagents_lite import optimizers
from tfagents_lite.envs import steering
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import TrainingWarning, callers_level
from tfagents_lite.networks import layers
from tfagents_lite.parts.state import Kind, State, find_state
from tfagents_lite.parts.updater import Updater
from tfagents_lite.policies.baseline.guided import AnyPolicy
from tfagents_lite.policies.baseline.samples import RuleSample
from tfagents_lite.training.controllers.shipping import Shipping
from tfagents_lite.training.reporting.history import TABLES, History
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.storage import archive
from tfagents_lite.training.storage.migrations import is_newer, migrate, part_weights
from tfagents_lite.training.storage.saving import LEARNT_FROM, RUNNING, SHIPPED, piece_rows

Stored = dict[str, Any]  # arrays, and for those in pieces their descriptions


def restore(
    runtime: Runtime,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    readers: Mapping[str, Callable[[], np.ndarray]],
    changed: Collection[str],
) -> None:
    """Fill a new agent, whose `changed` settings are not the file's. Misfits raise ValueError."""
    context, stored = runtime.context, {**_under("state/", arrays), **header["pieces"]}
    if runtime.rule:
        runtime.rule_sample = RuleSample.from_json(header["baseline"], runtime.rule)
    _restore_flags(runtime, header, stored, "optimizer" not in changed)
    states = {state.name: state for state in runtime.state}
    for name in {*header["optional"]} - states.keys():
        del stored[name]
    states = {name: x for name, x in states.items() if not is_newer(header, name)}

    def take(names: Collection[str]) -> tuple[dict[str, State], Stored]:
        wanted = {name: states.pop(name) for name in names if name in states}
        return wanted, {name: stored.pop(name) for name in names if name in stored}

    def of_kind(kind: Kind) -> list[str]:
        held = [n for n, k in header["kinds"].items() if k == kind.value and n not in states]
        return [name for name, state in states.items() if state.kind is kind] + held

    past = take([name for name in {*states, *stored} if name.startswith("envs/past/")])
    replay, per_env = take(of_kind(Kind.REPLAY)), take(of_kind(Kind.PER_ENV))
    updaters = [(u, *take(_names_of(u, states, stored))) for u in context.updaters]
    if misfit := _misfit(states, stored):
        raise ValueError(misfit)
    _assign(states, stored, readers)
    layers.finalize(runtime.layers)
    for updater, wanted, found in updaters:
        _restore_optimizer(updater, wanted, found, header if "optimizer" in changed else None)

    same_count = arrays[RUNNING].shape == runtime.recorder.running.shape
    if replay[1] and same_count and not _misfit(*replay):
        _assign(*replay, readers)
    elif replay[1] and not changed:
        raise ValueError(_misfit(*replay))
    elif replay[1]:
        _warn(f"The stored replay does not fit this {', '.join(changed)}, so replay starts empty.")
    if same_count and header["env"]["name"] == runtime.maker.name and not _misfit(*per_env):
        _assign(*per_env, readers)
        runtime.recorder.running = arrays[RUNNING].astype(np.float64)
        runtime.recorder.unfinished = _under("unfinished/", arrays)
    if not _misfit(*past):  # self-play's opponents, who suit any n_envs
        _assign(*past, readers)
    _restore_wrappers(runtime.maker, runtime.training.wrappers)
    if "seed" not in changed:
        runtime.generator.bit_generator.state = header["exploration"]
    runtime.recorder.steps = int(context.steps.numpy())
    is_new_task = header["env"]["name"] != runtime.maker.name or {"env_kwargs", "wrappers"} & {
        *changed
    }
    _restore_shipping(runtime, header, arrays, changed, bool(is_new_task))
    runtime.recorder.learnt_from = np.array(arrays.get(LEARNT_FROM, ()), np.uint64)
    runtime.recorder.history = History({n: _under(f"history/{n}/", arrays) for n in TABLES})
    runtime.recorder.run_id = str(header["run_id"])
    runtime.recorder.lineage = {str(leg): int(n) for leg, n in header["lineage"].items()}
    runtime.recorder.budget = None if header["budget"] is None else int(header["budget"])
    # A schedule's value is kept as XLA computed it, which may differ from ours in the last bit.
    is_current = not (header["stale_rate"] or {"learning_rate", "optimizer"} & set(changed))
    runtime.write_settings(keep_rate=is_current)
    runtime.apply_controllers()
    runtime.refresh()


def is_own_past(runtime: Runtime, path: Any) -> bool:
    """Whether the file holds this agent as it is, or as it was at some time."""
    header, _ = _read_same_run(runtime, path)
    own = runtime.recorder.lineage
    return bool(header) and all(own.get(leg, 0) >= n for leg, n in header["lineage"].items())


def saved_policy(runtime: Runtime, path: Any) -> AnyPolicy | None:
    """The greedy policy that users get from the file, if it is of the agent's run."""
    header, arrays = _read_same_run(runtime, path)
    if not header:
        return None
    values = [
        (state.keras_variable, stored)
        for state in runtime.state
        if (stored := arrays.get(f"state/{state.name}")) is not None
        and state.keras_variable is not None
        and stored.shape == state.variable.shape
    ]
    emitter, trust_region = runtime.emitter, 0.0
    # Before version 4, those held it.
    if SHIPPED in arrays and arrays[SHIPPED].size == emitter.layout.size:
        values += emitter.layout.values(arrays[SHIPPED])
        trust_region = emitter.trust_region(arrays[SHIPPED])
    return emitter.on_rule(runtime.acting.policy(values), trust_region)


def _restore_shipping(
    runtime: Runtime,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    changed: Collection[str],
    is_new_task: bool,
) -> None:
    """Once the variables hold the file's."""
    layout, training = runtime.emitter.layout, runtime.training
    if SHIPPED in arrays:
        shipped = arrays[SHIPPED]
    else:
        shipped, live = part_weights(header, arrays, layout.read)
        layout.assign(live)
        if "kept/live" in arrays and live is not arrays["kept/live"]:
            training.shipping = Shipping(runtime.steps, runtime.steps)
    shipping = training.shipping
    for weights in (shipped, shipping.average, shipping.best, shipping.dipped, shipping.settled):
        if weights is not None and (weights.shape, weights.dtype) != ((layout.size,), layout.dtype):
            raise ValueError("its averaged weights do not match its networks")
    if is_new_task and runtime.agent.shipped == "best":
        runtime.start_from(shipped)
    else:
        runtime.emitter.ship(shipped)
    if "limits" in changed:
        keys = runtime.context.cost_keys
        training.multipliers = {key: x for key, x in training.multipliers.items() if key in keys}
        training.shipping = training.shipping.for_changed_task(training.shipping.since)


def _read_same_run(runtime: Runtime, path: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Nothing for a file that is missing, unreadable or another run's."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        header, arrays = archive.read(path, pieces=False)
        if header["run_id"] == runtime.recorder.run_id:
            migrate(type(runtime.agent), header, arrays)
            return header, arrays
    return {}, {}


def _restore_wrappers(maker: EnvMaker, statistics: Mapping[str, Any]) -> None:
    """Those of NormalizeObservation and NormalizeReward, without which the weights mean nothing."""
    for name in statistics.keys() & maker.statistics_names:
        held = RunningMeanStd()
        held.mean, held.var, held.count = (np.array(x, float) for x in statistics[name])
        maker.changes.append(steering.Request(name, values=[held]))
        steering.send_to_all(maker.live, maker.changes[-1])


def _restore_flags(
    runtime: Runtime, header: Mapping[str, Any], stored: Stored, decay: bool
) -> None:
    """What is frozen decides the shape of the optimizers' state."""
    context = runtime.context
    for name, model in runtime.models.items():
        if name in header["trainable"]:
            layers.set_trainable_flags(model, header["trainable"][name])
    if header["frozen"] and any(_is_misfit(u, runtime, stored) for u in context.updaters):
        for layer in runtime.layers:
            if layer.name in header["frozen"]:
                layer.trainable = True  # Keras passes on only a change to the layers within
                layer.trainable = False
    for index, updater in enumerate(context.updaters):
        updater.retarget()
        if decay and index < len(header["undecayed"]):
            updater.exclude_from_decay(header["undecayed"][index])
    runtime.refresh()


def _is_misfit(updater: Updater, runtime: Runtime, stored: Stored) -> bool:
    states = {state.name: state for state in runtime.state}
    names = _names_of(updater, states, stored)
    return bool(_misfit(*({n: held[n] for n in names if n in held} for held in (states, stored))))


def _names_of(updater: Updater, states: Mapping[str, State], stored: Stored) -> list[str]:
    """Of an updater's numbered variables: the agent's in order, then any more that the file has."""
    own = {id(state.variable) for state in find_state({"updater": updater})}
    names = [n for n, s in states.items() if id(s.variable) in own and n[-1].isdigit()]
    folders = {*map(posixpath.dirname, names)}
    return names + [n for n in stored if posixpath.dirname(n) in folders and n not in states]


def _restore_optimizer(
    updater: Updater, wanted: dict[str, State], found: Stored, replaced: Mapping[str, Any] | None
) -> None:
    """`replaced` is the file's header if the user gave another optimizer, which keeps its rate."""
    optimizer, misfit = updater.optimizer, _misfit(wanted, found)
    rate = optimizers.rate_variable(optimizer)
    kinds = {type(optimizer).__name__, type(optimizers.inner(optimizer)).__name__}
    is_other = replaced and updater.shares_rate and replaced["optimizer"]["class"] not in kinds
    if misfit or is_other:
        updater.start_averages()
        kept = [name for name in list(wanted)[: 1 + (rate is not None)] if name in found]
        wanted = {n: wanted[n] for n in kept if not _misfit({n: wanted[n]}, {n: found[n]})}
        if not replaced:
            _warn(f"The optimizer starts afresh, because {misfit}. All weights were loaded.")
    if replaced and updater.shares_rate:
        wanted = {name: state for name, state in wanted.items() if state.keras_variable is not rate}
    for name, state in wanted.items():
        state.variable.assign(found[name])


def _misfit(states: Mapping[str, Any], arrays: Stored) -> str | None:
    for name, state in states.items():
        needed, found = f"{state.variable.dtype.name} {tuple(state.variable.shape)}", "nothing"
        if isinstance(array := arrays.get(name), dict):
            found = f"{array['dtype']} {tuple(array['shape'])}"
        elif array is not None:
            found = f"{array.dtype} {array.shape}"
        if found != needed:
            return f"the agent's {name} is {needed}, but the file has {found}"
    extra = [name for name in arrays if name not in states]
    return f"the agent has no place for the stored {extra[0]}" if extra else None


def _assign(states: Mapping[str, State], arrays: Stored, readers: Any = None) -> None:
    for name, (_, _, variable, _) in states.items():
        if not isinstance(arrays[name], dict):
            variable.assign(arrays[name])
            continue
        for rows in piece_rows(arrays[name]):
            read = readers.get(f"pieces/{name}/{rows[0]}")
            piece = read() if read else tf.zeros([len(rows), *variable.shape[1:]], variable.dtype)
            variable.scatter_update(tf.IndexedSlices(tf.constant(piece), tf.constant(rows)))


def _warn(message: str) -> None:
    warnings.warn(message, TrainingWarning, stacklevel=callers_level())


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}
