"""From the arguments of `compare` to its cells: one agent on one environment."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tfagents_lite.errors import SettingError
from tfagents_lite.settings import presets
from tfagents_lite.settings.declaring import resolve

if TYPE_CHECKING:
    from tfagents_lite.agent import Agent


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    label: str
    agent: type[Agent]
    env_name: str
    env: Any
    settings: dict[str, Any]
    steps: int
    episodes: int
    preset: bool
    spec: EnvSpec | None  # another process does not know the ids that the user registered here


def built_in_agents() -> dict[str, type[Agent]]:
    module = importlib.import_module("tfagents_lite.agents")
    return {name: getattr(module, name) for name in module.__all__}


def agent_class(agent: Any) -> type[Agent]:
    """A class from itself or from its name, in which case, "-" and "_" do not matter."""
    known = built_in_agents()
    if isinstance(agent, str):
        plain = agent.strip().lower().replace("_", "").replace("-", "")
        agent = {name.lower(): cls for name, cls in known.items()}.get(plain, agent)
    base = importlib.import_module("tfagents_lite.agent").Agent
    if not (isinstance(agent, type) and issubclass(agent, base)):
        raise SettingError(
            f"An agent must be one of {', '.join(known)} or a subclass of Agent; got {agent!r:.80}."
        )
    return agent


def make_cells(
    agents: Any,
    envs: Any,
    shared: Mapping[str, Any],
    steps: int | None,
    episodes: int,
    use_presets: bool,
) -> list[Cell]:
    entrants = _entrants(agents)
    for name in shared:
        if not any(name in cls.declared for cls, _ in entrants.values()):
            resolve(next(iter(entrants.values()))[0], {name: None})  # raises, with advice
    cells = []
    for env_name, env in _environments(envs).items():
        spec = gymnasium.registry.get(env) if isinstance(env, str) else None
        for label, (cls, own) in entrants.items():
            given = {**{n: v for n, v in shared.items() if n in cls.declared}, **own}
            if "seed" in given:
                raise SettingError("compare sets each run's seed; choose them with seeds.")
            found = use_presets and isinstance(env, str) and presets.find(cls.__name__, env, given)
            budget, settings = found or (None, given)
            if (budget := steps or budget) is None:
                raise SettingError(f"{label} on {env_name} uses no preset, so it needs steps.")
            cells.append(
                Cell(label, cls, env_name, env, settings, budget, episodes, bool(found), spec)
            )
    return cells


def _entrants(agents: Any) -> dict[str, tuple[type[Agent], dict[str, Any]]]:
    if not isinstance(agents, Mapping):
        classes = [agent_class(agent) for agent in _listed(agents)]
        agents = _named([(cls.__name__, cls) for cls in classes], "agents")
    entrants = {}
    for label, entry in agents.items():
        agent, *rest = _listed(entry) or [None]
        if len(rest) > 1 or not all(isinstance(own, Mapping) for own in rest):
            raise SettingError(f"agents[{label!r}] must be a class or a (class, settings) pair.")
        entrants[str(label)] = agent_class(agent), dict(*rest)
    if not entrants:
        raise SettingError("compare needs at least one agent.")
    return entrants


def _environments(envs: Any) -> Mapping[str, Any]:
    if not isinstance(envs, Mapping):
        names = [
            (env if isinstance(env, str) else getattr(env, "__name__", "environment"), env)
            for env in _listed(envs)
        ]
        envs = _named(names, "envs")
    if not envs:
        raise SettingError("compare needs at least one environment.")
    for env in envs.values():
        # A TensorFlow environment holds no state, so runs can share one.
        if not (isinstance(env, str) or callable(env) or hasattr(env, "observe")):
            raise SettingError(
                f"Each run builds its own environment: pass an id or a factory, not {env!r:.80}."
            )
    return {str(name): env for name, env in envs.items()}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _named(pairs: list[tuple[str, Any]], what: str) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise SettingError(f"Two {what} have the same name. Drop one, or name them in a dict.")
    return dict(pairs)
