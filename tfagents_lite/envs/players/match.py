"""One whole game, of either kind, for evaluation and films."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfagents_lite.envs.info import Measures
from tfagents_lite.envs.players import games, seat

# (seat, observation, info, whether the player has just entered the game) -> action
Choose = Callable[[int, Any, Mapping[str, Any], bool], Any]


def game_in(batch: Any) -> Any:
    """The first game of a batch; None if it holds other environments."""
    env = batch.envs[0]
    return env.env if isinstance(env, seat.Seat) else env if games.kind_of(env) else None


class Match:
    """Once played: `returns` and `moves` by seat, and what was `measured` as each player left."""

    def __init__(self, game: Any, choose: Choose, measures: Measures | None = None) -> None:
        self._game, self._choose, self._measures = game, choose, measures
        self._seats = {player: index for index, player in enumerate(games.players_of(game))}
        self._playing: set[int] = set()
        self.returns: dict[int, float] = collections.defaultdict(float)
        self.moves: dict[int, int] = collections.Counter()
        self.measured: list[tuple[int, list[float]]] = []
        self.is_cut = False

    def play(self, seed: int, cap: int, options: Any = None) -> Iterator[None]:
        """Pauses after the reset and after each step. Stops once a player has made `cap` moves."""
        is_parallel = games.kind_of(self._game) == games.PARALLEL
        start = games.reset_arguments(seed, options)
        yield from (self._at_once if is_parallel else self._in_turns)(start, cap)
        for index in sorted(self._playing):
            self._leave(index)

    def _in_turns(self, start: Mapping[str, Any], cap: int) -> Iterator[None]:
        game = self._game
        turns = games.Turns(game, **start)
        yield
        while game.agents:
            index, turn = self._seats[game.agent_selection], turns.last()
            is_out = turn.terminated or turn.truncated
            self.is_cut = self.moves[index] >= cap and not is_out
            self._note(index, turn, is_out or self.is_cut)
            if self.is_cut:
                break
            turns.step(None if is_out else self._move(index, turn.observation, turn.info))
            if not is_out:
                yield
        self._pay(turns.owed)

    def _at_once(self, start: Mapping[str, Any], cap: int) -> Iterator[None]:
        moving = games.begin(self._game, **start)
        yield
        for step in range(1, cap + 1):
            actions = {p: self._move(self._seats[p], *seen) for p, seen in moving.items()}
            outcomes, moving, others = games.advance(self._game, actions)
            self._pay(others)
            for player, outcome in outcomes.items():
                self._note(self._seats[player], outcome, player not in moving or step == cap)
            yield
            if not moving:
                return
        self.is_cut = True

    def _pay(self, rewards: games.Paid) -> None:
        for player, reward in rewards.items():
            self.returns[self._seats[player]] += reward

    def _move(self, index: int, observation: Any, info: Mapping[str, Any]) -> Any:
        is_new = index not in self._playing
        self._playing.add(index)
        self.moves[index] += 1
        return self._choose(index, observation, info, is_new)

    def _note(self, index: int, outcome: games.Outcome, last: bool) -> None:
        self.returns[index] += outcome.reward
        if index in self._playing:
            if self._measures:
                self._measures.add(index, outcome.info, last)
            if last:
                self._leave(index)

    def _leave(self, index: int) -> None:
        self._playing.remove(index)
        self.measured.append((index, self._measures.take(index) if self._measures else []))
