"""The problems as Stable-Baselines3 needs them: one vector in, and any action legal."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.decisions.problem import Problem, SetProblem


class AsVectors(gymnasium.Wrapper):
    """Sets are padded, and the mask is observed. An illegal choice becomes the next legal one.

    A limit becomes a penalty of `price` for each unit of cost. A graph is shown as its nodes and
    its adjacency matrix, and a choice beside an amount is the highest of some scores.
    """

    def __init__(self, env: Problem, price: float = 0.0) -> None:
        super().__init__(env)
        self._price, self._rows = price, env.sizes[-1] if isinstance(env, SetProblem) else 0
        self._is_mixed = not self._rows and isinstance(env.action_space, spaces.Dict)
        if self._rows:
            self.action_space = spaces.Discrete(self._rows)
        elif self._is_mixed:
            self.action_space = spaces.Box(-1, 1, (1 + env.action_space["supplier"].n,))
        elif isinstance(env.action_space, spaces.Box):
            self.action_space = spaces.Box(-1, 1, env.action_space.shape)
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset(seed=0)[0].shape)

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        return self._vector(observation, info), info

    def step(self, action: Any) -> Any:
        observation, reward, *ends, info = self.env.step(self._action(action))
        penalised = reward - self._price * info.get("cost", 0.0)
        return self._vector(observation, info), penalised, *ends, {**info, "reward": reward}

    def _action(self, action: Any) -> Any:
        space, legal = self.env.action_space, np.flatnonzero(self._mask)
        if self._is_mixed:
            supplier = legal[np.argmax(action[1:][legal])]
            return {"supplier": supplier, "amount": _scaled(action[:1], space["amount"])}
        if isinstance(space, spaces.Box):
            return _scaled(action, space)
        return int(legal[legal.searchsorted(action) % len(legal)] if len(legal) else action)

    def _vector(self, observation: Any, info: dict[str, Any]) -> np.ndarray:
        self._mask = np.asarray(info.get("action_mask", ()))
        if not self._rows:
            parts = [spaces.flatten(self.env.observation_space, observation), self._mask]
            return np.concatenate(parts, dtype=np.float32)
        fields = dict(observation)
        rows = fields.pop(self.env.field)
        if isinstance(rows, spaces.GraphInstance):
            adjacency = np.zeros((len(rows.nodes), self._rows))
            adjacency[tuple(np.reshape(rows.edge_links, (-1, 2)).T)] = 1
            rows = np.hstack([rows.nodes, adjacency])
        self._mask = self._mask if "action_mask" in info else np.ones(len(rows))
        table = np.zeros((self._rows, rows.shape[1] + 1))
        table[: len(rows)] = np.column_stack([rows, self._mask])
        return np.concatenate([table, *fields.values()], None, dtype=np.float32)


class Against(gymnasium.Env):
    """A game for two as one seat meets it. Seats alternate with the episodes' seeds."""

    def __init__(self, game: Any, opponent: Any) -> None:
        self._game, self._opponent, first = game, opponent, game.possible_agents[0]
        self.observation_space = game.observation_space(first)["observation"]
        self.action_space = game.action_space(first)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._game.reset()
        self._player = self._game.possible_agents[self.np_random.integers(2)]
        observation, *_, info = self._after_the_opponent()
        return observation, info

    def step(self, action: int) -> Any:
        self._game.step(action)
        return self._after_the_opponent()

    def _after_the_opponent(self) -> Any:
        game, player = self._game, self._player
        if game.agent_selection != player and not game.terminations[player]:
            game.step(self._opponent(game.observe(game.agent_selection)))
        seen = game.observe(player)
        info = {"action_mask": seen["action_mask"]}
        return seen["observation"], game.rewards[player], game.terminations[player], False, info


def _scaled(codes: np.ndarray, space: spaces.Box) -> np.ndarray:
    return space.low + (np.clip(codes, -1, 1) + 1) / 2 * (space.high - space.low)
