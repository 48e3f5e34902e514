"""What runs inside a worker. Nothing here may import TensorFlow."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import cloudpickle
import gymnasium
import numpy as np

from tfagents_lite.acting.litert import LiteRTActor
from tfagents_lite.envs.batches import EnvList
from tfagents_lite.errors import WorkerError
from tfagents_lite.sources.collector import Collector


class RemoteTraceback(Exception):
    """The worker's side of an error."""


class Failure:
    """An exception on its way to the learner, which survives even if it cannot be pickled."""

    def __init__(self, error: Exception) -> None:
        self._text = "".join(traceback.format_exception(error))
        self._summary = f"{type(error).__name__}: {error}"
        self._pickled = b""
        with contextlib.suppress(Exception):
            self._pickled = cloudpickle.dumps(error)

    def reraise(self) -> NoReturn:
        try:
            error = cloudpickle.loads(self._pickled)
        except Exception:
            error = WorkerError(f"A worker raised {self._summary}")
        raise error from RemoteTraceback("\n" + self._text)


class Worker:
    def __init__(self) -> None:
        self._envs: list[Any] = []
        self._collector: Collector | None = None

    def prepare(
        self, plan: bytes, factory: bytes, model: bytes, registry: Mapping[str, bytes]
    ) -> None:
        """Runs none of the user's code, so its answer says just that the worker has started."""
        self._plan, self._factory, self._model, self._registry = plan, factory, model, registry

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray] | Failure:
        try:
            if self._collector is None:
                plan, factory = map(cloudpickle.loads, (self._plan, self._factory))
                self._envs.extend(self._make(factory) for _ in plan.copies)
                self._actor = LiteRTActor(self._model)
                self._collector = Collector(plan, EnvList(self._envs, owned=False), self._actor)
            self._actor.set_weights(weights)
            return self._collector.collect(steps, restart)
        except Exception as error:
            return Failure(error)

    def close(self) -> None:
        envs, self._envs = self._envs, []
        with contextlib.ExitStack() as closing:
            for env in envs:
                if hasattr(env, "close"):
                    closing.callback(env.close)

    def _make(self, factory: Callable[[], Any]) -> Any:
        try:
            return factory()
        except gymnasium.error.UnregisteredEnv:
            # The learner's script registered the id. Only now, as unpickling may import much.
            for env_id, spec in self._registry.items():
                if env_id not in gymnasium.registry:
                    with contextlib.suppress(Exception):
                        gymnasium.registry[env_id] = cloudpickle.loads(spec)
        return factory()
