"""Finding an agent's variables, which Keras 3 and `tf.Module` do not track for each other."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf


class Kind(enum.Enum):
    LEARNT = enum.auto()  # always saved
    PER_ENV = enum.auto()  # shaped by n_envs: saved, and started afresh if that changes
    REPLAY = enum.auto()  # too large to roll back; saved on request


class Part:
    """Holds variables in attributes. The attributes' names become names in saved files."""

    kind = Kind.LEARNT


class State(NamedTuple):
    name: str
    kind: Kind
    variable: tf.Variable
    keras_variable: keras.Variable | None


def variable(shape: Any = (), value: float = 0, dtype: Any = tf.float32) -> tf.Variable:
    return tf.Variable(tf.fill(shape, tf.constant(value, dtype)), trainable=False)


def find_state(owner: Any, prefix: str = "") -> list[State]:
    """Each variable that `owner` holds through attributes, once, in a stable order."""
    found: dict[int, State] = {}
    for state in _attributes(owner, prefix, owner.kind if isinstance(owner, Part) else Kind.LEARNT):
        found.setdefault(id(state.variable), state)
    return list(found.values())


def _attributes(owner: Any, prefix: str, kind: Kind) -> Iterator[State]:
    # `network` first, so that a variable shared with it gets the same name in every agent.
    for name, value in sorted(vars(owner).items(), key=lambda item: item[0] != "network"):
        yield from _walk(value, prefix + name.lstrip("_"), kind)


def _walk(value: Any, name: str, kind: Kind) -> Iterator[State]:
    if isinstance(value, keras.Variable):
        yield State(name, kind, value.value, value)
    elif isinstance(value, tf.Variable):
        yield State(name, kind, value, None)
    elif isinstance(value, keras.Layer | keras.optimizers.Optimizer | tf.Module):
        yield from _walk(list(value.variables), name, kind)
    elif isinstance(value, Part):
        yield from _attributes(value, name + "/", value.kind)
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, f"{name}/{key}", kind)
