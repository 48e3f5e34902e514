"""Doing a piece of tracing once for all agents that would do it alike, in any process."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import pickle
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import tensorflow as tf

from tfagents_lite.programs import disk_cache, versions
from tfagents_lite.programs.keys import as_text, key_of

T = TypeVar("T")
Answers = dict[tuple[Any, ...], Hashable]
MOST_REMEMBERED = 512
MOST_ANSWERS = 8  # of one key's variants, on disk

one_trace = threading.RLock()  # a policy may need a program while its agent traces another
_as_constants = contextvars.ContextVar("as_constants", default=False)
_remembered: collections.OrderedDict[Hashable, list[tuple[Answers, Any]]]
_remembered = collections.OrderedDict()


class Consulted:
    """Values that are no part of a key: a trace depends only on those that it asked for."""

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
            self.asked[(question, *arguments)] = key_of(answer)
        return answer

    def agrees(self, answers: Answers) -> bool:
        return all(
            key_of(question(self, *arguments)) == answer
            for (question, *arguments), answer in answers.items()
        )


def shared(
    key: Hashable,
    make: Callable[[], T],
    consulted: Consulted | None = None,
    keep: Callable[[T], bool] = lambda _: True,
) -> T:
    """What `make` gave under this key, or else gives now. A key of None shares nothing."""
    consulted = Consulted() if consulted is None else consulted
    with one_trace:
        known = _recall(key)
        for answers, value in known:
            if consulted.agrees(answers):
                consulted.asked.update(answers)
                return value
        earlier, consulted.asked = consulted.asked, {}
        try:
            value, answers = make(), consulted.asked
        finally:
            consulted.asked = earlier | consulted.asked
        if key is not None and keep(value):
            known.append((answers, value))
            _store(key, known)
        return value


def _recall(key: Hashable) -> list[tuple[Answers, Any]]:
    """The list of all that was made under a key, here or in an earlier process."""
    if key is None:
        return []
    if key not in _remembered:
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.popitem(last=False)
        _remembered[key] = []
        # The cache's folder is the user's alone, as it must be for its machine code too.
        with contextlib.suppress(Exception):
            if (text := as_text(key)) and (stored := disk_cache.read(versions.INSTALLED + text)):
                _remembered[key] = pickle.loads(stored)
    return _remembered[key]


def _store(key: Hashable, known: list[tuple[Answers, Any]]) -> None:
    if text := as_text(key):
        lasting = [(answers, x) for answers, x in known if as_text((*answers.items(),))]
        with contextlib.suppress(Exception):
            disk_cache.write(versions.INSTALLED + text, pickle.dumps(lasting[-MOST_ANSWERS:]))
