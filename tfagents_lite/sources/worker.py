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
from tfagents_lite.envs import steering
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
        self._is_open = False

    def prepare(
        self,
        plan: bytes,
        factory: bytes,
        model: bytes,
        registry: Mapping[str, bytes],
        acquired: bytes,
    ) -> None:
        """Runs none of the user's code, so its answer says just that the worker has started."""
        self._pickled, self._model, self._registry = (plan, factory, acquired), model, registry
        if self._is_open:  # a setting has changed, and the episodes go on
            self._plan = cloudpickle.loads(plan)
        if self._collector:
            self._actor = self._collector.actor = LiteRTActor(model)
            self._collector.renew(self._plan)

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> Any:
        """The rows, the search for info keys, and the wrappers' pickled statistics."""
        try:
            envs = self._opened()
            if self._collector is None:
                self._actor, restart = LiteRTActor(self._model), True
                self._collector = Collector(self._plan, EnvList(envs, owned=False), self._actor)
                self._statistics_names = steering.statistics_names(envs[0])
            self._actor.set_weights(weights)
            rows, measures = self._collector.collect(steps, restart), self._collector.measures
            statistics = steering.read(envs[0], self._statistics_names)
            return rows, (measures.missing, measures.offered), cloudpickle.dumps(statistics)
        except Exception as error:
            return Failure(error)

    def send(self, request: bytes) -> bytes | Failure:
        try:
            envs, first = self._opened(), self._plan.copies.start
            return cloudpickle.dumps(steering.send_to_all(envs, cloudpickle.loads(request), first))
        except Exception as error:
            return Failure(error)

    def close(self) -> None:
        envs, self._envs = self._envs, []
        with contextlib.ExitStack() as closing:
            for env in envs:
                if hasattr(env, "close"):
                    closing.callback(env.close)

    def _opened(self) -> list[Any]:
        if not self._is_open:
            self.close()  # an earlier attempt may have made a few
            self._plan, factory, acquired = map(cloudpickle.loads, self._pickled)
            for copy in self._plan.copies:
                self._envs.append(self._make(factory))
                acquired.give(self._envs[-1], copy)
            self._is_open = True
        return self._envs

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
