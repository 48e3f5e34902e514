"""Where a worker lives: in a spawned process or in a Ray actor."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.connection
import multiprocessing.util
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from tfagents_lite.errors import SettingError, first_line, import_extra
from tfagents_lite.runtime.worker import Worker

CLOSE_SECONDS = 5.0


class Died(Exception):
    """The worker's process is gone."""


class Host(Protocol):
    def submit(self, *arguments: Any) -> None: ...

    def result(self, timeout: float) -> Any:
        """Raises `Died` or `TimeoutError`."""

    def stop(self, gently: bool) -> None: ...


@contextlib.contextmanager
def main_hidden() -> Iterator[None]:
    """Keeps a spawned process from running the user's script again.

    That script may import TensorFlow or lack a `__main__` guard, and cloudpickle carries whatever
    is needed from it.
    """
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def follow_parent() -> None:
    """In a child process: leave Ctrl-C to the parent, and exit when it does, however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait_and_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()


def _serve(pipe: Any, arguments: tuple[Any, ...]) -> None:
    follow_parent()
    with contextlib.closing(Worker(*arguments)) as worker, contextlib.suppress(EOFError, OSError):
        while (request := pipe.recv()) is not None:
            pipe.send(worker.collect(*request))


def _kill(process: Any) -> None:
    process.kill()
    process.join()


class ProcessHost:
    def __init__(self, *arguments: Any) -> None:
        # Never fork: TensorFlow's threads do not survive it.
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        # Not a daemon, which could not start a simulator's own processes.
        self.process = context.Process(target=_serve, args=(theirs, arguments))
        with main_hidden():
            self.process.start()
        theirs.close()
        self._kill = multiprocessing.util.Finalize(self, _kill, (self.process,), exitpriority=10)

    def submit(self, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # `result` reports the death
            self._pipe.send(arguments)

    def result(self, timeout: float) -> Any:
        ready = multiprocessing.connection.wait([self._pipe, self.process.sentinel], timeout)
        if not ready:
            raise TimeoutError
        with contextlib.suppress(EOFError, OSError):
            if self._pipe in ready:
                return self._pipe.recv()
        self.process.join(CLOSE_SECONDS)
        raise Died(f"exit code {self.process.exitcode}")

    def stop(self, gently: bool) -> None:
        if gently:
            with contextlib.suppress(OSError):
                self._pipe.send(None)
            self.process.join(CLOSE_SECONDS)
        self._kill()
        self._pipe.close()


def joined_ray() -> Any:
    ray = import_extra("ray", "ray")
    # Ray would otherwise start a cluster of its own, listening on the network.
    if not ray.is_initialized():
        raise SettingError("Join a Ray cluster first: call ray.init(...), or pass --ray_address.")
    return ray


class RayHost:
    def __init__(self, *arguments: Any) -> None:
        self._ray = joined_ray()
        actor_class = self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(Worker)
        self._actor = actor_class.remote(*arguments)

    def submit(self, *arguments: Any) -> None:
        self._pending = self._actor.collect.remote(*arguments)

    def result(self, timeout: float) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(self._pending, timeout=timeout)
        except errors.GetTimeoutError:
            raise TimeoutError from None
        except (errors.RayActorError, errors.ObjectLostError) as error:
            raise Died(first_line(error)) from None

    def stop(self, gently: bool) -> None:
        if not self._ray.is_initialized():
            return
        if gently:
            self._ray.wait([self._actor.close.remote()], timeout=CLOSE_SECONDS)
        self._ray.kill(self._actor)


HOSTS: dict[str, Callable[..., Host]] = {"process": ProcessHost, "ray": RayHost}
