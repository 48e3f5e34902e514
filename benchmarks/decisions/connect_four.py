"""Connect Four, and a player that looks four moves ahead. Needs PettingZoo.

The game has the observations and rewards of PettingZoo's own, but needs no pygame, and is quick to
step and to copy. A player's stones are the bits of an integer: seven for each column, from the
bottom up, of which the last stays empty so that no line runs from one column into the next.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces

ROWS, COLUMNS = 6, 7
BITS = 1 << (np.arange(ROWS)[::-1, None] + (ROWS + 1) * np.arange(COLUMNS))  # the top row first
BOTTOMS, WHOLE_COLUMNS = BITS[-1].tolist(), BITS.sum(0).tolist()
ACTIONS = spaces.Discrete(COLUMNS)
OBSERVATIONS = spaces.Dict(
    observation=spaces.Box(0, 1, (ROWS, COLUMNS, 2), np.int8),
    action_mask=spaces.Box(0, 1, (COLUMNS,), np.int8),
)


def has_four(stones: int) -> bool:
    for stride in (1, ROWS, ROWS + 1, ROWS + 2):
        pairs = stones & (stones >> stride)
        if pairs & (pairs >> 2 * stride):
            return True
    return False


def drop(taken: int, column: int) -> int:
    """The bit where a stone comes to rest, or 0 if the column is full."""
    return (taken + BOTTOMS[column]) & WHOLE_COLUMNS[column]


class ConnectFour(pettingzoo.AECEnv):
    """A player sees its own stones and then the other's. A win pays 1, and a loss −1."""

    metadata = {"name": "connect_four", "render_modes": []}  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__()
        self.possible_agents = ["player_0", "player_1"]

    def observation_space(self, agent: str) -> spaces.Space:
        return OBSERVATIONS

    def action_space(self, agent: str) -> spaces.Space:
        return ACTIONS

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.agents, self.agent_selection = self.possible_agents[:], self.possible_agents[0]
        self.stones = dict.fromkeys(self.agents, 0)
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def resample(self) -> None:
        """The whole game is in view."""

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        board = BITS[..., None] & [self.stones[agent], self.stones[self._other(agent)]] > 0
        is_legal = ~board[0].any(1) & (agent == self.agent_selection)
        return {"observation": board.astype(np.int8), "action_mask": is_legal.astype(np.int8)}

    def step(self, column: int | None) -> None:
        mover, other = self.agent_selection, self._other(self.agent_selection)
        if self.terminations[mover]:
            self._was_dead_step(column)
            return
        taken = sum(self.stones.values())
        stone = drop(taken, column)
        if not stone:
            raise ValueError(f"Column {column} is full.")
        self.stones[mover] |= stone
        has_won = has_four(self.stones[mover])
        if has_won or (taken | stone).bit_count() == ROWS * COLUMNS:
            self.terminations = dict.fromkeys(self.agents, True)
            self.rewards = {mover: int(has_won), other: -int(has_won)}
            self._accumulate_rewards()
        self.agent_selection = other

    def _other(self, agent: str) -> str:
        return self.possible_agents[agent == self.possible_agents[0]]


class Minimax:
    """Takes the quickest win and puts off any loss within `plies` moves. Ties fall at random."""

    def __init__(self, plies: int = 4, seed: int = 0) -> None:
        self.plies, self.random = plies, np.random.default_rng(seed)

    def __call__(self, observation: Any, action_mask: Any = None) -> int:
        values = self.values(observation["observation"])
        return int(self.random.choice(np.flatnonzero(values == values.max())))

    def values(self, board: np.ndarray) -> np.ndarray:
        """By column: the plies that are left at a forced win, minus those at a loss, or 0."""
        own, others = np.tensordot(BITS, board.astype(np.int64), 2).tolist()
        values = np.full(COLUMNS, -np.inf)
        for column in range(COLUMNS):
            if stone := drop(own | others, column):
                values[column] = _value(own | stone, others, self.plies, -self.plies, self.plies)
        return values


def _value(moved: int, waiting: int, plies: int, low: int, high: int) -> int:
    """For the player who has just moved, by alpha-beta search: exact between `low` and `high`."""
    if has_four(moved):
        return plies
    taken = moved | waiting
    if plies == 1 or taken.bit_count() == ROWS * COLUMNS:
        return 0
    for column in range(COLUMNS):
        if stone := drop(taken, column):
            high = min(high, -_value(waiting | stone, moved, plies - 1, -high, -low))
            if high <= low:
                break
    return high
