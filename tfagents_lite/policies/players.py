"""Any kind of policy, in the one form that the player steps: see each copy, then act for all."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import EnvError, SettingError, first_line
from tfagents_lite.policies.exported import load_alone
from tfagents_lite.policies.policy import Actor, Policy
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.policies.simulator import Simulator
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import MASK_KEY, codec_for
from tfagents_lite.spaces.sets import Outgrown
from tfagents_lite.system import seeding


@runtime_checkable
class Evaluable(Protocol):
    """An agent."""

    def evaluate(self, *arguments: Any, **options: Any) -> Evaluation: ...

    def policy(self, explore: bool = False) -> Any: ...

    def _simulator(self, env: Any, env_kwargs: Any = None, wrappers: Any = None) -> Simulator: ...


class Player(Protocol):
    def begin(self, seed: int) -> None:
        """New episodes start in every copy."""

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None: ...

    def act(self) -> Sequence[Any]:
        """An action for each copy, from what it saw last."""


@runtime_checkable
class Recalls(Protocol):
    def forget(self, copy: int) -> None:
        """This copy plays on only to keep others company, in a new episode."""


@runtime_checkable
class Plans(Protocol):
    """A planner."""

    def _player(self, size: int) -> Player: ...


@runtime_checkable
class Simulates(Protocol):
    """A player that decides on copies of the environment."""

    def attend(self, env: Any) -> None:
        """The episodes that `begin` next are played in this one."""


def is_agent(policy: Any) -> bool:
    return isinstance(policy, Evaluable) and not isinstance(policy, type)


def is_planner(policy: Any) -> bool:
    return isinstance(policy, Plans) and not isinstance(policy, type)


def playable(policy: Any, explore: bool = False, role: str = "policy") -> Any:
    """A `Policy`, a planner, a function or "random", from whatever a user may pass as one."""
    if is_agent(policy):
        return policy.policy(explore)
    if is_planner(policy) or (isinstance(policy, str) and policy == "random"):
        return policy
    if isinstance(policy, str | os.PathLike) and os.path.exists(os.path.expanduser(policy)):
        return load_alone(policy)
    if not callable(policy) or isinstance(policy, type):
        raise SettingError(
            f"{role} must be an agent, a planner, an exported policy or its path, a function of "
            f'the observation, or "random"; got {policy!r:.80}.'
        )
    return policy


def simulator_for(policy: Any, env: Any, env_kwargs: Any, wrappers: Any) -> Simulator:
    """An agent brings its own environment, wrappers and statistics as the defaults."""
    if is_agent(policy):
        return policy._simulator(env, env_kwargs, wrappers)
    return Simulator(EnvMaker(env, env_kwargs, wrappers))


def player_maker(policy: Any) -> Callable[[Any, int], Player]:
    """For a `playable` policy: a player for so many copies of these environments."""
    if isinstance(policy, str):
        return _RandomPlayer
    if isinstance(policy, Policy):
        return lambda envs, size: _PolicyPlayer(policy, size)
    if is_planner(policy):
        return lambda envs, size: policy._player(size)
    policy = unwatched(policy)
    # Each further player in a game has a memory of its own.
    others = map(another if hasattr(policy, "reset") else lambda x: x, itertools.repeat(policy))
    functions = itertools.chain([policy], others)
    return lambda envs, size: _FunctionPlayer(next(functions), size)


def unwatched(policy: Any) -> Any:
    """The same `playable` policy, without any check of its inputs against their trained range."""
    return policy._unwatched() if hasattr(policy, "_unwatched") else policy


def another(function: Any) -> Any:
    try:
        return copy.deepcopy(function)
    except Exception as error:
        raise SettingError(
            "Each of several environments or players needs its own copy of a policy with reset(), "
            f"and copy.deepcopy raised {type(error).__name__}: {first_line(error)}"
        ) from error


def own_action(action: Any) -> Any:
    """An environment may edit its action in place, and a rule may use one array again."""
    if isinstance(action, int | np.generic):
        return action
    return action.copy() if type(action) is np.ndarray else copy.deepcopy(action)


def mask_in(observation: Any, info: Mapping[str, Any]) -> Any:
    is_observed = isinstance(observation, Mapping) and MASK_KEY in observation
    return (observation if is_observed else info).get(MASK_KEY)


class _PolicyPlayer:
    """One call of the network for all copies. It explores by the episodes' seeds."""

    _actor: Actor | None

    def __init__(self, policy: Policy, size: int) -> None:
        self._policy, self._size, self._codec = policy, size, policy._codec
        self._noise_size = policy._program.noise_size * policy._explore
        self._state = np.zeros((size, policy._program.state_size), np.float32)
        self._hold(self._codec.empty(size))

    def begin(self, seed: int) -> None:
        key, size = seeding.derive(seed, seeding.Stream.ACTING), self._size
        noise = seeding.HostNoise(key, 1, range(size), self._noise_size, size)
        self._noise = map(noise, itertools.count(0, size))
        self._state = np.zeros_like(self._state)

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None:
        codec, rows = self._codec, self._rows[copy]
        mask = None if codec.mask_source == "observation" else info.get(MASK_KEY)
        if mask is not None and not codec.mask_source:
            raise EnvError("info holds an action_mask, but this policy was trained without masks")
        try:
            codec.write(rows, observation, mask)
        except Outgrown as error:
            self._codec = codec.covering(error.capacities)
            self._hold(self._codec.relay(self._blocks, codec))
            self.see(copy, observation, info)
            return
        if codec.float_width and (fault := codec.find_fault(rows[0][None])):
            raise EnvError(fault[1])

    def act(self) -> Sequence[Any]:
        policy = self._policy
        self._actor = self._actor or policy._actor(self._codec, self._size, policy._explore)
        codes, self._state = self._actor(self._blocks, self._state, next(self._noise)[0])
        return self._codec.actions.decode(codes)

    def _hold(self, blocks: Sequence[np.ndarray]) -> None:
        self._blocks, self._rows = blocks, list(zip(*blocks, strict=True))
        self._actor = None


class _FunctionPlayer:
    def __init__(self, function: Any, size: int) -> None:
        self._functions, self._actions = [function] * size, [None] * size
        self._has_memory = hasattr(function, "reset")
        if self._has_memory:
            self._functions[1:] = [another(function) for _ in range(size - 1)]
        self._ask = asker(function)

    def begin(self, seed: int) -> None:
        for function in self._functions * self._has_memory:
            function.reset()

    def forget(self, copy: int) -> None:
        if self._has_memory:
            self._functions[copy].reset()

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None:
        mask = mask_in(observation, info)
        self._actions[copy] = self._ask(self._functions[copy], observation, mask)

    def act(self) -> Sequence[Any]:
        return self._actions


def asker(function: Any) -> Callable[[Any, Any, Any], Any]:
    """Calls this function, or a copy of it, with an observation, and the mask if it takes one."""
    if (parameter := _mask_parameter(function)) is None:
        return lambda rule, observation, mask: rule(observation)
    if parameter.kind is parameter.POSITIONAL_ONLY:
        return lambda rule, observation, mask: rule(observation, mask)
    name = parameter.name
    return lambda rule, observation, mask: rule(observation, **{name: mask})


def _mask_parameter(function: Any) -> inspect.Parameter | None:
    if hasattr(function, "layers"):
        return None  # the `mask` of a Keras model is for padding
    with contextlib.suppress(TypeError, ValueError):  # a built-in may have no signature
        for parameter in list(inspect.signature(function).parameters.values())[1:]:
            is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if is_named and (parameter.default is parameter.empty or "mask" in parameter.name):
                return parameter
    return None


class _RandomPlayer:
    def __init__(self, envs: Any, size: int) -> None:
        self._envs, self._actions = envs, [None] * size
        self._space: Any = None

    def begin(self, seed: int) -> None:
        self._seed: int | None = seeding.derive(seed, seeding.Stream.ACTING)

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None:
        if self._seed is not None:  # only now, as reset may have replaced the space
            self._space = _own_copy(self._envs.action_space, self._seed)
            self._generator, self._seed = np.random.default_rng(self._seed), None
        mask = mask_in(observation, info)
        if any(leaf.path is not None for leaf in self._codec.leaves):  # it picks from a set
            codec = codec_for(self._envs.observation_space, self._space, mask is not None)
            codec, blocks = codec.fitting(lambda roomy: roomy.pack(observation, mask))
            noise = self._generator.uniform(1e-7, 1, (1, codec.actions.noise_size))
            codes = codec.actions.draw(codec.legal(blocks[0]), noise)
            self._actions[copy] = codec.actions.decode(codes)[0]
        elif mask is None or not (actions := self._codec).mask_sizes:
            self._actions[copy] = self._space.sample()
        else:
            noise = self._generator.uniform(1e-7, 1, (1, actions.noise_size))
            codes = actions.draw(actions.flatten_mask(mask)[None], noise)
            self._actions[copy] = actions.decode(codes)[0]

    def act(self) -> Sequence[Any]:
        return self._actions

    @functools.cached_property
    def _codec(self) -> ActionCodec:
        return ActionCodec(self._space)


def random_rule(spaces: Any, seed: int) -> Callable[[Any, Any], Any]:
    """Random play as a function of an observation and its mask. `spaces` has the two spaces."""
    player = _RandomPlayer(spaces, 1)
    player.begin(seed)

    def at_random(observation: Any, mask: Any) -> Any:
        player.see(0, observation, {MASK_KEY: mask})
        return player.act()[0]

    return at_random


def _own_copy(space: Any, seed: int) -> Any:
    space = copy.deepcopy(space)
    space.seed(seed)
    return space
