"""Which episodes to play, from fixed seeds: the same ones, whoever plays them."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfagents_lite.data.layout import check_info_keys, check_limits, reductions
from tfagents_lite.envs.info import ALIAS, absence
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning, callers_level
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.settings import checks
from tfagents_lite.system import seeding

DEFAULT_MAX_STEPS = 30_000
MAX_TENSOR_COPIES = 256
# The rows of a round's result, which has a column for each episode. The measures follow.
RETURN, LENGTH, CUT, MEASURES = range(4)


class InfoSearch(Protocol):
    missing: set[str]  # the keys that were never found in `info`
    offered: set[str]  # and those that were there instead


class Rounds(NamedTuple):
    """A way to play episodes, `size` at a time."""

    play: Callable[[int, int, int], np.ndarray]  # (the round's index, its episodes, most steps)
    size: int
    time_limit: int | None
    search: InfoSearch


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

    def score(self, rounds: Rounds) -> Evaluation:
        """Each round counts the first episode of every copy, so short ones get no head start."""
        play_round, size, time_limit, search = rounds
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
        more = {"cases": self.cases, "costs": costs, "limits": self.limits, "cut": rows[CUT] > 0}
        return Evaluation(rows[RETURN], rows[LENGTH].astype(np.int64), info, seeds, **more)


def check_cases(value: Any) -> tuple[Mapping[str, Any], ...]:
    """The check of `cases`. None gives none."""
    is_list = isinstance(value, Iterable) and not isinstance(value, Mapping)
    listed = tuple(value) if is_list else ()
    if value is not None and not (listed and all(isinstance(case, Mapping) for case in listed)):
        raise checks.Wanted(
            'a list with a dict of reset\'s options for each episode, such as [{"day": 3}] or '
            'table.to_dict("records")'
        )
    return listed


def episode_count(episodes: Any, cases: Sequence[Any], default: int) -> int:
    episodes = checks.checked("episodes", episodes, checks.optional(checks.integer()))
    if cases and episodes not in (None, len(cases)):
        raise SettingError(f"Each of the {len(cases)} cases is one episode; drop episodes=.")
    return len(cases) or episodes or default
