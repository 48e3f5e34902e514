"""Whatever the user passed as `env`, as something that batches can be made from."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfagents_lite.envs.batches import Batch, EnvList, as_batch, require_distinct
from tfagents_lite.envs.built_in import BUILT_IN, make_built_in
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import EnvError, SettingError, first_line
from tfagents_lite.settings.checks import Wanted
from tfagents_lite.spaces.observations import MASK_KEY, Codec, holds_mask


class NotCopyable(EnvError):
    """An instance of which evaluation can get no copy."""


@dataclasses.dataclass
class Absent:
    """Stands in for the environment of a loaded agent that has none."""

    codec: Codec
    name: str
    env_id: str | None
    problem: str = ""


class EnvMaker:
    """An id, a factory or class, an instance, a `VectorEnv` or a `TensorFlowEnv`."""

    def __init__(
        self, env: Any, kwargs: Mapping[str, Any] | None = None, wrappers: Sequence[Any] = ()
    ) -> None:
        self.env_id: str | None = None
        self.factory: Callable[..., Any] | None = None
        self.instance: Any = None
        self._spare: Any = None
        if isinstance(env, Absent):
            self.name, self.env_id, self._problem = env.name, env.env_id, env.problem
            return
        if isinstance(env, str):
            self.env_id, self.factory = _factory_of_id(env, kwargs or {})
        elif isinstance(env, type) or (callable(env) and not hasattr(env, "step")):
            self.factory = functools.partial(env, **(kwargs or {}))
        elif not hasattr(env, "step"):
            raise SettingError(
                "env must be a Gymnasium id, a function or class that makes an environment, an "
                f"environment, a VectorEnv or a TensorFlowEnv; got {env!r:.80}."
            )
        elif kwargs:
            raise SettingError("env_kwargs needs an id or a factory; this environment is built.")
        if wrappers:
            if not self.factory:
                raise SettingError("wrappers needs an id or a factory; this environment is built.")
            self.factory = functools.partial(_wrapped, self.factory, wrappers)
        # A factory's first product shows what kind of thing it makes.
        first = _first_product(self.factory) if self.factory else env
        if not hasattr(first, "step"):
            raise EnvError(f"The factory must return an environment, but returned {first!r:.80}.")
        if self.factory and not isinstance(first, TensorFlowEnv):
            self._spare = first
        if not self.factory or isinstance(first, VectorEnv | TensorFlowEnv):
            self.instance = first
        self._makes_new = isinstance(env, str | type)
        spec = getattr(first, "spec", None)
        self.name = self.env_id or (spec.id if spec else type(_core(first)).__name__)

    @property
    def tensor_env(self) -> TensorFlowEnv | None:
        return self.instance if isinstance(self.instance, TensorFlowEnv) else None

    @property
    def fixed_size(self) -> int | None:
        """The number of environments, where the user's object decides it."""
        if self.instance is None or self.tensor_env:
            return None
        return self.instance.num_envs if isinstance(self.instance, VectorEnv) else 1

    def require(self) -> None:
        if self.factory is None and self.instance is None:
            raise EnvError(
                f"This agent was loaded without its environment ({self.name}). "
                f"Load it with tfl.load(path, env=...). {self._problem}".strip()
            )

    def batch(self, size: int) -> Batch:
        """The environments to train on."""
        self.require()
        if self.factory is None:
            return as_batch(self.instance, owned=False)
        is_vector = self.instance is not None
        size = 1 if is_vector else size
        envs = [] if self._spare is None else [self._spare]
        self._spare = None
        # A second call shows a factory that hands out one object, before evaluation meets it.
        envs += [self.factory() for _ in range(max(size, 2 - self._makes_new) - len(envs))]
        require_distinct(envs)
        for surplus in envs[size:]:
            as_batch(surplus, owned=True).close()
        return as_batch(envs[0], owned=True) if is_vector else EnvList(envs[:size], owned=True)

    def shares_instance(self, other: EnvMaker) -> bool:
        """Whether both are the same built environment, under whatever wrappers."""
        built = [source.instance for source in (self, other) if source.instance is not None]
        return len(built) == 2 and _core(built[0]) is _core(built[1])

    def only_batch(self) -> Batch:
        """The one environment of a source that is not trained on."""
        env = self.instance if self._spare is None else self._spare
        return as_batch(env, owned=self.factory is not None)

    def separate_batch(self) -> Batch:
        """Environments that training does not use."""
        self.require()
        env = self.instance
        if self.factory:
            return as_batch(self.factory(), owned=True)
        if type(env) in (SyncVectorEnv, AsyncVectorEnv):
            made = env.env_fns[0]()
            if all(_core(made) is not _core(used) for used in getattr(env, "envs", ())):
                return as_batch(made, owned=True)
        try:
            copied = _deep_copy(env)
        except Exception as error:
            raise NotCopyable(
                f"{self.name} cannot be copied ({first_line(error)}), and using it here would "
                "disturb training. Pass another one as env=. Or pass this one to evaluate, which "
                "then ends training's current episodes."
            ) from error
        # Not closed afterwards: a copy may share a window or a simulator with the original.
        return as_batch(copied, owned=False)


def discover_codec(batch: Batch, seed: int) -> Codec:
    """The encoding for a batch. It takes one reset to see whether `info` holds masks."""
    space = batch.observation_space
    # Refuse unusable spaces before any of the environment's code runs.
    can_mask = Codec(space, batch.action_space, None).actions.mask_sizes
    _, _, info = next(batch.reset([seed] * batch.size))
    source = None
    if holds_mask(space) and can_mask:
        source = "observation"
    elif MASK_KEY in info:
        source = "method" if batch.has_mask_method else "info"
    return Codec(space, batch.action_space, source)


def check_wrappers(value: Any) -> tuple[Any, ...]:
    """The check of the `wrappers` setting."""
    listed = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(map(callable, listed)):
        raise Wanted("a list of wrapper classes, or of functions from environment to environment")
    return listed


def _wrapped(factory: Callable[..., Any], wrappers: Sequence[Any], **kwargs: Any) -> Any:
    return functools.reduce(lambda env, wrap: wrap(env), wrappers, factory(**kwargs))


def _first_product(factory: Callable[..., Any]) -> Any:
    try:
        return factory()
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # from inside the user's code, and not from the call's arguments
        raise EnvError(f"Cannot make the environment: {error}. Check env_kwargs.") from error


def _core(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _deep_copy(env: Any) -> Any:
    # A copied pipe keeps its descriptor, and closes it under the original once it is collected.
    for value in getattr(_core(env), "__dict__", {}).values():
        parts = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(part, Connection) for part in parts):
            raise TypeError("it talks to another process")
    return copy.deepcopy(env)


def _factory_of_id(text: str, kwargs: Mapping[str, Any]) -> tuple[str, Callable[..., Any]]:
    module, _, env_id = text.strip().rpartition(":")
    if module:
        try:
            found = getattr(importlib.import_module(module), env_id, None)
        except ImportError as error:
            raise EnvError(f"Cannot import {module!r} for {text!r}: {error}.") from error
        if callable(found) and env_id not in gymnasium.registry:
            return text, functools.partial(found, **kwargs)
    versions = [s for s in gymnasium.registry.values() if s.id.rpartition("-v")[0] == env_id]
    spec = gymnasium.registry.get(env_id) or max(
        versions, key=lambda s: s.version or 0, default=None
    )
    if spec is None:
        nearest = difflib.get_close_matches(env_id, gymnasium.registry, n=1)
        raise EnvError(
            f"No environment has the id {env_id!r}. "
            + (f"Did you mean {nearest[0]!r}? " if nearest else "")
            + 'If a module registers it, import that first or write "module:Id".'
        )
    if spec.id in BUILT_IN:
        return spec.id, functools.partial(_explained, make_built_in, spec.id, **kwargs)
    # The spec and not the id, so that a worker process needs no registration of its own.
    kwargs = {"disable_env_checker": True, **kwargs}
    return spec.id, functools.partial(_explained, gymnasium.make, spec, **kwargs)


def _explained(make: Callable[..., Any], what: Any, **kwargs: Any) -> Any:
    try:
        return make(what, **kwargs)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        name = getattr(what, "id", what)
        raise EnvError(f"Cannot make {name}: {first_line(error)}") from error
