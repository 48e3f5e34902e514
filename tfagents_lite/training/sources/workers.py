"""Rollouts collected by several workers, each with a share of the environments."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from tfagents_lite.data.layout import Plan
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.steering import Request
from tfagents_lite.errors import TrainingWarning, WorkerError
from tfagents_lite.training.sources import hosts
from tfagents_lite.training.sources.worker import Failure

# A worker has this long to start, or worker_timeout if that is longer.
START_SECONDS = 60.0


def pickle_factory(factory: Any) -> bytes:
    refusal = "The environment's factory cannot be sent to workers"
    return hosts.pickled(factory, refusal, "Create connections, locks and files inside it.")


def _pickle_registry() -> dict[str, bytes]:
    """For a factory that calls `gymnasium.make` with an id that only this process knows."""
    pickled = {}
    for env_id, spec in gymnasium.registry.items():
        with contextlib.suppress(Exception):
            pickled[env_id] = cloudpickle.dumps(spec)
    return pickled


class WorkerPool:
    """Synchronous: each rollout waits for every worker, so all act on the same weights."""

    def __init__(
        self,
        plan: Plan,
        maker: EnvMaker,
        model_for: Callable[[Any, int], bytes],
        settings: Mapping[str, Any],
    ) -> None:
        self.plan, self._maker, self._model_for = plan, maker, model_for
        count = settings["workers"]
        hosts.pickled(plan.rule, "The baseline cannot be sent to workers", "Export it first.")
        edges = [plan.n_envs * index // count for index in range(count + 1)]
        self._shares = list(itertools.starmap(range, itertools.pairwise(edges)))
        self._new_host = hosts.HOSTS[settings["worker_backend"]]
        self._timeout, self._allowed = settings["worker_timeout"], settings["worker_restarts"]
        self._hosts: list[hosts.Host] = []
        self._preparations: list[tuple[Any, ...]] = []
        self._kept: dict[int, bytes] = {}  # by copy, the environments as `close` found them
        self._sent_once: tuple[bytes, dict[str, bytes]] | None = None  # the factory and registry
        self._deaths = 0
        self._search = set[str](), set[str]()

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray]:
        for attempt in itertools.count():
            answers = self._ask("collect", weights, steps, restart, attempt > 0)
            for failure in (answer for answer in answers if isinstance(answer, Failure)):
                self.close()
                failure.reraise()
            shares, searches, capacities = zip(*answers, strict=True)
            if (wider := self.plan.covering(*capacities)) is self.plan:
                break
            self.renew(wider)
        missing, offered = zip(*searches, strict=True)
        self._search = set.intersection(*missing), set.union(*offered)
        return [np.concatenate(arrays, axis=1) for arrays in zip(*shares, strict=True)]

    def renew(self, plan: Plan) -> None:
        self.plan, self._preparations = plan.covering(self.plan.layout.codec.capacities), []

    def send(self, request: Request) -> list[Any]:
        return [answer for share in self._serve("send", request) for answer in share]

    @contextlib.contextmanager
    def lend(self, render: bool, env: Any = None) -> Iterator[Any]:
        def first(*call: Any) -> Any:
            return self._serve(*call, workers=1)[0]

        with contextlib.ExitStack() as stack:
            if not self._hosts and not self._kept:  # a worker would only make a new one
                yield stack.enter_context(self._maker.lend_while_closed(render))
                return
            if not self._hosts:
                stack.callback(self.close)
            limit, rate = first("lend", render)
            stack.callback(lambda: self._hosts and first("take_back"))
            yield types.SimpleNamespace(
                observation_space=self.plan.layout.codec.observation_space,
                action_space=self.plan.layout.codec.actions.space,
                spec=types.SimpleNamespace(max_episode_steps=limit),
                metadata={"render_fps": rate},
                reset=lambda seed=None, options=None: first("play", "reset", [seed], options)[1:],
                step=lambda action: first("play", "step", [action]),
                render=lambda: first("play", "render"),
            )

    def info_search(self) -> tuple[set[str], set[str]]:
        return self._search

    def close(self) -> None:
        try:
            for host in self._hosts:
                with contextlib.suppress(Exception):  # its environments are then made anew
                    host.submit("keep")
                    self._kept.update(host.result(self._timeout))
        finally:
            self._stop()

    def _stop(self) -> None:
        running, self._hosts = self._hosts, []
        hosts.stop(running)

    def _serve(self, *call: Any, workers: int | None = None) -> list[Any]:
        pickled = hosts.pickled(call, "That cannot be sent to workers", "Pass plain values.")
        replies = self._ask("serve", pickled, workers=workers)
        for failure in (reply for reply in replies if isinstance(reply, Failure)):
            failure.reraise()
        return [*map(cloudpickle.loads, replies)]

    def _ask(self, *call: Any, workers: int | None = None) -> list[Any]:
        try:
            if not self._hosts:
                self._deaths, self._preparations, self._sent_once = 0, [], None
            if not self._preparations:
                self._preparations = self._pickle_preparations()
                self._hosts.extend(self._new_host() for _ in self._shares[len(self._hosts) :])
                for index in range(len(self._hosts)):
                    self._prepare(index)
            asked = self._hosts[:workers]
            for host in asked:
                host.submit(*call)
            deadline = time.monotonic() + self._timeout
            answers = [self._wait(index, call, deadline) for index in range(len(asked))]
            if workers is None:  # all have opened their environments, which now move on
                self._kept = {}
            return answers
        except BaseException:
            # The others are in the middle of a rollout that nobody will read.
            self._stop()
            raise

    def _pickle_preparations(self) -> list[tuple[Any, ...]]:
        self._maker.require()
        self._sent_once = self._sent_once or (
            pickle_factory(self._maker.factory),
            _pickle_registry(),
        )
        factory, registry = self._sent_once
        plans = [dataclasses.replace(self.plan, copies=share) for share in self._shares]
        return [
            (
                cloudpickle.dumps(plan),
                factory,
                self._model_for(plan.layout.codec, len(plan.copies)),
                registry,
            )
            for plan in plans
        ]

    def _prepare(self, index: int) -> None:
        seconds = max(self._timeout, START_SECONDS)
        kept = {copy: self._kept[copy] for copy in self._shares[index] if copy in self._kept}
        past = cloudpickle.dumps((self._maker.changes, kept))
        while True:
            self._hosts[index].submit("prepare", *self._preparations[index], past)
            try:
                return self._hosts[index].result(seconds)
            except TimeoutError:
                raise WorkerError(
                    f"Worker {index} did not start within {seconds:g} seconds. On Ray, each "
                    "worker needs a free CPU. The agent can still be saved."
                ) from None
            except hosts.Died as death:
                self._replace(index, death)

    def _wait(self, index: int, call: tuple[Any, ...], deadline: float) -> Any:
        while True:
            try:
                # Replacing an earlier worker may have used up the time of one that has finished.
                return self._hosts[index].result(max(deadline - time.monotonic(), 1.0))
            except TimeoutError:
                raise WorkerError(
                    f"Worker {index} gave no answer within worker_timeout={self._timeout:g} "
                    "seconds. Its environment may hang. The agent can still be saved."
                ) from None
            except hosts.Died as death:
                self._replace(index, death)
                self._prepare(index)
                self._hosts[index].submit(*call)
                deadline = time.monotonic() + self._timeout

    def _replace(self, index: int, death: hosts.Died) -> None:
        self._deaths += 1
        if self._deaths > self._allowed:
            raise WorkerError(
                f"Worker {index} died ({death}), and worker_restarts={self._allowed} is used up. "
                "The agent can still be saved. Use workers=0 to debug the environment."
            ) from None
        warnings.warn(
            f"Worker {index} died ({death}). Its replacement starts new episodes "
            f"(restart {self._deaths} of {self._allowed}).",
            TrainingWarning,
            stacklevel=2,
        )
        hosts.stop([self._hosts[index]])
        self._hosts[index] = self._new_host()
