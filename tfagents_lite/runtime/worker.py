"""What runs inside a worker. Nothing here may import TensorFlow."""

from __future__ import annotations

import contextlib
import traceback
from typing import NoReturn

import cloudpickle
import numpy as np

from tfagents_lite.envs.batches import EnvList
from tfagents_lite.errors import WorkerError
from tfagents_lite.runtime.collector import Collector, Plan
from tfagents_lite.runtime.litert import LiteRTActor


class RemoteTraceback(Exception):
    """The worker's side of an error."""


class Failure:
    """An exception on its way to the learner, which survives even if it cannot be pickled."""

    def __init__(self, error: Exception) -> None:
        self._text = "".join(traceback.format_exception(error))
        self._pickled = b""
        with contextlib.suppress(Exception):
            self._pickled = cloudpickle.dumps(error)

    def reraise(self) -> NoReturn:
        try:
            error = cloudpickle.loads(self._pickled)
        except Exception:
            error = WorkerError(f"A worker raised {self._text.strip().splitlines()[-1]}")
        raise error from RemoteTraceback("\n" + self._text)


class Worker:
    def __init__(self, plan: Plan, factory: bytes, model: bytes) -> None:
        self._plan, self._factory, self._model = plan, factory, model
        self._envs: EnvList | None = None

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray] | Failure:
        try:
            # Built here and not in __init__, so that a failing factory is reported like any error.
            if self._envs is None:
                factory = cloudpickle.loads(self._factory)
                self._envs = EnvList([factory() for _ in self._plan.copies], owned=True)
                self._actor = LiteRTActor(self._model)
                self._collector = Collector(self._plan, self._envs, self._actor)
            self._actor.set_weights(weights)
            return self._collector.collect(steps, restart)
        except Exception as error:
            return Failure(error)

    def close(self) -> None:
        if self._envs:
            self._envs.close()
