"""Several policies play the same whole episodes, a batch at a time, while a budget lasts."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfagents_lite.experiments.running.spending import NOTHING, Account, Budget, Overspent, enforced
from tfagents_lite.experiments.solving.probing import quietly
from tfagents_lite.policies.scores import Evaluation, joined
from tfagents_lite.system import seeding

MOST_EPISODES = 2000
ENDLESS = 200_000  # steps; an episode with no time limit is not waited for any longer
BATCHES = 16  # at least, in a series, where it has the episodes: a lost one then costs little
# `evaluate` with a policy bound to it. It takes `episodes` or `cases`, `seed` and `max_steps`.
Contestant = Callable[..., Evaluation]


@dataclasses.dataclass(frozen=True)
class Played:
    evaluation: Evaluation
    cost: Budget


@dataclasses.dataclass
class Sheet:
    """The batches that all have played, and what ended the series, if not its plan."""

    batches: dict[str, list[Played]]
    is_overspent: bool = False
    errors: list[Exception] = dataclasses.field(default_factory=list)
    has_failed: bool = False  # twice, on the same episodes
    interruption: BaseException | None = None

    @property
    def scores(self) -> dict[str, Evaluation]:
        played = {name: [b.evaluation for b in own] for name, own in self.batches.items() if own}
        return {name: joined(evaluations) for name, evaluations in played.items()}

    @property
    def episode_cost(self) -> Budget:
        """Of one episode of each contestant."""
        spent = sum((batch.cost for own in self.batches.values() for batch in own), NOTHING)
        return spent * (1 / len(next(iter(self.scores.values())).returns))

    def is_cut(self, name: str) -> bool:
        return any(batch.evaluation.cut.any() for batch in self.batches[name])


@dataclasses.dataclass(frozen=True)
class Series:
    """Up to `episodes`, in batches of `size`. The first batch is cut at `first_cap` steps.

    So a task that never ends still gets a figure. Later ones may take all that is left.
    """

    seed: int
    episodes: int
    size: int
    first_cap: int
    time_limit: int | None = None
    players: int = 1
    cases: Sequence[Mapping[str, Any]] = ()

    def play(
        self,
        contestants: Mapping[str, Contestant],
        budget: Budget,
        most: Budget,
        played: Mapping[str, Played] | None = None,
    ) -> Sheet:
        """A further batch starts only if it should fit in `budget`, and all ends at `most`.

        `played` has first batches that need not be played again.
        """
        sheet, account = Sheet({name: [] for name in contestants}), Account(budget)
        costs = list[Budget]()
        try:
            with quietly(), enforced(most):
                for index in range(math.ceil(self.episodes / self.size)):
                    if index and account.left.affords(_pessimistic(costs)) < 1:
                        break
                    row = dict(played or {}) if not index else {}
                    for name, contestant in contestants.items():
                        row[name] = row.get(name) or self._twice(contestant, index, sheet)
                    for name in contestants:
                        sheet.batches[name].append(row[name])
                    costs.append(sum((row[name].cost for name in contestants), NOTHING))
                    if any(map(sheet.is_cut, contestants)):
                        break
        except Overspent:
            sheet.is_overspent = True
        except Exception as error:
            sheet.errors, sheet.has_failed = [*sheet.errors, error], True
        except BaseException as interruption:
            sheet.interruption = interruption
            count = min(map(len, sheet.batches.values()))
            sheet.batches = {name: own[:count] for name, own in sheet.batches.items()}
        return sheet

    def _twice(self, contestant: Contestant, index: int, sheet: Sheet) -> Played:
        """The same episodes again, since leaving out those that fail could flatter a policy."""
        try:
            return self._once(contestant, index)
        except Exception as error:
            sheet.errors.append(error)
        return self._once(contestant, index)

    def _once(self, contestant: Contestant, index: int) -> Played:
        start, account = index * self.size, Account(Budget())
        stop = min(start + self.size, self.episodes)
        wanted = {"cases": self.cases[start:stop]} if self.cases else {"episodes": stop - start}
        longest = self.time_limit + 1 if self.time_limit else ENDLESS
        cap = max(ENDLESS, longest) if index else min(self.first_cap, longest)
        seed = seeding.derive(self.seed, index) % 2**31
        # A game's cap counts every player's moves, and its lengths only the policy's.
        evaluation = contestant(**wanted, seed=seed, max_steps=cap * self.players)
        return Played(evaluation, account.spent)


def batch_size(episodes: float, smallest: int) -> int:
    """`smallest` times a power of two, so that a compiled evaluation meets few sizes."""
    return smallest * 2 ** int(math.log2(max(min(episodes, MOST_EPISODES) / BATCHES / smallest, 1)))


def _pessimistic(costs: Sequence[Budget]) -> Budget:
    """What another batch may cost: the most so far, and their range again."""
    steps = [cost.steps for cost in costs]
    seconds = [cost.seconds for cost in costs[1:] or costs]  # the first may have had to compile
    return Budget(2 * max(steps) - min(steps), 2 * max(seconds) - min(seconds))
