"""Doing a piece of tracing once for all agents that would do it alike."""

from __future__ import annotations

import collections
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf

from tfagents_lite.programs.description import Description

T = TypeVar("T")
Answers = dict[tuple[Any, ...], Any]
MOST_REMEMBERED = 512

_as_constants = contextvars.ContextVar("as_constants", default=False)
_remembered: collections.OrderedDict[Any, list[tuple[list[Answers], Any]]]
_remembered = collections.OrderedDict()


class Consulted:
    """Values that are no part of a description: a trace depends only on those that it asked for."""

    untraced: tuple[str, ...] = ("asked",)

    def __init__(self) -> None:
        self.asked: Answers = {}

    @staticmethod
    @contextlib.contextmanager
    def constants() -> Iterator[None]:
        """For tracing code that cannot take tensors in the place of these values."""
        token = _as_constants.set(True)
        try:
            yield
        finally:
            _as_constants.reset(token)

    @staticmethod
    def takes_tensors() -> bool:
        return tf.inside_function() and not _as_constants.get()

    def ask(self, question: Callable[..., T], *arguments: Any) -> T:
        """`question(self, *arguments)`, on the record."""
        answer = question(self, *arguments)
        if tf.inside_function():
            self.asked[(question, *arguments)] = Description(answer).summary
        return answer

    def agrees(self, answers: Answers) -> bool:
        return all(
            Description(question(self, *arguments)).summary == answer
            for (question, *arguments), answer in answers.items()
        )


class Shared:
    """The place of whatever follows from `inputs` alone, such as the graph of a function."""

    def __init__(self, *inputs: Any) -> None:
        config = keras.config
        self._inputs = *inputs, config.floatx(), config.image_data_format()
        self.description = Description(*self._inputs)
        self.consulted = [x for x in self.description.objects if isinstance(x, Consulted)]

    def get(self, make: Callable[[], T], keep: Callable[[T], bool] = lambda _: True) -> T:
        """What `make` gave for equal inputs, or else gives now. That must not hold the inputs."""
        key, consulted = self.description.key, self.consulted
        for answers, value in _remembered.get(key, ()):
            if all(map(Consulted.agrees, consulted, answers)):
                for source, own in zip(consulted, answers, strict=True):
                    source.asked.update(own)
                return value
        earlier = [source.asked for source in consulted]
        try:
            for source in consulted:
                source.asked = {}
            value = make()
            answers = [source.asked for source in consulted]
        finally:
            for source, own in zip(consulted, earlier, strict=True):
                source.asked = own | source.asked
        is_complete = all(complete for own in answers for _, complete in own.values())
        # Tracing that leaves a mark on its inputs cannot be skipped.
        is_pure = is_complete and Description(*self._inputs).summary == (key, True)
        if is_pure and keep(value):
            _remembered.setdefault(key, []).append((answers, value))
            if len(_remembered) > MOST_REMEMBERED:
                _remembered.popitem(last=False)
        return value


def shared(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which may have been worked out for another agent."""
    return Shared(function, arguments).get(lambda: function(*arguments))
