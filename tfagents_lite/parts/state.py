"""Variables, and the names that they have in saved files."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf


class Kind(enum.Enum):
    LEARNT = "learnt"  # always saved
    PER_ENV = "per_env"  # shaped by n_envs: saved, and started afresh if that changes
    REPLAY = "replay"  # too large to roll back; saved on request


class Stateful:
    """Something with variables that are saved with its agent."""

    kind = Kind.LEARNT

    def named_state(self) -> Mapping[str, Any]:
        """Its variables, models and parts, by their names in saved files."""
        return vars(self)

    def check_settings(self, given: Collection[str]) -> None:
        """Raise `SettingError` for what cannot work. Runs after `build` and in `configure`."""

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
    elif isinstance(value, Stateful):
        for path, own_kind, leaf in find_leaves(value.named_state(), kind=value.kind):
            yield f"{name}/{path}", own_kind if kind is Kind.LEARNT else kind, leaf
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, f"{name}/{key}", kind)
