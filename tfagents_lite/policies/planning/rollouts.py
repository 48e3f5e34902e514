"""Rollouts: some given actions and then the policy's, on copies of the simulator."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite.policies.planning.budget import Allowance
from tfagents_lite.policies.planning.guides import Guide
from tfagents_lite.policies.planning.options import Options
from tfagents_lite.policies.planning.simulators import Branches, Listed, Present

Script = Sequence[Any]  # the first actions of a rollout, at least one


class Then(enum.Enum):
    """What a rollout does where its script ends."""

    FOLLOW = enum.auto()  # the policy
    DEVIATE = enum.auto()  # once, and then follow
    EXPLORE = enum.auto()


class Simulated(NamedTuple):
    returns: np.ndarray
    actions: list[list[Any]]  # of each rollout
    copies: Branches


@dataclasses.dataclass
class Decision:
    """What a search starts from. The memories are the policy's, around its look at this step."""

    observation: Any
    mask: Any
    action: Any  # the policy's own
    memory_before: np.ndarray
    memory_after: np.ndarray
    guide: Guide
    options: Options
    budget: Allowance
    horizon: int
    generator: np.random.Generator

    def alternatives(self, most: int) -> list[Any]:
        def explored(count: int) -> Sequence[Any]:
            if not self.guide.is_network:
                return ()
            seen = Listed([(self.observation, self.mask)] * count)
            return [*self.guide.act(seen, self.memory_before.repeat(count, 0), explore=True)[0]]

        return self.options.others(self.action, self.observation, self.mask, most, explored)

    def seeds(self, count: int) -> np.ndarray:
        return self.generator.integers(2**62, size=count)


class Lookahead:
    def __init__(self, decision: Decision, present: Present) -> None:
        self.decision, self.present = decision, present

    def on_shared_futures(self, actions: Sequence[Any], futures: int) -> np.ndarray:
        """The return of each first action in each of so many new futures, as `[action, future]`."""
        seeds, width = self.decision.seeds(futures), max(self.present.most_copies // futures, 1)
        returns = []
        for start in range(0, len(actions), width):
            some = actions[start : start + width]
            copies = self.present.copies(np.tile(seeds, len(some)))
            returns.append(self._play(copies, copies.packed(some).repeat(futures, 0)).returns)
        return np.concatenate(returns).reshape(len(actions), futures)

    def scripted(self, scripts: Sequence[Script], then: Then = Then.FOLLOW) -> Simulated:
        """One rollout for each script, with a record of its actions."""
        copies = self.present.copies(self.decision.seeds(len(scripts)))
        return self._play(copies, copies.packed([script[0] for script in scripts]), scripts, then)

    def _play(
        self,
        copies: Branches,
        actions: np.ndarray,
        scripts: Sequence[Script] = (),
        then: Then = Then.FOLLOW,
    ) -> Simulated:
        decision, guide = self.decision, self.decision.guide
        rows, returns = np.arange(len(actions)), np.zeros(len(actions))
        memories = guide.branched(decision.memory_after.repeat(len(rows), 0))
        taken: list[list[Any]] = [[] for _ in scripts]
        for step in range(1, decision.horizon + 1):
            decision.budget.check_clock()
            if scripts:
                for row, action in zip(rows.tolist(), copies.unpacked(actions), strict=True):
                    taken[row].append(action)
            rewards, ended = copies.step(rows, actions)
            returns[rows] += rewards
            if ended.any():
                rows, memories = rows[~ended], memories[~ended]
            if not len(rows):
                break
            seen = copies.seen(rows)
            if step == decision.horizon:
                returns[rows] += guide.views(seen, memories).get("value", 0.0)
                break
            actions, memories = guide.act(seen, memories, then is Then.EXPLORE)
            for place, row in enumerate(rows.tolist() if scripts else ()):
                if step < len(scripts[row]):
                    actions[place] = copies.packed([scripts[row][step]])[0]
                elif step == len(scripts[row]) and then is Then.DEVIATE:
                    (usual,) = copies.unpacked(actions[place : place + 1])
                    (here,) = copies.seen(rows[place : place + 1]).rows()
                    actions[place] = copies.packed([decision.options.other(usual, *here)])[0]
        decision.budget.spend(len(returns))
        return Simulated(returns, taken, copies)
