"""A policy that asks a rule first, and then decides whether and how far to depart from it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.policies import batching
from tfagents_lite.policies.baseline.rule import Advisor, Rule, trust
from tfagents_lite.policies.players import mask_in
from tfagents_lite.policies.policy import Policy, chosen_rows
from tfagents_lite.spaces.advice import CODES
from tfagents_lite.spaces.observations import MASK_KEY, Codec


class BaselinePolicy:
    """The policy of an agent with a `baseline`. It is called, batched and reset as a `Policy` is.

    `trust_region` is how far it may depart from the rule. At 0 it is the rule.
    """

    def __init__(self, own: Policy, rule: Rule, trust_region: float, departs: bool = False) -> None:
        """The codes of `own` are an agent's, unless its program `departs` by itself."""
        self._own, self._advisor, self._departs = own, Advisor(rule), departs
        self.trust_region, self._rows = trust_region, 1

    @property
    def trained_range(self) -> dict[str, tuple[float, float]]:
        return self._own.trained_range

    @property
    def drift(self) -> dict[str, int]:
        return self._own.drift

    @property
    def observations_seen(self) -> int:
        return self._own.observations_seen

    def __call__(self, observation: Any, *, action_mask: Any = None) -> Any:
        codec, blocks = self._own._taken(lambda x: x.pack(observation, action_mask))
        advisor, mask = self._current(), mask_in(observation, {MASK_KEY: action_mask})
        advisor.advise(codec, blocks[0][0], 0, observation, mask)
        codes = self._codes(codec, blocks, self._own._explore)
        return advisor.actions(codec, blocks[0], codes)[0][0]

    def act_batch(
        self, observations: Any, *, action_masks: Any = None, explore: bool | None = None
    ) -> Any:
        """As `Policy.act_batch`. Each row has its own copy of a rule with memory."""
        own = self._own
        codec, blocks = own._taken(lambda x: batching.pack(x, observations, action_masks))
        actions, self._rows = codec.actions, len(blocks[0])
        codes = np.zeros((0, actions.width), np.float32)
        if self._rows:
            self._current().advise_all(codec, blocks)
            codes = self._codes(codec, blocks, own._explore if explore is None else bool(explore))
        return batching.join(actions.space, (leaf.decode(codes) for leaf in actions.leaves))

    def reset(self, rows: Any = None) -> None:
        """Forget the memory of the agent and of the rule: all of it, or that of `rows`."""
        self._own.reset(rows)
        if rows is None:
            self._advisor.restart_all()
        elif self._advisor.rule.has_memory and np.size(rows):
            for row in np.arange(self._rows)[chosen_rows(np.asarray(rows), self._rows)]:
                self._advisor.restart(int(row))

    def __deepcopy__(self, memo: Any) -> BaselinePolicy:
        other = copy.copy(self)
        other._own, other._advisor = copy.deepcopy(self._own), copy.deepcopy(self._advisor)
        return other

    def _anew(self, explore: bool, generator: np.random.Generator) -> BaselinePolicy:
        own = self._own._anew(explore, generator)
        return BaselinePolicy(own, self._advisor.rule, self.trust_region, self._departs)

    def _unwatched(self) -> BaselinePolicy:
        other = copy.copy(self)
        other._own = self._own._unwatched()
        return other

    def _current(self) -> Advisor:
        """Without memory nothing is kept between calls, so threads can share the policy."""
        return self._advisor if self._advisor.rule.has_memory else Advisor(self._advisor.rule)

    def _codes(self, codec: Codec, blocks: Sequence[np.ndarray], explore: bool) -> np.ndarray:
        assert codec.advice
        advice = blocks[0][:, codec.advice.columns]
        if not self.trust_region:
            return advice[:, CODES]
        trust(codec, blocks[0], self.trust_region, True)
        codes = self._own._codes(codec, blocks, explore)
        return codes if self._departs else codec.advice.departed(advice, codes)


AnyPolicy = Policy | BaselinePolicy
