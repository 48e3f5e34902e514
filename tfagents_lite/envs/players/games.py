"""Recognising a PettingZoo game, and reading it with checks."""

from __future__ import annotations

import collections
import copy
import difflib
import functools
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfagents_lite.envs.info import ABSENT, number
from tfagents_lite.errors import EnvError, first_line, import_extra

TURNS, PARALLEL = "aec", "parallel"
PREFIXES = f"{TURNS}/", f"{PARALLEL}/"


class Outcome(NamedTuple):
    """What a player has got since its last move, as a Gymnasium `step` returns it."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Mapping[str, Any]


def kind_of(env: Any) -> str | None:
    if zoo := sys.modules.get("pettingzoo"):
        if isinstance(env, zoo.AECEnv):
            return TURNS
        if isinstance(env, zoo.ParallelEnv):
            return PARALLEL
    return None


def known_ids() -> list[str]:
    """Empty until PettingZoo has been imported."""
    zoo = sys.modules.get("pettingzoo")
    return [f"{k}/{name}" for k in (TURNS, PARALLEL) for name in getattr(zoo, f"{k}_registry", ())]


def factory_of_id(text: str, kwargs: Mapping[str, Any]) -> tuple[str, Callable[..., Any]]:
    """For "aec/" or "parallel/" and an id in PettingZoo's registry."""
    zoo, (kind, _, name) = import_extra("pettingzoo", "pettingzoo"), text.partition("/")
    try:
        spec = zoo.spec(kind, name)
    except Exception:
        nearest = difflib.get_close_matches(text, known_ids(), n=1)
        raise EnvError(
            f"PettingZoo has no {kind} game {name!r}. "
            + (f"Did you mean {nearest[0]!r}? " if nearest else "")
            + f'If a module registers it, import that first or write "module:{text}".'
        ) from None
    return f"{kind}/{spec.id}", functools.partial(_make, kind, spec, **kwargs)


def _make(kind: str, spec: Any, /, **kwargs: Any) -> Any:
    zoo = sys.modules["pettingzoo"]
    try:
        return zoo.make(kind, spec, **kwargs)
    except (TypeError, zoo.env_registry.exceptions.FailedToImport) as error:
        raise EnvError(f"Cannot make {spec.id}: {first_line(error)}") from error


def players_of(game: Any) -> list[Any]:
    players = list(getattr(game, "possible_agents", ()))
    if not players:
        raise EnvError("List every player who can ever take part in the game's possible_agents.")
    return players


def shared_spaces(game: Any) -> tuple[Any, Any]:
    """The observation space and the action space, which all players must have alike."""
    first, *others = players_of(game)
    suffix = "ParallelV1" if kind_of(game) == PARALLEL else "V1"
    for name, remedy in [
        ("observation_space", "PadObservations"),
        ("action_space", "PadActionSpace"),
    ]:
        space_of = getattr(game, name)
        if not callable(space_of):
            raise EnvError(f"A PettingZoo game's {name} must be a method that takes the player.")
        for other in others:
            if space_of(other) != space_of(first):
                raise EnvError(
                    f"All players share one policy, but the {name} of {first!r} is "
                    f"{space_of(first)} and that of {other!r} is {space_of(other)}. Make them "
                    f"equal, as with wrappers=[pettingzoo.utils.wrappers.{remedy}{suffix}]."
                )
    return game.observation_space(first), game.action_space(first)


class Turns:
    """One turn-based game from its reset, with an account of its own of what each is `owed`."""

    def __init__(self, game: Any, **arguments: Any) -> None:
        self._game = game
        self.owed: dict[Any, float] = collections.defaultdict(float)
        game.reset(**arguments)
        self.owed.update(game._cumulative_rewards)

    def last(self) -> Outcome:
        """For the player whose turn it is."""
        observation, reward, terminated, truncated, info = self._game.last()
        player, reward = self._game.agent_selection, number("reward", reward)
        if not math.isclose(reward, paid := self.owed.pop(player, 0.0), rel_tol=1e-4, abs_tol=1e-4):
            raise EnvError(
                f"last() gives {player!r} a reward of {reward:g}, but `rewards` has paid it "
                f"{paid:g} since its move. In step, set _cumulative_rewards[agent] = 0 for the "
                "mover, fill rewards anew for everyone, and call _accumulate_rewards()"
            )
        self._is_out = terminated or truncated
        is_gone = terminated and observation is None
        return Outcome(
            ABSENT if is_gone else observation, reward, terminated, truncated, info or {}
        )

    def step(self, action: Any) -> None:
        """After `last`. The action is None for a player who has finished."""
        game, player = self._game, self._game.agent_selection
        game.step(action)
        if self._is_out and player in game.agents:
            raise EnvError(
                f"{player!r} has finished, but is still in agents after step(None). Begin step "
                "with: if it has terminated or been truncated, return self._was_dead_step(action)"
            )
        for paid, reward in _checked(game, game.rewards).items():
            self.owed[paid] += reward


def reset_arguments(seed: int | None, options: Any) -> dict[str, Any]:
    """Options only where there are any, and as a copy, which `reset` may use up."""
    return {"seed": seed} if options is None else {"seed": seed, "options": copy.deepcopy(options)}


Starts = dict[Any, tuple[Any, Mapping[str, Any]]]
Paid = dict[Any, float]


def begin(game: Any, **arguments: Any) -> Starts:
    """Reset a parallel game. Gives the observation and info of each player who is to move."""
    result = game.reset(**arguments)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
        raise EnvError("reset must return (observations, infos), each a dict by player")
    if not game.agents:
        raise EnvError("reset left no player in agents")
    return _starts(game, game.agents, *result)


def advance(game: Any, actions: Mapping[Any, Any]) -> tuple[dict[Any, Outcome], Starts, Paid]:
    """Step a parallel game. Gives the movers' outcomes, who moves next, and what others got."""
    result = game.step(dict(actions))
    if not (isinstance(result, tuple) and [isinstance(x, Mapping) for x in result] == [True] * 5):
        raise EnvError(
            "step must return (observations, rewards, terminations, truncations, infos), each a "
            "dict by player"
        )
    observations, rewards, terminations, truncations, infos = result
    listed, outcomes, paid = set(game.agents), {}, _checked(game, rewards)
    for player in actions:
        truncated = truncations.get(player, False)
        # One that has left without a flag has no future either.
        terminated = terminations.get(player, False) or not (truncated or player in listed)
        if player not in observations and not terminated:
            raise EnvError(f"step gave no observation for {player!r}")
        observation, info = observations.get(player, ABSENT), infos.get(player) or {}
        outcomes[player] = Outcome(observation, paid.pop(player, 0.0), terminated, truncated, info)
    # Some games go on listing those who have finished.
    moving = [
        player
        for player in game.agents
        if not (terminations.get(player) or truncations.get(player))
        and (player in observations or player in actions)
    ]
    return outcomes, _starts(game, moving, observations, infos), paid


def _checked(game: Any, rewards: Mapping[Any, Any]) -> Paid:
    """Those that are not 0."""
    paid = {p: value for p, reward in rewards.items() if (value := number("reward", reward))}
    for stranger in paid.keys() - set(game.possible_agents):
        raise EnvError(f"rewards pays {stranger!r}, who is not in possible_agents")
    return paid


def _starts(game: Any, players: Any, observations: Any, infos: Any) -> Starts:
    possible = set(game.possible_agents)
    for player in players:
        if player not in possible:
            raise EnvError(f"{player!r} is in agents, but not in possible_agents")
        if player not in observations:
            raise EnvError(f"there is no observation for {player!r}, who is in agents")
    return {player: (observations[player], infos.get(player) or {}) for player in players}
