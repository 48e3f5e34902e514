"""`evaluate`: any policy on the episodes that an agent gets. Only a tf/ task loads TensorFlow."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import inspect
import itertools
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tfagents_lite.acting.exported import load_policy
from tfagents_lite.acting.policy import Policy
from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.info import Measures
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.players import games
from tfagents_lite.envs.players.match import game_in
from tfagents_lite.envs.separate import open_alone
from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.evaluation.playing import Episodes, Player, host_round, mask_in
from tfagents_lite.evaluation.scores import Evaluation
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import MASK_KEY, codec_for
from tfagents_lite.system import seeding

__all__ = ["Evaluation", "evaluate"]


@runtime_checkable
class Evaluable(Protocol):
    """An agent."""

    def evaluate(self, *arguments: Any, **options: Any) -> Evaluation: ...

    def policy(self) -> Policy: ...


def evaluate(
    policy: Any,
    env: Any = None,
    *,
    episodes: int | None = None,
    seed: int | None = 0,
    explore: bool = False,
    max_steps: int | None = None,
    info_keys: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
    cases: Any = None,
    limits: Mapping[str, float] | None = None,
) -> Evaluation:
    """Play whole episodes. One `seed` gives every policy the same ones.

    Args:
        policy: an agent, an exported policy or its path, "random", or a function of the
            observation. That gets the action mask if it has a second parameter for one, and its
            `reset()`, if any, is called before each episode.
        env: as for an agent, which alone can do without.
        episodes: 10, unless there are `cases`.
        explore: whether an agent explores. Other policies act as they were made to.
        opponent: in a PettingZoo game, whatever `policy` may be, for the other seats. By default
            "random" in a turn-based game, and in a parallel one `policy` takes every seat.
        cases: a dict for each episode, which `reset` gets as `options`. Results keep this order.
        limits: for a key of `info`, the most that an episode's sum may be on average.
    """
    if isinstance(policy, Evaluable) and not isinstance(policy, type):
        given = {"info_keys": info_keys, "env_kwargs": env_kwargs, "wrappers": wrappers}
        given.update(episodes=episodes, opponent=opponent, cases=cases, limits=limits)
        options = {name: value for name, value in given.items() if value is not None}
        return policy.evaluate(env, seed=seed, explore=explore, max_steps=max_steps, **options)
    if opponent is policy and hasattr(policy, "reset"):
        opponent = _another(policy)
    seeds = [secrets.randbits(31) if seed is None else seed]
    wanted = Episodes(episodes, seeds, max_steps, info_keys, opponent, cases, limits)
    make_player = player_maker(policy, wanted.key(0))
    source = EnvMaker(env, env_kwargs, wrappers)
    check_opponent(opponent, source)
    if wanted.cases:
        source.require_options()
    if source.tensor_env:
        return _play_tensors(wanted, source, make_player)
    with open_alone(source) as envs:
        return play(wanted, envs, functools.partial(make_player, envs), source.name)


def play(
    wanted: Episodes, envs: Batch, make_player: Callable[[int], Player], name: str
) -> Evaluation:
    """On Gymnasium's environments or PettingZoo's games."""
    if (game := game_in(envs)) is None:
        return wanted.play(envs, make_player, name)
    opponent, make_opponent = wanted.opponent, None
    if opponent is None and games.kind_of(game) == games.TURNS:
        opponent = "random"
    if opponent is not None and len(games.players_of(game)) > 1:
        maker = player_maker(opponent, wanted.key(1), "opponent")
        make_opponent = functools.partial(maker, envs)
    return wanted.play_games(game, make_player, make_opponent, name)


def check_opponent(opponent: Any, source: EnvMaker | None = None) -> None:
    if opponent is None:
        return
    if source is None:
        player_maker(opponent, 0, "opponent")
        return
    source.require()
    if source.players < 2:
        raise SettingError(
            f"opponent needs a PettingZoo game with several players, and {source.name} has one."
        )


def player_maker(policy: Any, seed: int, role: str = "policy") -> Callable[[Any, int], Player]:
    if isinstance(policy, str) and policy == "random":
        return _RandomPlayer
    if isinstance(policy, Evaluable) and not isinstance(policy, type):
        return lambda envs, size: _FunctionPlayer(policy.policy(), size)
    if isinstance(policy, str | os.PathLike) and os.path.exists(os.path.expanduser(policy)):
        policy = load_policy(policy, seed=seed)
    if not callable(policy) or isinstance(policy, type):
        raise SettingError(
            f"{role} must be an agent, an exported policy or its path, a function of the "
            f'observation, or "random"; got {policy!r:.80}.'
        )
    # Each further player in a game has a memory of its own.
    others = map(_another if hasattr(policy, "reset") else lambda x: x, itertools.repeat(policy))
    functions = itertools.chain([policy], others)
    return lambda envs, size: _FunctionPlayer(next(functions), size)


def _another(function: Any) -> Any:
    try:
        return copy.deepcopy(function)
    except Exception as error:
        raise SettingError(
            "Each of several environments or players needs its own copy of a policy with reset(), "
            f"which failed: {first_line(error)}. Pass one Gymnasium environment."
        ) from error


def _play_tensors(wanted: Episodes, source: EnvMaker, make_player: Any) -> Evaluation:
    env, size = source.instance, wanted.tensor_copies
    envs = importlib.import_module("tfagents_lite.envs.as_gymnasium").Copies(env, size)
    player, measures = make_player(env, size), Measures(wanted.info_keys, size)

    def play_round(index: int, count: int, cap: int) -> np.ndarray:
        player.begin(key := wanted.key(index))
        return host_round(envs, lambda: envs.reset(key), player, measures, count, cap, source.name)

    return wanted.score(play_round, size, env.max_episode_steps, measures)


class _FunctionPlayer:
    def __init__(self, function: Any, size: int) -> None:
        self._functions, self._actions = [function] * size, [None] * size
        self._has_memory = hasattr(function, "reset")
        if self._has_memory:
            self._functions[1:] = [_another(function) for _ in range(size - 1)]
        self._mask_parameter = _mask_parameter(function)

    def begin(self, seed: int) -> None:
        for function in self._functions * self._has_memory:
            function.reset()

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None:
        function, parameter = self._functions[copy], self._mask_parameter
        # One of ours finds a mask in the observation itself.
        mask = info.get(MASK_KEY) if isinstance(function, Policy) else mask_in(observation, info)
        if parameter is None:
            self._actions[copy] = function(observation)
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            self._actions[copy] = function(observation, mask)
        else:
            self._actions[copy] = function(observation, **{parameter.name: mask})

    def act(self) -> Sequence[Any]:
        return self._actions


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


def _own_copy(space: Any, seed: int) -> Any:
    space = copy.deepcopy(space)
    space.seed(seed)
    return space
