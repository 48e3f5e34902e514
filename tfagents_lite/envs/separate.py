"""Environments to evaluate and film on: the training task, without training's own episodes."""

from __future__ import annotations

import contextlib
import copy
import pickle
import types
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfagents_lite.envs import native, steering
from tfagents_lite.envs.batches import Batch, as_batch
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.steering import Request, layers, send
from tfagents_lite.errors import EnvError, first_line

_REMEDY = "Pass another one as env=. Or pass this one, which then ends training's current episodes."


class Run(Protocol):
    maker: EnvMaker

    @property
    def steps(self) -> int: ...

    def close(self) -> None: ...

    def warn(self, symptom: str, advice: str) -> None: ...


@contextlib.contextmanager
def open_separate(run: Run, source: EnvMaker, render: bool = False) -> Iterator[Batch]:
    """`source`'s environment, with training's running statistics, frozen."""
    with contextlib.ExitStack() as stack:
        env, owned = _choose(run, source, render)
        if owned and hasattr(env, "close"):
            stack.callback(env.close)
        if source is run.maker and source.factory:
            source.watch.look()
            source.acquired.give(env)
        _freeze_statistics(run, env, stack)
        if render and native.is_native(env):
            env = native.FirstCopy(env)
        yield as_batch(env, owned=False)


def _choose(run: Run, source: EnvMaker, render: bool) -> tuple[Any, bool]:
    """An environment, and whether it is ours to close."""
    source.require()
    is_own = source is run.maker
    if single := native.one_like(source.instance):
        if not is_own and source.factory:
            source.only_batch().close()
        return single, True
    if render and source.factory and source.instance is None:
        # A factory that takes no render_mode may still set it itself.
        with contextlib.suppress(TypeError, EnvError):
            drawing = source.factory(render_mode="rgb_array")
            if not is_own:
                source.only_batch().close()
            return drawing, True
    if is_own and source.factory:
        return source.factory(), True
    if is_own:
        return _twin(run, source.instance)
    if source.shares_instance(run.maker):
        with contextlib.suppress(Exception):
            twin, lost = _deep_copy(source.instance)
            if not lost:
                return twin, False
        run.close()  # so that training starts new episodes
    return source.first_product(), source.factory is not None


def _twin(run: Run, env: Any) -> tuple[Any, bool]:
    try:
        twin, lost = _deep_copy(env)
    except Exception as error:
        if type(env) in (SyncVectorEnv, AsyncVectorEnv) and (member := _rebuilt_member(env)):
            return member, True
        if native.is_native(env):
            run.warn(
                f"{run.maker.name} cannot be copied, so this plays training's own environments, "
                "which then start new episodes.",
                "To keep them apart, train from a function that makes the vector environment.",
            )
            run.close()
            return env, False
        raise EnvError(
            f"{run.maker.name} cannot be copied ({first_line(error)}), and using it here would "
            f"disturb training. {_REMEDY}"
        ) from error
    if lost:
        run.warn(
            f"This plays a copy of {run.maker.name} that has your changes to its attributes, but "
            f"none made inside {', '.join(lost)}, which cannot be copied.",
            f"If there are any, train from a function that makes them. {_REMEDY}",
        )
    return twin, False  # never closed: a copy may share a window or a simulator with the original


def _deep_copy(env: Any) -> tuple[Any, list[str]]:
    """The copy, and the attributes in it that were built anew instead."""
    core = layers(env)[-1]
    for part in [core, *(core.envs if isinstance(core, SyncVectorEnv) else ())]:
        # A copied pipe keeps its descriptor, and closes it under the original once it is collected.
        for value in getattr(layers(part)[-1], "__dict__", {}).values():
            items = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(item, Connection) for item in items):
                raise TypeError("it talks to another process")
    memo: dict[int, Any] = {}
    twin, anew = copy.deepcopy(env, memo), {}
    originals = memo.get(id(memo), [])  # all that deepcopy has met; the loop adds to it
    for original in originals:
        if isinstance(original, EzPickle) and id(original) in memo:
            # Its copy was built from the constructor's arguments alone.
            for name, value in vars(original).items():
                known = len(memo)
                try:
                    vars(memo[id(original)])[name] = copy.deepcopy(value, memo)
                except Exception:
                    anew[id(original), name] = vars(memo[id(original)]).get(name)
                    while len(memo) > known:
                        memo.popitem()
    kinds = gymnasium.Env, gymnasium.vector.VectorEnv
    twins = {id(o): memo[id(o)] for o in originals if isinstance(o, kinds) and id(o) in memo}
    for layer in twins.values():
        for name, value in vars(layer).items():
            if isinstance(value, types.FunctionType):
                vars(layer)[name] = _redirected(value, twins)
    for key in {key for key, _ in anew} & twins.keys():
        twins[key].reset()  # what this replaces, such as a Box2D world, holds no lasting change
    return twin, sorted({n for (key, n), value in anew.items() if vars(memo[key]).get(n) is value})


def _redirected(function: Any, twins: dict[int, Any]) -> Any:
    """deepcopy leaves `lambda reward: reward - env.cost` looking at the original `env`."""

    def moved(value: Any) -> Any:
        if isinstance(value, types.MethodType) and id(value.__self__) in twins:
            return types.MethodType(value.__func__, twins[id(value.__self__)])
        return twins.get(id(value), value)

    cells, scope = list(function.__closure__ or ()), function.__globals__
    for index, cell in enumerate(cells):
        with contextlib.suppress(ValueError):  # an empty cell
            if moved(cell.cell_contents) is not cell.cell_contents:
                cells[index] = types.CellType(moved(cell.cell_contents))
    if names := [n for n in function.__code__.co_names if moved(v := scope.get(n)) is not v]:
        scope = {**scope, **{name: moved(scope[name]) for name in names}}
    defaults = tuple(map(moved, function.__defaults__ or ()))
    twin = types.FunctionType(function.__code__, scope, None, defaults, tuple(cells))
    twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
    return twin


def _rebuilt_member(vector: Any) -> Any:
    """A new first member with the attributes of the one in use; None if there are no new ones."""
    used = [layers(member)[-1] for member in getattr(vector, "envs", ())]
    if any(layers(trial := vector.env_fns[0]())[-1] is core for core in used[:1] or [None]):
        return None
    before = _plain_attributes(trial)
    trial.close()
    member = vector.env_fns[0]()
    # What differs between two new ones, such as a port or a folder, belongs to each alone.
    for name, _ in _plain_attributes(member).items() & before.items():
        send(member, Request(name, values=copy.deepcopy(send(vector, Request(name))[:1])))
    return member


def _plain_attributes(env: Any) -> dict[str, bytes]:
    """Pickled. None or an empty list may since have become something that no pipe can carry."""
    found = {}
    for layer in layers(env):
        for name, value in vars(layer).items():
            is_vacant = value is None or (isinstance(value, list | dict | tuple) and not value)
            is_part = callable(value) or hasattr(value, "step")
            if not is_vacant and not is_part and steering.owner(env, name) is layer:
                with contextlib.suppress(Exception):
                    found[name] = pickle.dumps(value)
    return found


def _freeze_statistics(run: Run, env: Any, undo: contextlib.ExitStack) -> None:
    trained, names = run.maker.acquired.statistics, steering.statistics_names(env)
    if steering.OBSERVATION_STATISTICS in {*trained} - {*names}:
        run.warn(
            "Training's observations pass through NormalizeObservation, and this environment's "
            "do not.",
            "Wrap it likewise, and it gets training's statistics.",
        )
    for name in names:
        own = send(env, Request(name))
        frozen = copy.copy(trained.get(name, own[0]))
        if np.shape(frozen.mean) != np.shape(own[0].mean):
            continue  # the spaces differ, which has a better message
        if frozen.count > 2 * len(own):  # more than the resets of construction
            frozen.update = _ignore
            send(env, Request(name, values=[frozen]))
            undo.callback(send, env, Request(name, values=own))
        elif run.steps:
            run.warn(
                f"A wrapper's {name} starts from nothing here, as a saved agent does not hold it.",
                "Restore it in the factory, or train with normalize_observations and "
                "normalize_rewards in place of the wrappers.",
            )


def _ignore(values: Any) -> None:
    pass
