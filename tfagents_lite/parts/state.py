"""Parts, and the names that their variables have in saved files."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.programs.internals import layers_of
from tfagents_lite.settings.checks import checked
from tfagents_lite.settings.declaring import Setting


class Kind(enum.Enum):
    LEARNT = "learnt"  # always saved
    PER_ENV = "per_env"  # shaped by n_envs: saved, and started afresh if that changes
    REPLAY = "replay"  # too large to roll back; saved on request


class Part:
    """A piece of an agent. Its settings are the keywords, else the agent's, else the defaults."""

    kind = Kind.LEARNT

    def __init__(self, agent: Any, **settings: Any) -> None:
        self.part_context = agent.part_context
        self.part_context.parts.append(self)
        own = {name for name, value in vars(type(self)).items() if isinstance(value, Setting)}
        # What `build` has assigned to the agent counts as the agent's setting.
        vars(self).update({name: value for name, value in vars(agent).items() if name in own})
        for name, value in settings.items():
            declared = vars(type(self)).get(name)
            if not isinstance(declared, Setting):
                raise SettingError(f"{type(self).__name__} has no setting {name!r}.")
            setattr(self, name, checked(name, value, declared.check or declared.undo_json))

    def named_state(self) -> Mapping[str, Any]:
        """Its variables, models and parts, by their names in saved files."""
        return vars(self)

    def check_settings(self, given: Collection[str]) -> None:
        """Raise `SettingError` for what cannot work. Runs after `build` and in `configure`."""

    def _equals(self, name: str, value: Any) -> bool:
        """Of one of its settings, for a branch in traced code."""
        if name in vars(self) or name not in self.part_context.settings:
            return bool(getattr(self, name) == value)
        return self.part_context.settings.equals(name, value)

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Symptoms and advice, asked for between compiled calls. Each is shown once."""
        return iter(())


class State(NamedTuple):
    name: str
    kind: Kind
    variable: tf.Variable
    keras_variable: keras.Variable | None


def variable(shape: Any = (), value: float = 0, dtype: Any = tf.float32) -> tf.Variable:
    return tf.Variable(tf.fill(shape, tf.constant(value, dtype)), trainable=False)


def state_of(agent: Any) -> list[State]:
    """All that an agent holds, under the names that it has in saved files."""
    return find_state(*_holdings(agent))


def models_of(agent: Any) -> dict[str, keras.Layer]:
    leaves = find_leaves(*_holdings(agent))
    return {name: leaf for name, _, leaf in leaves if isinstance(leaf, keras.Layer)}


def layers_in(agent: Any) -> list[keras.Layer]:
    return [layer for model in models_of(agent).values() for layer in layers_of(model)]


def _holdings(agent: Any) -> list[Mapping[str, Any]]:
    context = agent.part_context
    own = {"network": agent.network, "optimizer": agent.optimizer}
    shared = ("steps", "draws", "encoder", "reward_scaler", "novelty")
    own |= {name: getattr(context, name) for name in shared}
    given = {name: value for name, value in context.settings.given.items() if name not in own}
    return [own, agent.named_state(), given, vars(agent), {"updater": context.updater}]


def find_state(*holdings: Any, kind: Kind = Kind.LEARNT) -> list[State]:
    """Each variable in these mappings, once, under the first name that leads to it."""
    found: dict[int, State] = {}
    names = set()
    for path, own_kind, leaf in find_leaves(*holdings, kind=kind):
        is_one = isinstance(leaf, keras.Variable | tf.Variable)
        for index, member in enumerate([leaf] if is_one else leaf.variables):
            name, is_keras = (
                path if is_one else f"{path}/{index}",
                isinstance(member, keras.Variable),
            )
            if id(value := member.value if is_keras else member) not in found:
                while name in names:  # an agent with both `total` and `_total`
                    name += "_"
                names.add(name)
                found[id(value)] = State(name, own_kind, value, member if is_keras else None)
    return list(found.values())


def find_leaves(*holdings: Any, kind: Kind = Kind.LEARNT) -> Iterator[tuple[str, Kind, Any]]:
    """The variables, models and optimizers within these mappings, with their paths."""
    for holding in holdings:
        for name, value in holding.items():
            yield from _walk(value, name.lstrip("_"), kind)


def _walk(value: Any, name: str, kind: Kind) -> Iterator[tuple[str, Kind, Any]]:
    if isinstance(value, keras.Variable | tf.Variable | keras.Layer | keras.Optimizer | tf.Module):
        yield name, kind, value
    elif isinstance(value, Part):
        for path, own_kind, leaf in find_leaves(value.named_state(), kind=value.kind):
            yield f"{name}/{path}", own_kind if kind is Kind.LEARNT else kind, leaf
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, f"{name}/{key}", kind)
