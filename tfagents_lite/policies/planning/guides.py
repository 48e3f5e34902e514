"""The policy as a search uses it: in batches, with memories that branch."""

from __future__ import annotations

import functools
from typing import Any, Protocol

import numpy as np

from tfagents_lite.policies.planning.simulators import Seen, objects
from tfagents_lite.policies.players import another, asker, own_action, random_rule, unwatched
from tfagents_lite.policies.policy import Policy, draw_noise, in_pieces, most_rows


class Guide(Protocol):
    """Memories are an array with a row for each episode."""

    has_memory: bool
    is_network: bool  # which is best asked in batches, and may explore

    def blank(self) -> np.ndarray:
        """The memory of one episode that has not begun."""

    def branched(self, memories: np.ndarray) -> np.ndarray:
        """Copies, which `act` may use up."""

    def act(
        self, seen: Seen, memories: np.ndarray, explore: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions, and the memories afterwards."""

    def views(self, seen: Seen, memories: np.ndarray) -> dict[str, np.ndarray]:
        """Each row's "value" and "action_probabilities", as far as the policy has them."""


def guide_for(policy: Any, spaces: Any, generator: np.random.Generator) -> Guide:
    """For a `playable` policy. `spaces` has an `observation_space` and an `action_space`."""
    if isinstance(policy, Policy):
        return _NetworkGuide(policy, generator)
    if not isinstance(policy, str):
        return _RuleGuide(unwatched(policy))
    return _RuleGuide(random_rule(spaces, int(generator.integers(2**62))))


class _NetworkGuide:
    def __init__(self, policy: Policy, generator: np.random.Generator) -> None:
        self._policy, self._generator = policy, generator
        self.has_memory, self.is_network = bool(policy._program.state_size), True

    def blank(self) -> np.ndarray:
        return np.zeros((1, self._policy._program.state_size), np.float32)

    def branched(self, memories: np.ndarray) -> np.ndarray:
        return memories.copy()

    def act(
        self, seen: Seen, memories: np.ndarray, explore: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        policy, noise_size = self._policy, self._policy._program.noise_size
        explore = policy._explore or (explore and noise_size > 0)  # a greedy export cannot
        codec, blocks = seen.encoded(policy._codec)
        noise = draw_noise(self._generator, len(memories), noise_size * explore)
        actor = policy._actor(codec, None, explore)
        codes, after = in_pieces(actor, blocks, memories, noise, most_rows(codec))
        return seen.decoded(codec.actions, codes), after

    def views(self, seen: Seen, memories: np.ndarray) -> dict[str, np.ndarray]:
        viewer = self._policy._viewer
        return viewer(*seen.encoded(self._policy._codec), memories) if viewer else {}


class _RuleGuide:
    """A rule with `reset` has memory, which is a copy of the rule itself."""

    def __init__(self, rule: Any) -> None:
        self._rule, self._ask = rule, asker(rule)
        self.has_memory, self.is_network = hasattr(rule, "reset"), False

    def blank(self) -> np.ndarray:
        memory = self.branched(objects([self._rule]))
        if self.has_memory:
            memory[0].reset()
        return memory

    def branched(self, memories: np.ndarray) -> np.ndarray:
        return objects([*map(another, memories)]) if self.has_memory else memories

    def act(
        self, seen: Seen, memories: np.ndarray, explore: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.has_memory:
            return seen.answered(functools.partial(self._ask, self._rule)), memories
        asked = zip(memories, seen.rows(), strict=True)
        return seen.packed([own_action(self._ask(rule, *row)) for rule, row in asked]), memories

    def views(self, seen: Seen, memories: np.ndarray) -> dict[str, np.ndarray]:
        return {}
