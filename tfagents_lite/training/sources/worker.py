"""What runs inside a worker. Nothing here may import TensorFlow."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import cloudpickle
import gymnasium
import numpy as np

from tfagents_lite.envs import lending, steering
from tfagents_lite.envs.batches import EnvList
from tfagents_lite.envs.copying import Snapshot
from tfagents_lite.errors import WorkerError
from tfagents_lite.programs.litert import LiteRTActor, LiteRTModel
from tfagents_lite.training.sources.collector import Collector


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
        self._is_open = self._is_disturbed = False
        self._loan = contextlib.ExitStack()
        self._lent: EnvList | None = None

    def prepare(
        self,
        plan: bytes,
        factory: bytes,
        model: bytes,
        registry: Mapping[str, bytes],
        past: bytes,
    ) -> None:
        """Runs none of the user's code, so its answer says just that the worker has started."""
        self._pickled, self._model, self._registry = (plan, factory, past), model, registry
        if self._is_open:  # a setting has changed, and the episodes go on
            self._plan = cloudpickle.loads(plan)
        if self._collector:
            self._actor = self._collector.actor = LiteRTActor(LiteRTModel(model))
            self._collector.renew(self._plan)

    def collect(self, weights: np.ndarray, steps: int, restart: bool, resume: bool) -> Any:
        """The rows, the search for info keys, and the capacities that sets need.

        If that has grown, `prepare` brings a wider model, and the rollout is asked to `resume`.
        """
        try:
            envs = self._opened()
            if self._collector is None:
                self._actor, restart, resume = LiteRTActor(LiteRTModel(self._model)), True, False
                self._collector = Collector(self._plan, EnvList(envs, owned=False), self._actor)
            self._actor.set_weights(weights)
            collector = self._collector
            if self._is_disturbed and not restart:
                collector.restart_first(steps)
            self._is_disturbed = False
            rows = collector.proceed() if resume else collector.collect(steps, restart)
            search = collector.measures.missing, collector.measures.offered
            return rows, search, collector.plan.layout.codec.capacities
        except Exception as error:
            return Failure(error)

    def serve(self, call: bytes) -> bytes | Failure:
        """One of the methods below, whose arguments and results may need cloudpickle."""
        try:
            name, *arguments = cloudpickle.loads(call)
            return cloudpickle.dumps(getattr(self, name)(*arguments))
        except Exception as error:
            return Failure(error)

    def send(self, request: steering.Request) -> list[Any]:
        return steering.send_to_all(self._opened(), request, self._plan.copies.start)

    def lend(self, render: bool) -> tuple[int | None, float | None]:
        """Gives the time limit and the frame rate of what `play` will play."""
        loan = lending.lend(self._opened()[0], render, lambda: setattr(self, "_is_disturbed", True))
        env = self._loan.enter_context(loan)
        self._lent = EnvList([env], owned=False)
        limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        return limit, getattr(env, "metadata", {}).get("render_fps")

    def play(self, name: str, *arguments: Any) -> Any:
        if self._lent is None:
            raise WorkerError("The worker whose environment was being played has died. Try again.")
        if name == "render":
            return self._lent.envs[0].render()
        *result, info = next(getattr(self._lent, name)(*arguments))
        return *result, _plain(info)

    def take_back(self) -> None:
        self._lent = None
        self._loan.close()

    def keep(self) -> dict[int, bytes]:
        """By copy, the environments that a later worker can go on with."""
        kept = {}
        for index, env in enumerate(self._envs if self._is_open else ()):
            with contextlib.suppress(Exception):
                snapshot = Snapshot(env)
                snapshot.restore()
                kept[self._plan.copies[index]] = cloudpickle.dumps(snapshot)
        return kept

    def close(self) -> None:
        envs, self._envs = self._envs, []
        with contextlib.ExitStack() as closing:
            for env in envs:
                if hasattr(env, "close"):
                    closing.callback(env.close)

    def _opened(self) -> list[Any]:
        if not self._is_open:
            self.close()  # an earlier attempt may have made a few
            self._plan, factory, (changes, kept) = map(cloudpickle.loads, self._pickled)
            for copy in self._plan.copies:
                if copy in kept:
                    self._envs.append(cloudpickle.loads(kept[copy]).restore())
                else:
                    self._envs.append(self._make(factory))
                    steering.replay(changes, self._envs[-1], copy)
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


def _plain(info: Any) -> Any:
    """Without objects of the user's, which no measure reads and no pipe may carry."""
    if isinstance(info, Mapping):
        return {key: _plain(value) for key, value in info.items()}
    return info if type(info).__module__ in ("builtins", "numpy", "decimal") else None
