"""The weights that users get, beside those that training goes on with."""

from __future__ import annotations

import contextlib
import functools
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.parts.state import find_state, models_of
from tfagents_lite.parts.values import ValueScale
from tfagents_lite.programs.compiling import Call, compile_call
from tfagents_lite.system.interrupts import uninterrupted

# In shares of the run so far: how long the average remembers, and how often it takes a sample.
MEMORY, SAMPLING = 1 / 6, 1 / 32
LONGEST = 2**21  # steps; a longer run forgets as fast as one of this length


class Kept:
    """`arrays` holds flat copies of the weights, with the statistics that they were trained under.

    "average" follows training, and "best" is an earlier average. Between fits the agent's variables
    hold one of those, and "live" has what the next fit goes on from. `notes` are plain values.
    """

    def __init__(self, agent: Any) -> None:
        self._agent, self._context = agent, agent.part_context
        self.arrays: dict[str, np.ndarray] = {}
        self.thread: int | None = None  # the one that trains, while it stands between two slices

    @property
    def notes(self) -> dict[str, Any]:
        return self._context.progress.setdefault("shipping", {"since": 0, "sampled": 0})

    def age(self, steps: int) -> int:
        return min(steps - self.notes["since"], LONGEST)

    def begin_anew(self, steps: int) -> None:
        """What came before says nothing of the task or of the weights from here on."""
        self.arrays.clear()
        self._context.progress["shipping"] = {"since": steps, "sampled": steps}

    def note_change(self, steps: int) -> None:
        """The task may be another one from here on, so earlier scores no longer stand."""
        self.notes["since"] = steps
        if "trial" in self.notes:
            self.notes["trial"]["at"] = -LONGEST
        if self.notes.pop("bar", None):
            self.notes["holds"] = False

    def sample(self, steps: int) -> None:
        self.arrays["average"] = self._blended(self.read(), steps)
        self.notes["sampled"] = steps

    def mark_best(self, holds: bool = True) -> None:
        """Keep today's average. While it `holds`, users get it in the place of later ones."""
        if "average" in self.arrays:
            self.arrays["best"], self.notes["holds"] = self.arrays["average"], holds

    def hand_out(self, name: str | None = None) -> None:
        """Put those of this name in the variables: by default, the ones that users should get."""
        own = name or ("best" if self.notes.get("holds") else "average")
        if own in self.arrays and "live" not in self.arrays:
            live, chosen = self.read(), self.arrays[own]
            if own == "average" and not name:  # with what has been learnt since its last sample
                chosen = self._blended(live, int(self._context.steps.numpy()))
            self.arrays["live"], self.notes["check"] = live, zlib.crc32(chosen.data)
            self._programs[1](chosen)

    def take_back(self) -> None:
        """Unless the user, or a data set, has changed the weights since: then those go on."""
        if "live" not in self.arrays:
            return
        if zlib.crc32(self.read().data) == self.notes.pop("check"):
            self._programs[1](self.arrays.pop("live"))
        else:
            self.begin_anew(int(self._context.steps.numpy()))

    def handed_out(self) -> contextlib.AbstractContextManager[None]:
        """An environment or another thread that asks in the midst of learning gets live weights."""
        is_free = self.thread == threading.get_ident() and "live" not in self.arrays
        return self.using(None) if is_free else contextlib.nullcontext()

    @contextlib.contextmanager
    def using(self, name: str | None) -> Iterator[None]:
        try:
            self.hand_out(name)
            yield
        finally:
            with uninterrupted():
                self.take_back()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        thread, self.thread = self.thread, None
        try:
            yield
        finally:
            self.thread = thread

    def read(self) -> np.ndarray:
        return self._programs[0]()[0].numpy()

    def _blended(self, live: np.ndarray, steps: int) -> np.ndarray:
        share = (steps - self.notes["sampled"]) / max(MEMORY * self.age(steps), 1)
        if not 0 <= share < 1 or "average" not in self.arrays:
            return live
        average = self.arrays["average"]
        with np.errstate(invalid="ignore"):  # a weight may be infinite on purpose
            return np.where(live == average, live, average + share * (live - average))

    @functools.cached_property
    def _programs(self) -> tuple[Call, Call]:
        scales = [part for part in self._context.parts if isinstance(part, ValueScale)]
        held = {**models_of(self._agent), "encoder": self._context.encoder, "scales": scales}
        states = (state for state in find_state(held) if state.keras_variable is not None)
        variables = [state.variable for state in states if state.variable.dtype.is_floating]
        dtype = tf.float64 if any(v.dtype == tf.float64 for v in variables) else tf.float32
        spec = tf.TensorSpec([sum(v.shape.num_elements() for v in variables)], dtype)
        return (
            compile_call(functools.partial(_read, variables, dtype), [], False, xla=False),
            compile_call(functools.partial(_write, variables), [spec], False, xla=False),
        )


def _read(variables: list[tf.Variable], dtype: tf.DType) -> list[tf.Tensor]:
    rows = [tf.cast(tf.reshape(variable, [-1]), dtype) for variable in variables]
    return [tf.concat([tf.zeros([0], dtype), *rows], 0)]


def _write(variables: list[tf.Variable], flat: tf.Tensor) -> list[tf.Tensor]:
    pieces = tf.split(flat, [0, *(variable.shape.num_elements() for variable in variables)])
    for variable, piece in zip(variables, pieces[1:], strict=True):
        variable.assign(tf.cast(tf.reshape(piece, variable.shape), variable.dtype))
    return []
