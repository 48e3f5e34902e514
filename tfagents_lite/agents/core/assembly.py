"""Making an agent from its settings, and changing them while it lives."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers, schedules
from tfagents_lite.agents.core import placing
from tfagents_lite.data.layout import reductions
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.opening import open_envs
from tfagents_lite.envs.players import games
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.networks.config import weight_limit
from tfagents_lite.parts.blueprint import Blueprint
from tfagents_lite.parts.replay.replay import Replay
from tfagents_lite.parts.settings import Settings
from tfagents_lite.parts.updater import Updater
from tfagents_lite.programs import disk_cache
from tfagents_lite.programs.internals import forget_old_kernels, seeded_keras
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import check_needs, check_values
from tfagents_lite.system import seeding
from tfagents_lite.training.controllers.state import TrainingState
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.compilers import plain_attributes
from tfagents_lite.training.learner.defaults import TaskFacts, defaults
from tfagents_lite.training.learner.holdings import LearnerContext
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.sources import external
from tfagents_lite.training.sources.workers import pickle_factory

A = TypeVar("A", bound=Algorithm)


@dataclasses.dataclass
class Origin:
    """What an agent that is being loaded needs beyond its settings."""

    overrides: Collection[str]
    meanings: dict[str, Any] = dataclasses.field(default_factory=dict)
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    training: TrainingState = dataclasses.field(default_factory=TrainingState)
    most_weights: float = math.inf


def construct(cls: type[A], env: Any, settings: Mapping[str, Any], origin: Origin) -> A:
    """As `cls(env, **settings)`, whose own `__init__` need not know of `origin`."""
    agent = cls.__new__(cls)
    vars(agent)["_origin"] = origin
    initialize: Callable[..., None] = cls.__init__
    initialize(agent, env, **settings)
    return agent


def assemble(agent: Algorithm, env: Any, given: Mapping[str, Any]) -> Runtime:
    disk_cache.prepare()
    forget_old_kernels()
    origin = vars(agent).pop("_origin", None) or Origin(given)
    cls = type(agent)
    values = defaults(cls, given, TaskFacts())  # as far as they decide how the task is made
    _refuse_hidden_settings(agent, values)
    check_needs(cls, values, origin.overrides)
    kind = external.ExternalMaker if external.is_external(env) else EnvMaker
    maker = kind(env, values["env_kwargs"], values["wrappers"])
    if values["baseline"] is not None:  # a rule is Python code
        maker = maker.in_gymnasium()
    task = TaskFacts(bool(maker.game), maker.fixed_size, bool(maker.tensor_env), maker.is_tabular)
    values = defaults(cls, given, task)
    if maker.fixed_size not in (None, values["n_envs"]):
        raise SettingError(
            f"n_envs={values['n_envs']} needs an id or a factory; this object holds "
            f"{maker.fixed_size}."
        )
    _check(agent, values, maker)
    with placing.placed(values, env, maker):
        return _put_together(agent, env, maker, values, given, origin)


def _put_together(
    agent: Algorithm, env: Any, maker: EnvMaker, values: dict[str, Any], given: Any, origin: Origin
) -> Runtime:
    if isinstance(maker, external.ExternalMaker):
        codec, envs = maker.codec, None
    else:
        codec, envs = open_envs(env, maker, values)
    codec = codec.with_items(values["items"])
    if values["baseline"] is not None and not codec.advice:
        codec = codec.with_advice()
    if maker.tensor_env:
        envs.codec = codec  # type: ignore[union-attr]
    settings, facts = Settings(agent.declared, values), dict(origin.facts)
    settings.meanings.update(origin.meanings)
    blueprint = Blueprint(codec, values["network"], facts)
    context = LearnerContext(blueprint, settings, lambda: _any_env(maker, envs))
    context.tensor_batch = envs if isinstance(envs, TensorBatch) else None
    vars(agent)["part_context"] = context
    seed = seeding.derive(values["seed"], seeding.Stream.WEIGHTS)
    with seeded_keras(seed), _keras_as(facts), weight_limit(origin.most_weights):
        _build(agent, context)
    ways = facts.get("network_inputs", {})
    if "normalize_observations" in given and "network_inputs" not in origin.facts:
        ways.pop("unnormalized", None)
    context.encoder.raw = [key or codec.fields[0].key for key in ways.get("unnormalized", ())]
    settings.is_built = True
    vars(agent)["settings"] = settings
    _check_parts(agent, origin.overrides)
    return Runtime(agent, maker, envs, origin.training)


def configure(runtime: Runtime, changes: Mapping[str, Any]) -> None:
    agent, settings, cls = runtime.agent, runtime.context.settings, type(runtime.agent)
    values = settings.given
    runtime.refresh()
    wanted = check_values(cls, changes)
    changed = {name: value for name, value in wanted.items() if not _is_same(value, values[name])}
    for name, value in changed.items():
        live = cls.declared[name].live
        is_live = name not in settings.fixed if live is None else live
        if not is_live or (live == "value" and bool(value) != bool(values[name])):
            raise SettingError(
                f"configure cannot {'switch' if is_live else 'change'} {name}, with which this "
                f"agent was built. If the weights still fit, use tfl.load(path, {name}=...)."
            )
    if {*(changed.get("limits") or runtime.context.cost_keys)} != {*runtime.context.cost_keys}:
        raise SettingError("configure can change the limits' values, but not their keys.")
    before, held = (dict(values), dict(settings.meanings)), plain_attributes(agent)
    try:
        values.update(changed)
        for name, declared in cls.declared.items():
            if declared.follows in changed:
                settings.meanings.pop(name, None)
        check_needs(cls, values, changed)
        _check(agent, values, runtime.maker)
        _check_parts(agent, changed)
        runtime.write_settings(keep_rate="learning_rate" not in changed)
        runtime.revision += 1
        # The programs stay unless tracing took one of these settings, or their effect, as it was.
        is_same = plain_attributes(agent) == held and settings.agrees(settings.asked)
        if not is_same or changed.keys() & {"actor", "run_eagerly"}:
            runtime.recompile()
    except BaseException:
        values.update(before[0])
        settings.meanings.update(before[1])
        _check_parts(agent, ())
        runtime.write_settings(keep_rate="learning_rate" not in changed)
        runtime.recompile()
        raise


def _refuse_hidden_settings(agent: Algorithm, names: Collection[str]) -> None:
    for name in sorted(vars(agent).keys() & {*names}):
        raise SettingError(
            f"self.{name} would hide that setting. Give it a default in the class's body, or pass "
            "it to super().__init__ or to the part."
        )


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and bool(np.all(one == other)))


def _any_env(maker: EnvMaker, envs: Any) -> Any:
    """One whose methods may be called, but that may not be stepped; None if there is none."""
    if maker.instance is not None or not maker.factory:
        return maker.instance
    return envs.envs[0] if envs else maker.factory()


def _build(agent: Algorithm, context: LearnerContext) -> None:
    agent.network, agent.optimizer = None, context.new_optimizer()
    agent.build()
    _refuse_hidden_settings(agent, context.settings.keys() - {"network", "optimizer"})
    if not isinstance(agent.network, keras.Layer):
        raise SettingError(f"{type(agent).__name__}.build must set self.network.")
    if not agent.optimizer.built:
        Updater(agent, agent.network, optimizer=agent.optimizer)
    replays = [part for part in context.parts if isinstance(part, Replay)]
    length = replays[-1].rollout_length if replays else getattr(agent, "rollout_length", 32)
    context.blueprint.finish(
        rollout_length=checks.checked("rollout_length", length, checks.integer()),
        state_size=agent.state_size,  # which a class may state in its body
        calls_python=any(replay.calls_python for replay in replays),
    )


@contextlib.contextmanager
def _keras_as(facts: dict[str, Any]) -> Iterator[None]:
    """Images always have their channels last, and a loaded agent keeps its own precision."""
    config = keras.config
    wanted = [
        (config.floatx(), config.set_floatx, facts.setdefault("floatx", config.floatx())),
        (
            config.dtype_policy(),
            config.set_dtype_policy,
            facts.setdefault("dtype_policy", config.dtype_policy().name),
        ),
        (
            config.image_data_format(),
            config.set_image_data_format,
            facts.get("image_data_format", "channels_last"),
        ),
    ]
    with contextlib.ExitStack() as undo:
        for before, setter, value in wanted:
            undo.callback(setter, before)
            setter(value)
        yield


def _check(agent: Algorithm, values: Mapping[str, Any], source: EnvMaker) -> None:
    optimizer = optimizers.inner(optimizers.create(values["optimizer"]))
    if isinstance(optimizer, optimizers.NaturalGradient) and not agent.supports_natural_gradient:
        raise SettingError("NaturalGradient works with A2C and NStepQ only; use 'adam'.")
    if values["learning_rate"] is not None and getattr(optimizer, "target_distance", None):
        raise SettingError(
            "NaturalGradient sets its step by target_distance, so learning_rate would do "
            "nothing. Drop it, or pass NaturalGradient(target_distance=None)."
        )
    if values["learning_rate"] is not None and optimizers.rate_variable(optimizer) is None:
        raise SettingError(
            "The optimizer has a Keras schedule; give that or learning_rate, not both."
        )
    if values["run_eagerly"] and values["actor"] == "litert":
        raise SettingError('run_eagerly acts through TensorFlow; drop actor="litert".')
    if values["overlap"] and (source.tensor_env or isinstance(source, external.ExternalMaker)):
        raise SettingError("overlap needs Gymnasium environments that fit steps itself. Drop it.")
    if values["overlap"] and (values["run_eagerly"] or values["actor"] == "tensorflow"):
        raise SettingError("overlap acts through LiteRT; drop it, or run_eagerly and actor.")
    if values["limits"] and source.game == games.TURNS:
        raise SettingError("limits cannot serve a turn-based game, whose opponents keep changing.")
    if values["baseline"] is not None and values.get("hindsight"):
        raise SettingError(
            "hindsight changes the goals that a baseline acted on. Drop one of them."
        )
    for key, how in reductions(values["info_keys"]).items():
        if key in (values["limits"] or ()) and how != "sum":
            raise SettingError(f"limits records the sum of {key!r}; take it out of info_keys.")
    if values["workers"]:
        _check_workers(values, source)
    for name, value in values.items():
        if isinstance(value, schedules.Schedule) and type(value) not in schedules.KINDS:
            _check_schedule(name, value)


def _check_parts(agent: Algorithm, given: Collection[str]) -> None:
    for part in agent.part_context.parts:
        part.check_settings(given)
    agent.check_settings(given)


def _check_schedule(name: str, schedule: schedules.Schedule) -> None:
    try:
        traced = tf.function(lambda steps: tf.cast(schedule(steps), tf.float32), autograph=False)
        traced.get_concrete_function(tf.TensorSpec([]))
    except Exception as error:
        raise SettingError(
            f"{name}: {type(schedule).__name__} must compute on a tensor of steps, with tf.where "
            f"and tf.minimum in place of if and min ({first_line(error)})."
        ) from error


def _check_workers(values: Mapping[str, Any], source: EnvMaker) -> None:
    if source.tensor_env:
        raise SettingError(
            "A TensorFlow environment runs inside the learner's loop; use workers=0."
        )
    if source.instance is not None:
        raise SettingError("Workers build their own environments: pass an id or a factory of one.")
    if values["workers"] > values["n_envs"]:
        raise SettingError(f"workers={values['workers']} needs n_envs of at least that.")
    if values["run_eagerly"] or values["actor"] == "tensorflow":
        raise SettingError('Workers act through LiteRT; drop run_eagerly and actor="tensorflow".')
    pickle_factory(source.factory)
