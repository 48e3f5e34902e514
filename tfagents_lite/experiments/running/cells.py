"""From the arguments of `compare` to its cells: one agent, or policy, on one environment."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tfagents_lite.envs.arcade import Atari
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import Error, SettingError
from tfagents_lite.policies.episodes import check_cases, episode_count
from tfagents_lite.policies.players import Evaluable
from tfagents_lite.settings import checks, presets
from tfagents_lite.settings.declaring import resolve

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent

EPISODES, EPISODES_UNDER_LIMITS = 20, 200  # 20 could never show that a limit is kept
# As `evaluate` takes it: a function, an agent, the path of an export, or "random".
FixedPolicy = Callable[..., Any] | Evaluable | str | os.PathLike[str]
_FOR_POLICIES = ("env_kwargs", "wrappers", "info_keys", "limits")
TASK_SETTINGS = (*_FOR_POLICIES, "items", "n_envs")
_RESTATED = (*TASK_SETTINGS, "baseline")  # when a saved agent goes on
_KNOWN_PACKAGES = ("gymnasium.", "tfagents_lite.", "ale_py.")


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    label: str
    agent: type[Agent] | FixedPolicy
    env_name: str
    env: Any
    settings: dict[str, Any]
    steps: int
    episodes: int
    preset: bool = False
    evaluate_on: Any = None
    explore: bool = False
    keep: bool = False
    cases: tuple[Mapping[str, Any], ...] = ()
    paired: bool = False  # whether each seed's episodes are the same for every cell
    # Another process does not know the ids that the user registered here.
    specs: tuple[EnvSpec, ...] = ()

    @property
    def is_fixed(self) -> bool:
        return not isinstance(self.agent, type)

    @property
    def agent_class(self) -> type[Agent]:
        assert isinstance(self.agent, type)
        return self.agent

    @property
    def threshold(self) -> float | None:
        scored = self.env if self.evaluate_on is None else self.evaluate_on
        spec = _spec(scored)
        return spec.reward_threshold if spec else None

    @property
    def is_built(self) -> bool:
        """Whether runs take turns on an instance. A TensorFlow environment holds no state."""
        envs = (env for env in (self.env, self.evaluate_on) if hasattr(env, "step"))
        return any(not isinstance(env, type | Atari | TensorFlowEnv) for env in envs)

    @property
    def wants_one_instance(self) -> bool:
        """As a user asks for a simulator of their own that allows no more."""
        is_ours = str(getattr(_spec(self.env), "entry_point", "")).startswith(_KNOWN_PACKAGES)
        return self.settings.get("n_envs") == 1 and not is_ours

    @property
    def shape(self) -> str:
        """Equal for cells whose agents share programs: of a real number, only 0 differs."""
        plain = {n: bool(v) if isinstance(v, float) else v for n, v in self.settings.items()}
        return repr((self.agent, self.env_name, sorted(plain.items())))

    def open(self, saved: bytes | None = None, **more: Any) -> Agent:
        """A new agent with `more` settings, or the `saved` one, which keeps what it has."""
        try:
            if saved is None:
                return self.agent_class(self.env, **self.settings | more)
            stated = {name: x for name, x in self.settings.items() if name in _RESTATED}
            return loaded(saved, self.env, **stated)
        except Exception as error:
            # Unless the refusal is ours, an executor then tries the run alone.
            vars(error)["while_opening"] = not isinstance(error, Error)
            raise

    def rehearse(self, build: bool) -> None:
        """A cell that cannot be built should say so now, and not after hours of other cells."""
        if build and not self.is_fixed and not self.preset:  # `_with_preset` has seen to those
            self.open(device="cpu").close()  # a GPU is left to the processes that train
        if self.evaluate_on is not None or self.cases:
            own = self.env, self.settings.get("env_kwargs")
            maker = EnvMaker(*own) if self.evaluate_on is None else EnvMaker(self.evaluate_on)
            if not maker.tensor_env:
                maker.only_batch().close()
            if self.cases:
                maker.require_options()


def loaded(saved: bytes, env: Any = None, **settings: Any) -> Agent:
    from tfagents_lite.agents import load  # only now, as it loads TensorFlow

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "agent")).write_bytes(saved)
        return load(path, env, **settings)


def built_in_agents() -> dict[str, type[Agent]]:
    from tfagents_lite import agents  # only now, as it loads TensorFlow

    return {name: getattr(agents, name) for name in agents.__all__}


def agent_class(agent: object) -> type[Agent]:
    """A class from itself or from its name, in which case, "-" and "_" do not matter."""
    from tfagents_lite.agents.core.agent import Agent

    known = built_in_agents()
    if isinstance(agent, str):
        plain = agent.strip().lower().replace("_", "").replace("-", "")
        agent = {name.lower(): cls for name, cls in known.items()}.get(plain, agent)
    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        raise SettingError(
            f"An agent must be one of {', '.join(known)} or a subclass of Agent; got {agent!r:.80}."
        )
    return agent


def make_cells(
    agents: Any,
    envs: Any,
    shared: Mapping[str, Any],
    steps: int | None,
    episodes: int | None,
    use_presets: bool,
    evaluate_on: Any = None,
    explore: bool = False,
    keep: bool = False,
    cases: Any = None,
) -> list[Cell]:
    steps = checks.checked("steps", steps, checks.optional(checks.integer()))
    cases = checks.checked("cases", cases, check_cases)
    entrants, envs = _entrants(agents), _environments(envs)
    classes: list[Any] = [entrant for entrant, _ in entrants.values() if isinstance(entrant, type)]
    for name in shared:
        if name not in _FOR_POLICIES and not any(name in cls.declared for cls in classes):
            resolve(next(iter(classes), agent_class("A2C")), {name: None})  # raises, with advice
            raise SettingError(f"{name} is a setting, and none of these policies is trained.")
    evaluate_on = by_environment("evaluate_on", evaluate_on, envs)
    options: dict[str, Any] = {"keep": keep, "paired": len(classes) < len(entrants)}
    options["cases"] = cases
    options["explore"] = checks.checked("explore", explore, checks.flag)
    cells = []
    for env_name, env in envs.items():
        options["evaluate_on"] = other = evaluate_on.get(env_name)
        options["specs"] = tuple(filter(None, map(_spec, (env, other))))
        for label, (entrant, own) in entrants.items():
            is_class = isinstance(entrant, type)
            # As in an agent's evaluate, env_kwargs belong to the training environment.
            takes = entrant.declared if is_class else _FOR_POLICIES[other is not None :]
            given = {**{n: v for n, v in shared.items() if n in takes}, **own}
            if "seed" in given:
                raise SettingError("compare sets each run's seed; choose them with seeds.")
            budget = (steps or 0) * is_class
            usual = EPISODES_UNDER_LIMITS if given.get("limits") else EPISODES
            count = episode_count(episodes, cases, usual)
            cell = Cell(label, entrant, env_name, env, given, budget, count, **options)
            cells.append(_with_preset(cell) if is_class and use_presets else cell)
            if is_class and not cells[-1].steps:
                raise SettingError(f"{label} on {env_name} uses no preset, so it needs steps.")
    return cells


def by_environment(name: str, value: Any, envs: Collection[str]) -> Mapping[str, Any]:
    """From one value for all, or a dict of some."""
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(envs, value)
    if unknown := [env for env in value if env not in envs]:
        raise SettingError(f"{name} names {unknown[0]!r}, which is not in {', '.join(envs)}.")
    return value


def _with_preset(cell: Cell) -> Cell:
    name = cell.agent_class.__name__
    found = isinstance(cell.env, str) and presets.find(name, cell.env, cell.settings)
    if not found or found.env != cell.env:  # all play the same environment
        return cell
    steps = cell.steps or found.steps
    tuned = dataclasses.replace(cell, settings=found.settings, steps=steps, preset=True)
    try:
        if cell.settings:
            tuned.open(device="cpu").close()
    except SettingError:
        if not cell.steps:
            raise
        return cell  # a new preset must not stop a comparison that ran without it
    return tuned


def _spec(env: Any) -> EnvSpec | None:
    """That of "Id-v1", "module:Id-v1" or "Id"."""
    if not isinstance(env, str):
        return None
    versions = [s for s in gymnasium.registry.values() if s.id.rpartition("-v")[0] == env]
    latest = max(versions, key=lambda spec: spec.version or 0, default=None)
    return gymnasium.registry.get(env.strip().rpartition(":")[2], latest)


def _entrant(agent: object) -> Any:
    """An agent's class, or a policy that `evaluate` takes."""
    if isinstance(agent, str):
        is_policy = agent == "random" or (bool({*"./\\"} & {*agent}) and os.path.exists(agent))
    else:
        is_policy = callable(agent) or isinstance(agent, Evaluable | os.PathLike)
    return agent if is_policy and not isinstance(agent, type) else agent_class(agent)


def _entrants(agents: Any) -> dict[str, tuple[Any, dict[str, Any]]]:
    if not isinstance(agents, Mapping):
        found = map(_entrant, _listed(agents))
        agents = _named([(_name(one, type(one).__name__), one) for one in found], "agents")
    entrants = {}
    for label, entry in agents.items():
        agent, *rest = _listed(entry) or [None]
        agent = _entrant(agent)
        if len(rest) > isinstance(agent, type) or not all(isinstance(o, Mapping) for o in rest):
            raise SettingError(
                f"agents[{label!r}] must be a class, a (class, settings) pair or a policy."
            )
        entrants[str(label)] = agent, dict(*rest)
    if not entrants:
        raise SettingError("compare needs at least one agent.")
    return entrants


def _name(value: Any, otherwise: str) -> str:
    if isinstance(value, Atari):
        return value.spec.id
    is_text = isinstance(value, str | os.PathLike)
    return str(value) if is_text else getattr(value, "__name__", otherwise)


def _environments(envs: Any) -> Mapping[str, Any]:
    if not isinstance(envs, Mapping):
        names: list[tuple[str, Any]] = []
        for number, env in enumerate(_listed(envs), 1):
            name = _name(env, "environment")
            is_taken = name in dict(names) and not isinstance(env, str)  # as lambdas' names are
            names.append((f"{name} {number}" if is_taken else name, env))
        envs = _named(names, "envs")
    if not envs:
        raise SettingError("Name at least one environment.")
    return {str(name): env for name, env in envs.items()}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _named(pairs: list[tuple[str, Any]], what: str) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise SettingError(f"Two {what} have the same name. Drop one, or name them in a dict.")
    return dict(pairs)
