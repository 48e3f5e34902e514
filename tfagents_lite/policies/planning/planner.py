"""`Planner`, and the form in which the one player steps it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.envs.players import games
from tfagents_lite.errors import SettingError
from tfagents_lite.policies.planning.answers import Answers
from tfagents_lite.policies.planning.episode import Episode, Method, tensor_batch_in
from tfagents_lite.policies.planning.futures import futures_of
from tfagents_lite.policies.planning.simulators import mask_method
from tfagents_lite.policies.players import Player, is_agent, is_planner, mask_in, playable
from tfagents_lite.settings import checks
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.system import seeding

SIMULATIONS = 100
MOST_STEPS = 1000  # of a rollout, unless `horizon` says otherwise


class Planner:
    """Improves a policy at each decision, by trying actions on copies of the environment.

    `tfl.evaluate`, `tfl.collect` and `tfl.record` take it as a policy, and games as an opponent.
    The environment needs a method `resample()`, which redraws all that the decision maker cannot
    know, unless it is `fully_observed`.

    Args:
        policy: whatever `tfl.evaluate` plays. An agent's policy and value are frozen as they are.
        simulations: the most for one decision. 100, unless there are `seconds`.
        seconds: the most for one decision, by the clock.
        horizon: the steps after which a rollout is cut, and closed with an agent's value. By
            default it plays to the episode's end, or for 1,000 steps.
        fully_observed: your word that the environment holds nothing that the decision maker
            cannot know, apart from its random generators.
        seed: for `act`. In `evaluate`, `collect` and `record`, their own seed takes its place.
    """

    def __init__(
        self,
        policy: Any,
        simulations: int | None = None,
        *,
        seconds: float | None = None,
        horizon: int | None = None,
        fully_observed: bool = False,
        seed: int | None = None,
    ) -> None:
        if is_planner(policy):
            raise SettingError("A planner cannot improve a planner. Give that more simulations.")
        if is_agent(policy) and getattr(policy, "limits", None):
            raise SettingError(
                "A planner raises the return whatever the costs, so it would break this agent's "
                "limits. Plan with agent.policy(), on an environment whose reward holds the costs."
            )
        count, duration = checks.optional(checks.integer()), checks.number(above=True)
        simulations = checks.checked("simulations", simulations, count)
        seconds = checks.checked("seconds", seconds, checks.optional(duration))
        self._method = Method(
            playable(policy),
            simulations or (None if seconds else SIMULATIONS),
            seconds,
            checks.checked("horizon", horizon, count) or MOST_STEPS,
            checks.checked("fully_observed", fully_observed, checks.flag),
        )
        seed = checks.checked("seed", seed, checks.optional(checks.integer(0)))
        self._generator = np.random.default_rng() if seed is None else _generator(seed)
        self._episodes: dict[Any, tuple[Any, Episode]] = {}  # by player, with its action space

    def act(self, env: Any, observation: Any, *, action_mask: Any = None) -> Any:
        """An action for the present state of `env`, which is left as it is.

        `observation` is its latest. Pass `action_mask` where `info` holds it. In a game, the
        action is for the player whose turn it is.
        """
        self._method.require_plannable(env)
        if action_mask is None:
            action_mask = _present_mask(env, observation)
        is_game = games.kind_of(env)
        seat = env.agent_selection if is_game else None
        space = env.action_space(seat) if is_game else env.action_space
        known, episode = self._episodes.get(seat, (None, None))
        if episode is None or (known is not space and known != space):
            episode = Episode(self._method, env, self._generator, Answers())
            self._episodes[seat] = space, episode
        return episode.decide(env, observation, action_mask)

    def reset(self) -> None:
        """Call it as each episode starts: it forgets its plan, and the policy's memory."""
        self._episodes.clear()

    def __repr__(self) -> str:
        method = self._method
        bounds = {"simulations": method.simulations, "seconds": method.seconds}
        return f"Planner({', '.join(f'{name}={x}' for name, x in bounds.items() if x)})"

    def _player(self, size: int) -> Player:
        return _PlannerPlayer(self._method, size)


class _PlannerPlayer:
    def __init__(self, method: Method, size: int) -> None:
        self._method, self._actions = method, [None] * size
        self._env: Any = None
        self._answers = Answers()
        self._waiting: dict[int, tuple[Any, Any]] = {}

    def attend(self, env: Any) -> None:
        if env is not self._env:
            self._method.require_plannable(env)
            if not tensor_batch_in(env):
                with futures_of(env, 0, True):  # a refusal comes before a plant is even reset
                    pass
        self._env = env

    def begin(self, seed: int) -> None:
        if self._env is None:
            raise SettingError("A planner needs a simulator, and there is none here.")
        self._generator, self._episodes = _generator(seed), dict[int, Episode]()
        self._waiting.clear()

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None:
        self._waiting[copy] = observation, mask_in(observation, info)

    def act(self) -> Sequence[Any]:
        for copy, seen in self._waiting.items():
            if copy not in self._episodes:  # only now, as reset may have replaced the spaces
                means = self._generator, self._answers
                self._episodes[copy] = Episode(self._method, self._env, *means)
            self._actions[copy] = self._episodes[copy].decide(self._env, *seen, copy)
        self._waiting.clear()
        return self._actions


def _generator(seed: int) -> np.random.Generator:
    """Apart from that of an environment with the same seed."""
    return np.random.default_rng(seeding.derive(seed, seeding.Stream.ACTING, 1))


def _present_mask(env: Any, observation: Any) -> Any:
    if games.kind_of(env):
        return mask_in(observation, env.infos.get(env.agent_selection) or {})
    if (batch := tensor_batch_in(env)) and batch.state is not None:
        masks = batch.env.action_mask(batch.state)
        info = {} if masks is None else {MASK_KEY: np.asarray(masks, np.int8)[0]}
        return mask_in(observation, info)
    method = mask_method(env)
    return method() if method else mask_in(observation, {})
