"""Whatever the user passed as `env`, as something that batches can be made from."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from tfagents_lite.envs import arcade, lending, native, steering
from tfagents_lite.envs.batches import EnvBatch, as_batch, batch_of, require_distinct
from tfagents_lite.envs.ids import factory_of_id
from tfagents_lite.envs.players import games
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import EnvError, SettingError, first_line
from tfagents_lite.settings import checks
from tfagents_lite.spaces.observations import MASK_KEY, Codec, holds_mask


@dataclasses.dataclass
class Absent:
    """Stands in for the environment of a loaded agent that has none."""

    codec: Codec
    name: str
    env_id: str | None
    problem: str = ""


class EnvMaker:
    """An id, a factory or class, an instance, a `VectorEnv` or a `TensorFlowEnv`."""

    def __init__(self, env: Any, kwargs: Any = None, wrappers: Any = ()) -> None:
        kwargs = checks.checked("env_kwargs", kwargs, checks.optional(checks.keywords)) or {}
        wrappers = checks.checked("wrappers", wrappers, check_wrappers)
        if isinstance(env, arcade.Atari):
            env, kwargs = env.spec.id, {**env.options, **kwargs}
        self._env, self.kwargs, self._wrappers = env, kwargs, wrappers
        self.env_id: str | None = None
        self.factory: Callable[..., Any] | None = None
        self.instance: Any = None
        self.live: list[Any] = []  # what training steps in this process
        self.changes: list[steering.Request] = []  # all that `agent.envs` has called and set
        self._kept: dict[int, Any] = {}  # by copy, what goes on after `close`
        self.statistics_names: list[str] = []
        self.game: str | None = None  # which kind of PettingZoo's
        self.players = self.seats = 1  # in each environment, and the copies that those fill
        self.takes_options = True  # whether its `reset` can use any
        self._spare: Any = None
        if isinstance(env, Absent):
            self.name, self.env_id, self._problem = env.name, env.env_id, env.problem
            return
        if isinstance(env, str):
            self.env_id, self.factory = factory_of_id(env, kwargs)
        elif _is_factory(env):
            self.factory = functools.partial(env, **kwargs)
        elif isinstance(env, types.ModuleType) and callable(getattr(env, "env", None)):
            raise SettingError(f"env is a module. Pass a function of it, as in {env.__name__}.env.")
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
        self.statistics_names = [n for n in sorted(steering.STATISTICS) if steering.has(first, n)]
        is_deaf = isinstance(first, TensorFlowEnv) or native.is_native(first)
        self.takes_options = getattr(_core(first), "takes_options", not is_deaf)
        spec = getattr(first, "spec", None)
        self.name = self.env_id or getattr(spec, "id", None) or type(_core(first)).__name__
        if kind := games.kind_of(first):
            self.game, self.players = kind, len(games.players_of(first))
            self.seats = self.players if kind == games.PARALLEL else 1
            self.name = self.env_id or getattr(first, "metadata", {}).get("name") or self.name

    @property
    def tensor_env(self) -> TensorFlowEnv | None:
        return self.instance if isinstance(self.instance, TensorFlowEnv) else None

    @property
    def fixed_size(self) -> int | None:
        """The number of environments, where the user's object decides it."""
        if self.instance is None or self.tensor_env:
            return None
        return self.instance.num_envs if isinstance(self.instance, VectorEnv) else self.seats

    @property
    def is_tabular(self) -> bool:
        env = self.first_product()
        space = getattr(env, "single_observation_space", getattr(env, "observation_space", None))
        return isinstance(space, gymnasium.spaces.Discrete)

    def require(self) -> None:
        if self.factory is None and self.instance is None:
            raise EnvError(
                f"This agent was loaded without its environment ({self.name}). "
                f"Load it with tfl.load(path, env=...). {self._problem}".strip()
            )

    def require_options(self) -> None:
        if not self.takes_options:
            raise SettingError(
                f"cases go to reset(options=...), and {self.name} takes no options. Evaluate once "
                "for each case, with env_kwargs."
            )

    def variant(self, env: Any, kwargs: Any = None, wrappers: Any = None) -> EnvMaker:
        """What to evaluate on: by default this, and with these wrappers on whatever is made."""
        if env is None and not kwargs and wrappers is None:
            return self
        if env is None:
            self.require()
            more = checks.checked("env_kwargs", kwargs or {}, checks.keywords)
            env, kwargs = self._env, {**self.kwargs, **more}
        if wrappers is None and (isinstance(env, str | arcade.Atari) or _is_factory(env)):
            wrappers = self._wrappers
        try:
            return EnvMaker(env, kwargs, wrappers)
        except Exception:
            if self.live and _recipe(env, kwargs or {}, wrappers or ()) == self.recipe():
                return self  # a simulator that allows one instance, which training has
            raise

    def in_gymnasium(self) -> EnvMaker:
        """For what must step a TensorFlow environment from Python. It keeps its name."""
        if not self.tensor_env:
            return self
        other = EnvMaker(self.tensor_env.as_gymnasium)
        other.name, other.env_id, other.kwargs = self.name, self.env_id, self.kwargs
        other._env, other._wrappers = self._env, self._wrappers
        return other

    def renewed(self) -> EnvMaker:
        """A maker of one new environment, with all that `agent.envs` has called and set."""
        other = EnvMaker(self._env, self.kwargs, self._wrappers)
        steering.replay(self.changes, other.first_product(), 0)
        return other

    def recipe(self) -> tuple[Any, ...]:
        """Equal for two makers that were told the same."""
        return _recipe(self._env, self.kwargs, self._wrappers)

    def is_same_task(self, other: EnvMaker) -> bool:
        """Whether returns on both compare. In a game, those depend on the other players."""
        return self.recipe() == other.recipe() and not self.game

    def batch(self, size: int) -> EnvBatch:
        """The environments to train on."""
        self.require()
        if self.factory is None:
            self.live = [self.instance]
            return as_batch(self.instance, owned=False)
        is_vector = self.instance is not None
        envs = [self._open(0)]
        try:
            envs.extend(map(self._open, range(1, 1 if is_vector else math.ceil(size / self.seats))))
        except Exception as error:
            batch_of(envs, owned=True).close()
            raise EnvError(
                f"Cannot make a further {self.name}: {first_line(error)}. If its simulator allows "
                f"no more, pass n_envs={len(envs) * self.seats}."
            ) from error
        require_distinct(envs)
        self.live, self._kept = envs, {}
        return as_batch(envs[0], owned=True) if is_vector else batch_of(envs, owned=True)

    def keep(self) -> None:
        """Before the live environments are closed."""
        if self.factory:
            self._kept, self.live = dict(enumerate(map(lending.survivor, self.live))), []

    @contextlib.contextmanager
    def lend_while_closed(self, render: bool) -> Iterator[Any]:
        with contextlib.ExitStack() as stack:
            env = self._open(0) if self.factory else self.instance
            if self.factory and env is not self._kept.get(0):
                stack.callback(as_batch(env, owned=True).close)
            yield stack.enter_context(lending.lend(env, render, lambda: None))

    def holds(self, env: Any) -> bool:
        """Whether training steps this very environment, under whatever wrappers."""
        ours = {id(_core(part)) for live in self.live for part in steering.parts(live)}
        return any(id(_core(part)) in ours for part in steering.parts(env))

    def first_product(self) -> Any:
        """The one environment of a source that is not trained on."""
        return self.instance if self._spare is None else self._spare

    def only_batch(self) -> EnvBatch:
        return as_batch(self.first_product(), owned=self.factory is not None)

    def _open(self, copy: int) -> Any:
        if (kept := self._kept.get(copy)) is not None:
            return kept
        assert self.factory
        env, self._spare = self.factory() if self._spare is None else self._spare, None
        return steering.replay(self.changes, env, copy)


def _recipe(env: Any, kwargs: Mapping[str, Any], wrappers: Sequence[Any]) -> tuple[Any, ...]:
    given, plain = {"": env, **kwargs}.items(), (str, int, float)
    return *((k, v if isinstance(v, plain) else id(v)) for k, v in given), *map(id, wrappers)


def discover_codec(batch: EnvBatch, seed: int) -> Codec:
    """The encoding for a batch. It takes one reset to see whether `info` holds masks."""
    # Refuse unusable spaces before any of the environment's code runs.
    Codec(batch.observation_space, batch.action_space, None)
    _, observation, info = next(batch.reset([seed] * batch.size))
    space = batch.observation_space  # reset may have replaced the spaces
    can_mask = Codec(space, batch.action_space, None).actions.mask_sizes
    source = None
    if holds_mask(space) and can_mask:
        source = "observation"
    elif MASK_KEY in info:
        source = "method" if batch.has_mask_method else "info"
    codec = Codec(space, batch.action_space, source)
    codec.settle_on(observation)
    return codec


def check_wrappers(value: Any) -> tuple[Any, ...]:
    """The check of the `wrappers` setting."""
    listed = tuple(value) if isinstance(value, list | tuple) else (value,) * (value is not None)
    if not all(map(callable, listed)):
        raise checks.Wanted(
            "a list of wrapper classes, or of functions from environment to environment"
        )
    return listed


def _wrapped(factory: Callable[..., Any], wrappers: Sequence[Any], **kwargs: Any) -> Any:
    env = factory(**kwargs)
    for wrap in wrappers:
        name = getattr(wrap, "__name__", repr(wrap))
        try:
            env = wrap(env)
        except (TypeError, AssertionError) as error:
            advice = "Give a wrapper its arguments as in lambda env: TimeLimit(env, 100)."
            if isinstance(env, TensorFlowEnv):
                advice = "Gymnasium's wrappers need a TensorFlow environment's as_gymnasium()."
            raise EnvError(f"wrappers: {name} failed: {first_line(error)}. {advice}") from error
        if not hasattr(env, "step"):
            raise EnvError(f"wrappers: {name} must return an environment, not {env!r:.80}.")
    return env


def _is_factory(env: Any) -> bool:
    return isinstance(env, type) or (callable(env) and not hasattr(env, "step"))


def _first_product(factory: Callable[..., Any]) -> Any:
    try:
        return factory()
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise  # from inside the user's code, and not from the call's arguments
        raise EnvError(f"Cannot make the environment: {error}. Check env_kwargs.") from error


def _core(env: Any) -> Any:
    return getattr(env, "unwrapped", env)
