"""Whole episodes from fixed seeds: the same ones, whoever plays them."""

from __future__ import annotations

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tfagents_lite.data.layout import check_info_keys, check_limits, reductions
from tfagents_lite.envs.batches import Batch, EnvList
from tfagents_lite.envs.info import ALIAS, Measures, absence, number
from tfagents_lite.envs.maker import check_cases, episode_count
from tfagents_lite.envs.players import games
from tfagents_lite.envs.players.match import Match
from tfagents_lite.errors import EnvError, TrainingWarning, callers_level
from tfagents_lite.evaluation.scores import Evaluation
from tfagents_lite.settings import checks
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.system import seeding

DEFAULT_MAX_STEPS = 30_000
MAX_TENSOR_COPIES = 256
# The rows of a round's result, which has a column for each episode. The measures follow.
RETURN, LENGTH, CUT, MEASURES = range(4)


class Player(Protocol):
    def begin(self, seed: int) -> None:
        """New episodes start in every copy."""

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None: ...

    def act(self) -> Sequence[Any]:
        """An action for each copy, from what it saw last."""


@dataclasses.dataclass
class Episodes:
    """Which episodes to play, and what to measure in them. A `count` of None is 10, or `cases`'."""

    count: Any
    seed: Sequence[int]
    max_steps: int | None
    info_keys: Any
    opponent: Any = None
    cases: Any = None
    limits: Any = None
    known: Collection[str] = ()  # costs that are 0 where they do not appear
    is_quiet: bool = False

    def __post_init__(self) -> None:
        self.cases = checks.checked("cases", self.cases, check_cases)
        self.count = episode_count(self.count, self.cases, 10)
        self.seed = [checks.checked("seed", part, checks.integer(0)) for part in self.seed]
        limit = checks.optional(checks.integer())
        self.max_steps = checks.checked("max_steps", self.max_steps, limit)
        self.info_keys = reductions(checks.checked("info_keys", self.info_keys, check_info_keys))
        self.limits = checks.checked("limits", self.limits, check_limits)
        self.info_keys.update({ALIAS + key: "sum" for key in self.limits})
        self.tensor_copies = min(self.count, MAX_TENSOR_COPIES)

    def key(self, index: int) -> int:
        root, *path = self.seed
        return seeding.derive(root, seeding.Stream.EVALUATION, *path, index)

    def reset_seed(self, index: int) -> int:
        return seeding.derive(self.key(index), seeding.Stream.ENVIRONMENTS, 0, 0) % 2**31

    def options(self, index: int) -> Any:
        return self.cases[index] if self.cases else None

    def play(self, envs: Batch, make_player: Callable[[int], Player], name: str) -> Evaluation:
        """On Gymnasium's environments. Plain ones take turns, and are reset once an episode."""
        time_limit = getattr(getattr(envs.envs[0], "spec", None), "max_episode_steps", None)
        turns = [_Single([e], False) for e in envs.envs] if isinstance(envs, EnvList) else [envs]
        size = turns[0].size
        counted = 1 if self.cases else size  # all copies of a vector environment get one case
        player, measures = make_player(size), Measures(self.info_keys, size)

        def play_round(index: int, count: int, cap: int) -> np.ndarray:
            player.begin(self.key(index))
            seeds = [self.reset_seed(index * counted + copy) for copy in range(size)]
            batch = turns[index % len(turns)]
            start = functools.partial(batch.reset, seeds, self.options(index))
            return host_round(batch, start, player, measures, count, cap, name)

        return self.score(play_round, counted, time_limit, measures)

    def play_games(
        self,
        game: Any,
        make_player: Callable[[int], Player],
        make_opponent: Callable[[int], Player] | None,
        name: str,
    ) -> Evaluation:
        """The policy takes each seat in turn or, without an opponent, all of them at once."""
        size = len(games.players_of(game))
        measures, outcomes = Measures(self.info_keys, size), []
        actions = ActionCodec(games.shared_spaces(game)[1])
        players = [make_player(1), *((make_opponent or make_player)(1) for _ in range(size - 1))]

        def play_round(index: int, count: int, cap: int) -> np.ndarray:
            own = index % size if make_opponent else 0

            def choose(seat: int, observation: Any, info: Any, is_new: bool) -> Any:
                player, is_opponent = players[seat - own], make_opponent and seat != own
                if is_new:
                    player.begin(seeding.derive(self.key(index), seat, match.moves[seat]))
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
                steps = len([*match.play(self.reset_seed(index), cap, self.options(index))]) - 1
            except EnvError as error:
                raise EnvError(f"{name}, game {index}: {str(error).rstrip('.')}.") from None
            counted = [own] if make_opponent else [*match.returns]
            if make_opponent:
                best = max((r for seat, r in match.returns.items() if seat != own), default=0.0)
                outcomes.append(np.sign(match.returns[own] - best))
                steps = match.moves[own]
            found = np.array([values for seat, values in match.measured if seat in counted])
            found = np.ma.masked_invalid(
                found if len(found) else [[math.nan] * len(self.info_keys)]
            )
            total = np.mean([match.returns[seat] for seat in counted])
            return np.array([[total, steps, match.is_cut, *found.mean(0).filled(math.nan)]]).T

        result = self.score(play_round, 1, None, measures)
        seats = np.arange(len(outcomes)) % size
        return dataclasses.replace(result, seats=seats, outcomes=np.array(outcomes, np.int64))

    def score(
        self,
        play_round: Callable[[int, int, int], np.ndarray],
        size: int,
        time_limit: int | None,
        search: Any,
    ) -> Evaluation:
        """Each round counts the first episode of every copy, so short ones get no head start.

        Afterwards `search` has the info keys that are `missing`, and those `offered`.
        """
        cap = self.max_steps or max(DEFAULT_MAX_STEPS, time_limit or 0)
        counts = [min(size, self.count - i * size) for i in range(math.ceil(self.count / size))]
        rows = np.hstack([play_round(index, count, cap) for index, count in enumerate(counts)])
        info = dict(zip(self.info_keys, rows[MEASURES:], strict=True))
        missing = {*search.missing} - {ALIAS + key for key in self.known}
        for key, how in self.info_keys.items():
            if how == "sum" and key not in missing:
                info[key][np.isnan(info[key])] = 0  # the episodes before it first appeared
        for key in (key for key in self.limits if ALIAS + key in missing):
            raise EnvError(
                f"limits names {key!r}, which never appeared in info. It has held "
                f"{sorted(search.offered)[:50]}. Give the cost at every step, even if it is 0."
            )
        costs = {key: info.pop(ALIAS + key) for key in self.limits}
        problems = [" ".join(absence(missing, search.offered))] * bool(missing)
        if cut := int(rows[CUT].sum()):
            problems.append(
                f"{cut} of {self.count} episodes had not ended after max_steps={cap:,} "
                "and were cut."
            )
        for problem in () if self.is_quiet else problems:
            warnings.warn(problem, TrainingWarning, stacklevel=callers_level())
        seeds = tuple(map(self.reset_seed, range(self.count)))
        more = {"cases": self.cases, "costs": costs, "limits": self.limits}
        return Evaluation(rows[RETURN], rows[LENGTH].astype(np.int64), info, seeds, **more)


def mask_in(observation: Any, info: Mapping[str, Any]) -> Any:
    is_observed = isinstance(observation, Mapping) and MASK_KEY in observation
    return (observation if is_observed else info).get(MASK_KEY)


def _require_legal(actions: ActionCodec, action: Any, mask: Any) -> None:
    values = tree.split(actions.space, action, "action")
    codes = actions.encode([np.asarray(value)[None] for value in values])[0]
    sizes = actions.mask_sizes
    flags = np.ones(sum(sizes)) if mask is None or not sizes else actions.flatten_mask(mask)
    for code, options in zip(
        codes, np.split(flags, np.cumsum(sizes, dtype=int))[:-1], strict=False
    ):
        if code not in np.flatnonzero(options):
            raise EnvError(f"the move {action!r:.80} is illegal")


class _Single(EnvList):
    def restart(self, ended: Sequence[int]) -> Any:
        return ()


def host_round(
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
            for copy, observation, info in envs.restart(ended) if ended else ():
                player.see(copy, observation, info)
    except EnvError as error:
        when = f"step {step}" if step else "after reset"
        raise EnvError(f"{name} (environment {copy}), {when}: {str(error).rstrip('.')}.") from None
    return np.array([results[copy] for copy in range(count)], np.float64).T
