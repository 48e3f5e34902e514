"""Players that stand between a policy and its task: to record it, mislead it, or act for it."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from tfagents_lite.policies.players import Player, Recalls, Simulates, mask_in, player_maker

MOST_LESSONS = 20_000  # from one call of `play`


class Lesson(NamedTuple):
    """What the policy saw, and what it did or would have done."""

    observation: Any
    mask: Any
    action: Any


@dataclasses.dataclass
class Watched:
    """A `playable` policy, which is playable in turn. `spaces` has the task's two spaces.

    The policy sees each observation as `distort` leaves it. With a `stand_in`, that acts in its
    place, and the policy is only asked what it would do.
    """

    policy: Any
    spaces: Any
    distort: Callable[[Any], Any] | None = None
    stand_in: Callable[[Any, Any], Any] | None = None
    lessons: list[Lesson] = dataclasses.field(default_factory=list)
    seconds: list[float] = dataclasses.field(default_factory=list)  # of each step, per copy

    def __post_init__(self) -> None:
        self._make_player = player_maker(self.policy)

    def _player(self, size: int) -> Player:
        return _WatchedPlayer(self, self._make_player(self.spaces, size), size)


class _WatchedPlayer:
    def __init__(self, watched: Watched, player: Player, size: int) -> None:
        self._watched, self._inner = watched, player
        self._seen: dict[int, tuple[Any, Any]] = {}  # by copy, since the last actions
        self._actions: list[Any] = [None] * size
        self._seconds = 0.0

    def attend(self, env: Any) -> None:
        if isinstance(self._inner, Simulates):
            self._inner.attend(env)

    def begin(self, seed: int) -> None:
        self._inner.begin(seed)
        self._seen.clear()

    def forget(self, copy: int) -> None:
        if isinstance(self._inner, Recalls):
            self._inner.forget(copy)

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None:
        if distort := self._watched.distort:
            observation = distort(observation)
        else:
            self._seen[copy] = deepcopy((observation, mask_in(observation, info)))
        began = time.perf_counter()
        self._inner.see(copy, observation, info)
        self._seconds += time.perf_counter() - began

    def act(self) -> Sequence[Any]:
        watched, began = self._watched, time.perf_counter()
        actions = self._inner.act()
        spent, self._seconds = self._seconds + time.perf_counter() - began, 0.0
        watched.seconds.append(spent / len(actions))
        for index, seen in self._seen.items():
            if len(watched.lessons) < MOST_LESSONS:
                watched.lessons.append(Lesson(*seen, deepcopy(actions[index])))
            if watched.stand_in:
                self._actions[index] = watched.stand_in(*seen)
        self._seen.clear()
        return self._actions if watched.stand_in else actions
