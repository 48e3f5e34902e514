"""A copy of a turn-based game, as a search plays it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.envs.info import number
from tfagents_lite.policies.planning.futures import Future
from tfagents_lite.policies.players import mask_in, own_action


class GameState:
    """`seat` is the mover's, or None once the game is over."""

    def __init__(self, future: Future, seats: Mapping[Any, int]) -> None:
        self._game, self._seats, self.has_drawn = future.env, seats, future.has_drawn
        self.seat: int | None = seats[self._game.agent_selection]
        self.returns = [0.0] * len(seats)

    def seen(self) -> tuple[Any, Any]:
        """The mover's observation and mask."""
        game, mover = self._game, self._game.agent_selection
        observation = game.observe(mover)
        return observation, mask_in(observation, game.infos.get(mover) or {})

    def move(self, action: Any) -> list[float]:
        """Gives what each seat is paid for it."""
        game, paid = self._game, [0.0] * len(self._seats)
        game.step(own_action(action))
        while True:
            for player, reward in game.rewards.items():
                if reward:
                    paid[self._seats[player]] += number("reward", reward)
            if not game.agents or not self._is_out(game.agent_selection):
                break
            if all(map(self._is_out, game.agents)):
                self.seat = None
                break
            game.step(None)
        if self.seat is not None:
            self.seat = self._seats[game.agent_selection] if game.agents else None
        if any(paid):
            self.returns = [total + more for total, more in zip(self.returns, paid, strict=True)]
        return paid

    def _is_out(self, player: Any) -> bool:
        return self._game.terminations[player] or self._game.truncations[player]
