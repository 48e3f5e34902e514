"""Forced wins, a few moves deep. A tree search that follows its priors overlooks them."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tfagents_lite.policies.planning.budget import SearchOver
from tfagents_lite.policies.planning.games.nodes import HASTE, Node
from tfagents_lite.policies.planning.games.positions import GameState
from tfagents_lite.policies.planning.rollouts import Decision
from tfagents_lite.policies.planning.simulators import key_of


class Tactics:
    """Exact search in a zero-sum game for two without chance. It takes at most `copies` copies."""

    def __init__(self, decision: Decision, start: Callable[[], GameState], copies: int) -> None:
        self._decision, self._start, self._copies = decision, start, copies
        # By seat: how often a move has decided a turn. Trying those first saves most of the work.
        self._decisive = [collections.Counter[Hashable]() for _ in range(2)]

    def settle(self, root: Node) -> None:
        """Bound the root's moves, ever deeper, until one wins. Raises `SearchOver`."""
        for turns in range(1, self._decision.horizon):
            for move in root.promising():
                if won := self._payoff([root.actions[move]], root.seat, 2 * turns):
                    root.prove(move, low=won)
                    return
            safe = None
            while safe != (move := root.best_move()):
                safe = move
                # The quickest loss counts, since an opponent may overlook a slow one.
                depths = range(1, 2 * turns + 2, 2)
                losses = (self._payoff([root.actions[move]], 1 - root.seat, x) for x in depths)
                if lost := next(filter(None, losses), 0.0):
                    root.prove(move, high=-lost)

    def _payoff(
        self, line: Sequence[Any], seat: int, moves: int, position: GameState | None = None
    ) -> float:
        """What `seat` can make sure of after `line`, by a win within so many moves; or else 0."""
        position = position or self._replay(line)
        if (mover := position.seat) is None:
            won = position.returns[seat]
            return won * HASTE ** (len(line) - 1) if won > 0 and not position.has_drawn() else 0.0
        if not moves:
            return 0.0
        actions, decisive = self._decision.options.every(*position.seen())[0], self._decisive[mover]
        least = math.inf
        for index, action in enumerate(sorted(actions, key=lambda x: -decisive[key_of(x)])):
            position = self._replay(line) if index else position
            position.move(action)
            won = self._payoff([*line, action], seat, moves - 1, position)
            if bool(won) == (mover == seat):
                decisive[key_of(action)] += 1
                return won
            least = min(least, won)
        return least

    def _replay(self, line: Sequence[Any]) -> GameState:
        self._decision.budget.check_clock()
        if not self._copies:
            raise SearchOver
        position, self._copies = self._start(), self._copies - 1
        for action in line:
            position.move(action)
        return position
