"""Where chance has no part: the best of many whole sequences, kept from one decision to the next.

The policy's own sequence is among them, so the plan's return is never below the policy's.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.policies.planning.budget import SearchOver
from tfagents_lite.policies.planning.halving import ROUNDING
from tfagents_lite.policies.planning.rollouts import Lookahead, Script, Then
from tfagents_lite.policies.planning.simulators import key_of

WAVE = 32  # sequences that are tried together
PARENTS = 4  # the best so far, from which new ones branch off
REPEATED = 1e-4  # how nearly a return must repeat; a network's value varies with its batch
FIRST_ACTIONS = 0.5  # the most of what is left that goes to other first actions


class Chance(Exception):
    """A simulation has drawn a random number, so that no single one tells a return."""


class ActionPlan(NamedTuple):
    """The actions that are left, which hold only if the next observation is the expected one."""

    actions: Script = ()
    expected: Hashable = None


class _Found(NamedTuple):
    total: float
    actions: Script


def choose(rollouts: Lookahead, plan: ActionPlan) -> tuple[Any, ActionPlan]:
    """The action, and the plan for the next decision. Raises `Chance`."""
    decision = rollouts.decision
    is_on_course = plan.actions and plan.expected == key_of(decision.observation)
    kept = [plan.actions] if is_on_course else []
    search = _SequenceSearch(rollouts)
    with contextlib.suppress(SearchOver):
        search.run(kept)
    first, *rest = search.best[0].actions if search.best else [*kept, [decision.action]][0]
    if not rest:
        return first, ActionPlan()
    copies, row = rollouts.present.copies(decision.seeds(1)), np.arange(1)
    copies.step(row, copies.packed([first]))
    return first, ActionPlan(rest, key_of(copies.seen(row).rows()[0][0]))


class _SequenceSearch:
    def __init__(self, rollouts: Lookahead) -> None:
        self._rollouts, self._decision = rollouts, rollouts.decision
        self.best: list[_Found] = []

    def run(self, kept: list[Script]) -> None:
        decision = self._decision
        self._try([*kept, [decision.action]][: max(self._room(), 1)])
        if not (room := self._room()):
            return
        others = decision.alternatives(math.ceil(FIRST_ACTIONS * room))
        self._try_all([[action] for action in others])
        if decision.mask is None and not decision.options.has_picks:  # so the rest stays legal
            (first, *rest), most = self.best[0].actions, math.ceil(FIRST_ACTIONS * self._room())
            others = (
                decision.options.others(first, decision.observation, None, most) if rest else []
            )
            self._try_all([[action, *rest] for action in others])
        ways = [Then.EXPLORE, Then.DEVIATE] if decision.guide.is_network else [Then.DEVIATE]
        while scripts := self._beginnings(min(self._room(), WAVE)):
            self._try(scripts, ways[0])
            ways.reverse()

    def _try_all(self, scripts: Sequence[Script]) -> None:
        for start in range(0, len(scripts), WAVE):
            if wave := scripts[start : start + min(WAVE, self._room())]:
                self._try(wave)

    def _beginnings(self, count: int) -> list[Script]:
        """Of the best sequences, cut at random."""
        parents = [found.actions for found in self.best if len(found.actions) > 1]
        generator = self._decision.generator
        chosen = (parents[generator.integers(len(parents))] for _ in range(count * bool(parents)))
        return [actions[: int(generator.integers(1, len(actions)))] for actions in chosen]

    def _try(self, scripts: Sequence[Script], then: Then = Then.FOLLOW) -> None:
        returns, actions, copies = self._rollouts.scripted(scripts, then)
        best = self.best[:]
        for row, total in enumerate(returns.tolist()):
            is_new = not any(math.isclose(total, x.total, rel_tol=ROUNDING) for x in best)
            if is_new and (len(best) < PARENTS or total > best[-1].total):
                if copies.has_drawn(row):
                    raise Chance
                best = sorted([*best, _Found(total, actions[row])], key=lambda x: -x.total)[
                    :PARENTS
                ]
        is_news = not self.best or best[0] is not self.best[0]
        if is_news and self._decision.budget.room():
            self._require_repeatable(best[0])
        self.best = best

    def _require_repeatable(self, found: _Found) -> None:
        """Chance may come from outside the copy, as with a generator that `step` makes anew."""
        (again,) = self._rollouts.scripted([found.actions]).returns
        if not math.isclose(again, found.total, rel_tol=REPEATED, abs_tol=REPEATED):
            raise Chance

    def _room(self) -> int:
        """One simulation is kept for a repeat."""
        return max(self._decision.budget.room() - 1, 0)
