"""Parallel games as a batch, with one copy for each possible player of each game."""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tfagents_lite.envs.info import ABSENT
from tfagents_lite.envs.players import games
from tfagents_lite.errors import EnvError, TrainingWarning

# A copy whose player is not in the game ends at every step, as one that waits for a reset does.
_IDLE = games.Outcome(ABSENT, 0.0, True, False, {})


class ParallelBatch:
    has_mask_method = False

    def __init__(self, envs: Sequence[Any], owned: bool) -> None:
        self.envs, self._owned = list(envs), owned
        self._players = games.players_of(envs[0])
        spaces = self.observation_space, self.action_space = games.shared_spaces(envs[0])
        for env in envs[1:]:
            if games.players_of(env) != self._players or games.shared_spaces(env) != spaces:
                raise EnvError("The factory made games with different players or spaces.")
        self.size = len(envs) * len(self._players)
        self._moving: list[games.Starts] = [{} for _ in envs]
        # What a player got while it had no move goes with its next one.
        self._owed: list[Any] = [collections.Counter() for _ in envs]

    def reset(self, seeds: Sequence[int], options: Any = None) -> Iterator[Any]:
        for index, env in enumerate(self.envs):
            self._owed[index].clear()
            start = games.reset_arguments(seeds[index * len(self._players)], options)
            self._moving[index] = games.begin(env, **start)
        return self.restart(range(self.size))

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        for index, env in enumerate(self.envs):
            seats = enumerate(self._players, index * len(self._players))
            moves = {p: actions[copy] for copy, p in seats if p in self._moving[index]}
            outcomes, self._moving[index], others = games.advance(env, moves)
            owed = self._owed[index]
            owed.update(others)
            for player in owed.keys() & outcomes.keys():
                total = outcomes[player].reward + owed.pop(player)
                outcomes[player] = outcomes[player]._replace(reward=total)
            if owed and not self._moving[index]:
                warnings.warn(
                    f"The game pays {', '.join(map(repr, owed))} after their last move. Evaluation "
                    "counts that, but nothing can be learnt from it: keep them in agents until "
                    "they have been paid.",
                    TrainingWarning,
                    stacklevel=2,
                )
                owed.clear()
            yield from (outcomes.get(player, _IDLE) for player in self._players)

    def restart(self, ended: Sequence[int]) -> Iterator[Any]:
        """Those of `ended` who have joined, or whose game begins anew as nobody is left."""
        for copy in ended:
            index, seat = divmod(copy, len(self._players))
            self._moving[index] = self._moving[index] or games.begin(self.envs[index])
            if start := self._moving[index].get(self._players[seat]):
                yield copy, *start

    def close(self) -> None:
        with contextlib.ExitStack() as closers:
            for env in self.envs if self._owned else ():
                closers.callback(env.close)
