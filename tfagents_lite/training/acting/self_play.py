"""The opponents in a turn-based game: the agent's policy as it is and as it was, or its rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.envs.players.seat import Opponent
from tfagents_lite.parts.state import Kind, Stateful, variable
from tfagents_lite.policies.baseline.rule import Rule
from tfagents_lite.policies.policy import Policy
from tfagents_lite.training.acting.actors import Acting
from tfagents_lite.training.learner.holdings import state_of

COPIES = 8
PAST_SHARE = 0.5  # of the games
MIN_GAP = 1000  # steps between two copies


class PastCopies(Stateful):
    """Copies of the weights that acting reads, spread evenly over training from its first step."""

    kind = Kind.PER_ENV  # a file may be loaded for another game, or for none

    def __init__(self, acting: Callable[[], Acting]) -> None:
        self._acting, choosing = acting, acting().choosing
        read = {*map(id, choosing.weights)}
        states = (s for s in state_of(choosing.agent) if id(s.keras_variable) in read)
        self._weights: dict[str, Any] = {state.name: state.keras_variable for state in states}
        self._stacks = {
            name: variable([COPIES, *weight.shape], dtype=weight.dtype)
            for name, weight in self._weights.items()
        }
        self._taken = variable([COPIES], -1, tf.int64)  # the step of each; -1 for none
        self._times: list[int] = []
        self._policies: dict[int | None, Policy] = {}  # by slot, which is None for the present

    def named_state(self) -> Mapping[str, Any]:
        return {"taken": self._taken, "weights": self._stacks}

    def prepare(self, weights: np.ndarray, steps: int) -> None:
        """Before each rollout, with the weights that act in it. Those are empty for a large one."""
        choosing = self._acting().choosing
        present = weights.copy() if len(weights) else choosing.read()
        generator = np.random.default_rng(0)  # each game brings its own
        self._policies[None] = Policy(choosing.codec, self._acting(), present, True, generator)
        self._times = self._times or self._taken.numpy().tolist()
        latest = max(self._times)
        if latest < 0 or steps - latest >= max(MIN_GAP, steps // (2 * COPIES)):
            slot = vacancy(self._times, steps)
            # Not from the variables: with `overlap`, another thread is changing those.
            values = {id(weight): value for weight, value in choosing.values(present)}
            for name, weight in self._weights.items():
                self._stacks[name][slot].assign(values.get(id(weight), weight.value))
            self._taken[slot].assign(steps)
            self._times[slot] = steps
            self._policies.pop(slot, None)

    def draw(self, generator: np.random.Generator) -> Opponent:
        """For one game."""
        slot = None
        if generator.random() < PAST_SHARE:
            slot = int(generator.integers(COPIES - self._times.count(-1)))
        return functools.partial(self.policy(slot)._anew, True, generator)

    def policy(self, slot: int | None) -> Policy:
        if slot not in self._policies:
            then = [(w, self._stacks[name][slot].numpy()) for name, w in self._weights.items()]
            choosing = self._acting().choosing
            now = choosing.values(self._policies[None]._weights)  # such as today's exploration
            self._policies[slot] = self._acting().policy([*now, *then])
        return self._policies[slot]


class RuleOpponents:
    """An agent with a baseline plays against that, so that its returns compare with the rule's."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule

    def prepare(self, weights: np.ndarray, steps: int) -> None:
        """The rule never changes."""

    def draw(self, generator: np.random.Generator) -> Opponent:
        return self._rule.opponent


def vacancy(times: Sequence[int], now: int) -> int:
    """An empty slot, or else the one whose loss leaves the smallest gap. The oldest stays."""
    if -1 in times:
        return times.index(-1)
    line = np.array([*sorted(times), now])
    return times.index(line[1 + np.argmin(line[2:] - line[:-2])])
