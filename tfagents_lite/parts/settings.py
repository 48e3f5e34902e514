"""One agent's settings. Numbers and schedules live in variables, so no program depends on them."""

from __future__ import annotations

import types
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import schedules
from tfagents_lite.programs.sharing import Consulted
from tfagents_lite.schedules import Piecewise, Schedule
from tfagents_lite.settings.declaring import Setting

POINTS = 6  # a `Piecewise` with more needs a program of its own
_KINDS = [float, *schedules.KINDS]


class Settings(Consulted, Mapping[str, Any]):
    """As a mapping it gives what was set, and `read` gives traced code a tensor for a number."""

    def __init__(self, declared: Mapping[str, Setting], values: dict[str, Any]) -> None:
        super().__init__()
        self.given = values
        self.meanings: dict[str, Any] = {}  # what None stood for; it is saved
        self.fixed: set[str] = set()  # those that `build` read
        self.is_built = False
        self._counts = [name for name, setting in declared.items() if setting.count]
        self._rates = [n for n, s in declared.items() if _is_rate(s.default) or s.default is None]
        self._rates = [name for name in self._rates if name not in self._counts]
        # Each number's value at this step. A Keras variable, because acting reads it.
        self.now: Any = None
        self._table: Any = None  # each one's kind of schedule, and that one's steps and values

    def __getitem__(self, name: str) -> Any:
        return self.ask(_given, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.given)

    def __len__(self) -> int:
        return len(self.given)

    def __contains__(self, name: object) -> bool:
        return name in self.given

    def __repr__(self) -> str:
        return repr(self.given)

    def read(self, name: str) -> Any:
        if not self.is_built:
            self.fixed.add(name)
        elif self.takes_tensors() and self.ask(Settings._has_row, name):
            value = self.now.value[self._names.index(name)]
            return tf.cast(value, tf.int64) if name in self._counts else value
        return self[name]

    def resolved(self, name: str, meaning: Any) -> Any:
        """`read`, with a meaning for None that stays what it first was."""
        if self.given[name] is None:
            self.meanings.setdefault(name, meaning)
        value = self.read(name)
        return self.ask(_meant, name) if value is None else value

    def equals(self, name: str, value: Any) -> bool:
        """For a branch in traced code, which then serves all values on its side."""
        return self.ask(_equals, name, value)

    def plain_values(self) -> dict[str, Any]:
        """What each stands for, but for the numbers that only ever reach a program as tensors."""
        names = (name for name in self.given if name in self.fixed or not self._has_row(name))
        return {**self.meanings, **{name: _meant(self, name) for name in names}}

    def variables(self) -> list[tf.Variable]:
        return [self.now.value, self._table]

    def write(self, steps: int) -> None:
        """Bring the variables up to date."""
        values = [_meant(self, name) if self._has_row(name) else 0.0 for name in self._names]
        room = max(POINTS, *(len(v.points) for v in values if type(v) is Piecewise), 0)
        table = np.array([_row(value, room) for value in values], np.float64)
        if self._table is None or self._table.shape != table.shape:
            self._table = tf.Variable(table, trainable=False)
        if self.now is None:
            self.now = keras.Variable(np.zeros(len(values)), dtype="float32", trainable=False)
        self._table.assign(table)
        self.now.assign(np.array([_at(value, steps) for value in values], np.float32))

    def advance(self, steps: tf.Tensor) -> None:
        """Move the schedules to this step, in float64, which rounds as `write` does."""
        kinds, *columns = tf.unstack(self._table, axis=1)
        points = [*zip(columns[::2], columns[1::2], strict=True)]
        (_, start), (duration, end), *_ = points
        schedule: Any = types.SimpleNamespace(start=start, end=end, steps=duration, points=points)
        now = start
        for index, kind in enumerate(_KINDS[1:], 1):
            values = kind.__call__(schedule, tf.cast(steps, tf.float64))
            now = tf.where(tf.equal(kinds, index), values, now)
        now = tf.cast(now, tf.float32)
        for name, own in self.ask(_own_schedules):
            is_own = np.array(self._names) == name
            now = tf.where(is_own, tf.cast(own(tf.cast(steps, tf.float32)), tf.float32), now)
        self.now.assign(now)

    def value_now(self, name: str) -> float:
        return float(self.now.numpy()[self._names.index(name)])

    def if_scheduled(self, name: str, otherwise: tf.Tensor) -> tf.Tensor:
        """A schedule's value at this step, or else `otherwise`."""
        index = self._names.index(name)
        value = tf.cast(self.now.value[index], otherwise.dtype)
        return tf.where(tf.equal(self._table[index, 0], 0), otherwise, value)

    @property
    def _names(self) -> list[str]:
        return self._rates + self._counts

    def _has_row(self, name: str) -> bool:
        value = _meant(self, name)
        if name in self._counts:
            return value is not None and value <= 2**24  # as far as float32 counts
        return name in self._rates and _is_rate(value)


def _given(settings: Settings, name: str) -> Any:
    return settings.given[name]


def _meant(settings: Settings, name: str) -> Any:
    value = settings.given[name]
    return settings.meanings.get(name) if value is None else value


def _equals(settings: Settings, name: str, value: Any) -> bool:
    return bool(_meant(settings, name) == value)


def _own_schedules(settings: Settings) -> tuple[tuple[str, Schedule], ...]:
    given = ((name, settings.given[name]) for name in settings._rates)
    return tuple((n, v) for n, v in given if isinstance(v, Schedule) and type(v) not in _KINDS)


def _is_rate(value: Any) -> bool:
    return isinstance(value, float | Schedule)


def _at(value: Any, steps: int) -> float:
    if type(value) in schedules.KINDS:
        return value(float(steps))
    return float(value(tf.constant(float(steps))) if isinstance(value, Schedule) else value)


def _row(value: Any, room: int) -> list[float]:
    if type(value) is Piecewise:
        points = list(value.points)
    elif type(value) in schedules.KINDS:
        points = [(0, value.start), (value.steps, getattr(value, "end", 0))]
    else:
        points = [(0, 0 if isinstance(value, Schedule) else value)]
    kind = _KINDS.index(type(value)) if type(value) in _KINDS else -isinstance(value, Schedule)
    return [kind, *np.ravel(points + points[-1:] * (room - len(points)))]
