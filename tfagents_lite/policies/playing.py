"""The one player: any policy on any simulator, for scores, data sets and films."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tfagents_lite.envs.batches import EnvBatch, EnvList, Start
from tfagents_lite.envs.info import Measures, number
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.players import games
from tfagents_lite.envs.players.match import Match, game_in
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies.episodes import Episodes, Rounds
from tfagents_lite.policies.players import (
    Player,
    Recalls,
    Simulates,
    another,
    is_planner,
    mask_in,
    playable,
    player_maker,
)
from tfagents_lite.policies.policy import Policy
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.policies.simulator import Simulator
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.system import seeding


class Watcher:
    """Is shown the episodes of the first copy as they are played, to record them."""

    draws = False  # whether the environment must render pictures

    def start(self, envs: EnvBatch, observation: Any, info: Mapping[str, Any]) -> None:
        """After a reset."""

    def step(self, envs: EnvBatch, action: Any, result: Sequence[Any]) -> None:
        """`result` is what Gymnasium's `step` returns."""

    def glance(self, game: Any) -> None:
        """In a game of several players, after its reset and after each move."""


@runtime_checkable
class _Compilable(Protocol):
    """A program that can play a TensorFlow environment without leaving the graph."""

    def rounds(
        self, weights: np.ndarray, explore: bool, maker: EnvMaker, episodes: Episodes
    ) -> Rounds: ...


def play(
    policy: Any, simulator: Simulator, episodes: Episodes, watcher: Watcher | None = None
) -> Evaluation:
    """`policy` is `playable`."""
    maker = simulator.maker
    check_opponent(episodes.opponent, maker)
    if episodes.cases:
        maker.require_options()
    if maker.tensor_env and not watcher:
        return episodes.score(_tensor_rounds(policy, maker, episodes))
    with simulator.open(bool(watcher and watcher.draws)) as envs:
        make_player = functools.partial(player_maker(policy), envs)
        if (game := game_in(envs)) is None:
            return episodes.score(_host_rounds(envs, make_player, episodes, maker.name, watcher))
        opponent = _opponent(policy, episodes.opponent, game, is_watched=bool(watcher))
        make_opponent = opponent and functools.partial(opponent, envs)
        return _play_games(game, make_player, make_opponent, episodes, maker.name, watcher)


def check_opponent(opponent: Any, maker: EnvMaker) -> None:
    if opponent is None:
        return
    maker.require()
    if maker.players < 2:
        raise SettingError(
            f"opponent needs a PettingZoo game with several players, and {maker.name} has one."
        )


def _opponent(
    policy: Any, given: Any, game: Any, is_watched: bool
) -> Callable[[Any, int], Player] | None:
    """None if the policy takes every seat."""
    if given is None and games.kind_of(game) == games.TURNS and not is_watched:
        given = "random"
    if given is None or len(games.players_of(game)) < 2:
        return None
    is_shared = given is policy and hasattr(given, "reset") and not is_planner(given)
    return player_maker(playable(another(given) if is_shared else given, role="opponent"))


def _seat(player: Player, env: Any) -> None:
    if isinstance(player, Simulates):
        player.attend(env)


def _tensor_rounds(policy: Any, maker: EnvMaker, episodes: Episodes) -> Rounds:
    if isinstance(policy, Policy) and isinstance(policy._program, _Compilable):
        return policy._program.rounds(policy._weights, policy._explore, maker, episodes)
    from tfagents_lite.envs.as_gymnasium import Copies  # which imports TensorFlow

    env, size = maker.instance, episodes.tensor_copies
    envs, player = Copies(env, size), player_maker(policy)(env, size)
    measures = Measures(episodes.info_keys, size)
    _seat(player, envs)

    def play_round(index: int, count: int, cap: int) -> np.ndarray:
        player.begin(key := episodes.key(index))
        return _host_round(envs, lambda: envs.reset(key), player, measures, count, cap, maker.name)

    return Rounds(play_round, size, env.max_episode_steps, measures)


def _host_rounds(
    envs: EnvBatch,
    make_player: Callable[[int], Player],
    episodes: Episodes,
    name: str,
    watcher: Watcher | None,
) -> Rounds:
    """On Gymnasium's environments. Plain ones take turns, and are reset once an episode."""
    time_limit = getattr(getattr(envs.envs[0], "spec", None), "max_episode_steps", None)
    turns = [_Single([env], False) for env in envs.envs] if isinstance(envs, EnvList) else [envs]
    size = turns[0].size
    # All copies of a vector environment get one case, and only the first is watched.
    counted = 1 if episodes.cases or watcher else size
    player, measures = make_player(size), Measures(episodes.info_keys, size)

    def play_round(index: int, count: int, cap: int) -> np.ndarray:
        turn = turns[0 if watcher else index % len(turns)]
        _seat(player, turn.envs[0])
        player.begin(episodes.key(index))
        seeds = [episodes.reset_seed(index * counted + copy) for copy in range(size)]
        batch: Any = _Watched(turn, watcher) if watcher else turn
        start = functools.partial(batch.reset, seeds, episodes.options(index))
        return _host_round(batch, start, player, measures, count, cap, name)

    return Rounds(play_round, counted, time_limit, measures)


def _host_round(
    envs: Any, start: Any, player: Player, measures: Measures, count: int, cap: int, name: str
) -> np.ndarray:
    """The first episodes of the first `count` copies. `start` resets them all."""
    totals, results, copy, step = [0.0] * count, dict[int, list[float]](), 0, 0
    try:
        for copy, observation, info in start():
            player.see(copy, observation, info)
        while len(results) < count:
            step, ended = step + 1, []
            for copy, (observation, reward, *flags, info) in enumerate(envs.step(player.act())):
                done = any(f if type(f) is bool else number("an end flag", f) for f in flags)
                if copy < count and copy not in results:
                    totals[copy] += number("reward", reward)
                    measures.add(copy, info, last=done or step == cap)
                    if done or step == cap:
                        results[copy] = [totals[copy], step, not done, *measures.take(copy)]
                if done:
                    ended.append(copy)
                elif len(results) < count:
                    player.see(copy, observation, info)
            goes_on = len(results) < count
            if ended and goes_on and isinstance(player, Recalls):
                for copy in ended:
                    player.forget(copy)
            for copy, observation, info in envs.restart(ended) if ended else ():
                if goes_on:
                    player.see(copy, observation, info)
    except EnvError as error:
        if type(error) is not EnvError:  # a watcher's, which is about no step
            raise
        when = f"step {step}" if step else "after reset"
        raise EnvError(f"{name} (environment {copy}), {when}: {str(error).rstrip('.')}.") from None
    return np.array([results[copy] for copy in range(count)], np.float64).T


def _play_games(
    game: Any,
    make_player: Callable[[int], Player],
    make_opponent: Callable[[int], Player] | None,
    episodes: Episodes,
    name: str,
    watcher: Watcher | None,
) -> Evaluation:
    """The policy takes each seat in turn or, without an opponent, all of them at once."""
    size = len(games.players_of(game))
    measures, opposed = Measures(episodes.info_keys, size), list[float]()
    actions = ActionCodec(games.shared_spaces(game)[1])
    players = [make_player(1), *((make_opponent or make_player)(1) for _ in range(size - 1))]
    for player in players:
        _seat(player, game)

    def play_round(index: int, count: int, cap: int) -> np.ndarray:
        own = index % size if make_opponent else 0

        def choose(seat: int, observation: Any, info: Any, is_new: bool) -> Any:
            player, is_opponent = players[seat - own], make_opponent and seat != own
            if is_new:
                player.begin(seeding.derive(episodes.key(index), seat, match.moves[seat]))
            try:
                player.see(0, observation, info)
                action = player.act()[0]
                if is_opponent:  # many games would count it as our win
                    _require_legal(actions, action, mask_in(observation, info))
                return action
            except EnvError as error:
                who = "the opponent" if is_opponent else "the policy"
                raise EnvError(f"for {who} in seat {seat}, {error}") from None

        match = Match(game, choose, measures)
        try:
            steps = -1
            for _ in match.play(episodes.reset_seed(index), cap, episodes.options(index)):
                steps += 1
                if watcher:
                    watcher.glance(game)
        except EnvError as error:
            if type(error) is not EnvError:
                raise
            raise EnvError(f"{name}, game {index}: {str(error).rstrip('.')}.") from None
        counted = [own] if make_opponent else [*match.returns]
        if make_opponent:
            opposed.append(max((r for seat, r in match.returns.items() if seat != own), default=0))
            steps = match.moves[own]
        found = np.array([values for seat, values in match.measured if seat in counted])
        found = np.ma.masked_invalid(
            found if len(found) else [[math.nan] * len(episodes.info_keys)]
        )
        total = np.mean([match.returns[seat] for seat in counted])
        return np.array([[total, steps, match.is_cut, *found.mean(0).filled(math.nan)]]).T

    result = episodes.score(Rounds(play_round, 1, None, measures))
    others, seats = np.array(opposed, float), np.arange(len(opposed)) % size
    outcomes = np.sign(result.returns[: len(others)] - others).astype(np.int64)
    return dataclasses.replace(result, seats=seats, outcomes=outcomes, opponent_returns=others)


def _require_legal(actions: ActionCodec, action: Any, mask: Any) -> None:
    flags = None if mask is None or not actions.mask_sizes else actions.flatten_mask(mask)
    if not actions.allows(actions.encode_one(action, "action")[0], flags):
        raise EnvError(f"the move {action!r:.80} is illegal")


class _Single(EnvList):
    def restart(self, ended: Sequence[int]) -> Any:
        return ()


class _Watched:
    def __init__(self, envs: EnvBatch, watcher: Watcher) -> None:
        self._envs, self._watcher, self.restart = envs, watcher, envs.restart

    def reset(self, seeds: Sequence[int], options: Any) -> Iterator[Start]:
        for index, observation, info in self._envs.reset(seeds, options):
            if index == 0:
                self._watcher.start(self._envs, observation, info)
            yield index, observation, info

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        taken = copy.deepcopy(actions[0])  # the environment may change it
        for index, result in enumerate(self._envs.step(actions)):
            if index == 0:
                self._watcher.step(self._envs, taken, result)
            yield result
