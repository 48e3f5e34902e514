"""A turn-based game as one of its players meets it."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from tfagents_lite.envs.players import games
from tfagents_lite.errors import EnvError
from tfagents_lite.spaces.observations import MASK_KEY, holds_mask

PATIENCE = 30_000  # moves of the others before the seat must have had a turn


# Makes a policy for one of the other seats of a game, which takes the mask as `action_mask`.
Opponent = Callable[[], Callable[..., Any]]


class Seat:
    """A Gymnasium environment whose step is one move, and then the others' until the next turn.

    Each game draws the seat, and an opponent from `draw`. Without that, it can only be reset.
    """

    action_masks = None  # a game's method of that name would not serve the opponents

    def __init__(self, game: Any) -> None:
        self.env, self._players = game, games.players_of(game)
        self.observation_space, self.action_space = games.shared_spaces(game)
        self.draw: Callable[[np.random.Generator], Opponent] | None = None
        self._generator = np.random.default_rng(0)

    def reset(self, *, seed: int | None = None) -> tuple[Any, Any]:
        if seed is not None:
            self._generator = np.random.default_rng([seed, 1])  # not the game's own numbers
        for _ in range(1000):  # a game may end before the seat's first turn
            self._turns = games.Turns(self.env, seed=seed)
            self._player, seed = self.env.agent_selection, None
            if self.draw:
                self._player = self._players[self._generator.integers(len(self._players))]
                self._others = collections.defaultdict[Any, Any](self.draw(self._generator))
            if (turn := self._next_turn()) and not (turn.terminated or turn.truncated):
                self._early = turn.reward  # paid before its first move, so it goes with that
                return turn.observation, turn.info
        raise EnvError("A thousand games in a row ended before the player's first turn.")

    def step(self, action: Any) -> games.Outcome:
        self._turns.step(action)
        early, self._early = self._early, 0.0
        if turn := self._next_turn():
            return turn._replace(reward=turn.reward + early)
        raise EnvError(
            f"{self._player!r} left without the last turn that shows it the game's end. Keep it "
            "in agents until it has called step(None)"
        )

    def close(self) -> None:
        self.env.close()

    def _move(self, player: Any, seen: games.Outcome) -> Any:
        mask = None if holds_mask(self.observation_space) else seen.info.get(MASK_KEY)
        try:
            return self._others[player](seen.observation, action_mask=mask)
        except EnvError as error:
            raise EnvError(f"for {player!r}, {error}".removesuffix(".")) from None

    def _next_turn(self) -> games.Outcome | None:
        game = self.env
        for _ in range(PATIENCE):
            if not game.agents:
                return None
            player, turn = game.agent_selection, self._turns.last()
            if player == self._player:
                return turn
            is_out = turn.terminated or turn.truncated
            self._turns.step(None if is_out else self._move(player, turn))
        raise EnvError(f"{self._player!r} had no turn in {PATIENCE:,} moves; check agent_selection")


def seats_in(batch: Any) -> list[Seat]:
    return [env for env in batch.envs if isinstance(env, Seat)]
