"""The user's rule, with a copy for each environment, as codes beside each observation."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies import players
from tfagents_lite.spaces import unpacking
from tfagents_lite.spaces.advice import CODES, IS_FREE, RADIUS
from tfagents_lite.spaces.observations import MASK_KEY, Codec

SAME = 1e-5  # codes that differ by less are one action, rounded


def check(value: Any) -> Any:
    """The check of the `baseline` setting."""
    if players.is_planner(value):
        raise SettingError(
            "A planner cannot be a baseline, as it needs the simulator at every step. Clone it "
            "with tfl.collect and imitate, and pass the clone."
        )
    if value is not None and not players.is_agent(value):
        players.playable(value, role="baseline")
    return value


class Rule:
    """Whatever `evaluate` plays, as it is now. An object with memory is copied, and left alone."""

    def __init__(self, given: Any, codec: Codec, seed: int) -> None:
        given = given.policy() if players.is_agent(given) else given
        self._given = given, codec, seed
        function = players.unwatched(players.playable(given, role="baseline"))
        if isinstance(function, str):
            spaces = types.SimpleNamespace(
                observation_space=codec.observation_space, action_space=codec.actions.space
            )
            function = players.random_rule(spaces, seed)
        self.has_memory, self.ask = hasattr(function, "reset"), players.asker(function)
        self._function = function
        self._function = self.new()

    def __reduce__(self) -> tuple[Any, ...]:
        return Rule, self._given  # a worker opens an export for itself

    def new(self) -> Any:
        """For `ask`, at the start of an episode."""
        if not self.has_memory:
            return self._function
        function = players.another(self._function)
        function.reset()
        return function

    def opponent(self) -> Callable[..., Any]:
        """For one seat of one game."""
        function = self.new()

        def move(observation: Any, action_mask: Any = None) -> Any:
            mask = players.mask_in(observation, {MASK_KEY: action_mask})
            return self.ask(function, observation, mask)

        return move


class Advisor:
    """Follows several episodes, each known by a number, with a copy of the rule for each."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self._functions: dict[int, Any] = {}
        self._proposed: dict[int, Any] = {}

    def __deepcopy__(self, memo: Any) -> Advisor:
        other = Advisor(self.rule)
        is_shared = not self.rule.has_memory
        other._functions = {} if is_shared else copy.deepcopy(self._functions)
        return other

    def restart(self, episode: int) -> None:
        if self.rule.has_memory and episode in self._functions:
            self._functions[episode].reset()

    def restart_all(self) -> None:
        for episode in self._functions:
            self.restart(episode)

    def advise(
        self, codec: Codec, floats: np.ndarray, episode: int, observation: Any, mask: Any
    ) -> None:
        """Ask the rule, and write its action into the row that holds this observation."""
        assert codec.advice
        if episode not in self._functions:
            self._functions[episode] = self.rule.new()
        action = self.rule.ask(self._functions[episode], observation, mask)
        (codes,) = codec.actions.encode_one(action, "the baseline's action")
        has_masks = codec.mask_source or codec.sets
        if not codec.actions.allows(codes, codec.legal(floats) if has_masks else None):
            raise EnvError(
                f"the baseline's action {action!r:.80} is not legal in {codec.actions.space}"
            )
        limit = codec.advice.limit
        floats[codec.advice.columns][CODES] = np.minimum(np.maximum(codes, -limit), limit)
        self._proposed[episode] = players.own_action(action)

    def advise_all(self, codec: Codec, blocks: Sequence[np.ndarray]) -> None:
        """For a batch, in which each row is of another episode."""
        for row, seen in enumerate(unpacking.rows(codec, blocks)):
            self.advise(codec, blocks[0][row], row, *seen)

    def actions(
        self, codec: Codec, floats: np.ndarray, codes: np.ndarray
    ) -> tuple[list[Any], list[bool]]:
        """What these final codes mean, and whether each departs from the rule.

        An action that does not is the very one that the rule gave.
        """
        assert codec.advice
        advised = floats[:, codec.advice.columns][:, CODES]
        departs = (np.abs(codes - advised) > SAME).any(1).tolist()
        actions = codec.actions.decode(codes)
        for episode, proposed in self._proposed.items():
            if episode < len(actions) and not departs[episode]:
                actions[episode] = proposed
        return actions, departs


def trust(codec: Codec, floats: np.ndarray, radius: float, is_free: bool) -> None:
    """Write how far the agent may depart, into one row or several."""
    assert codec.advice
    advice = floats[..., codec.advice.columns]
    advice[..., RADIUS], advice[..., IS_FREE] = radius, is_free
