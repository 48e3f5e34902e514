"""Where a rollout worker, or the runs of an experiment, live: in a spawned process or on Ray."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import psutil

from tfagents_lite.errors import SettingError, first_line, import_extra
from tfagents_lite.training.sources.worker import Worker

# How long workers have to close their environments before they are killed.
CLOSE_SECONDS = 5.0
_POLL_SECONDS = 0.25
_HAS_GROUPS = hasattr(os, "killpg")


def pickled(value: Any, refusal: str, advice: str) -> bytes:
    """For another process. Unlike pickle, this carries lambdas and a notebook's classes."""
    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise SettingError(f"{refusal}: {first_line(error)}. {advice}") from error


class Died(Exception):
    """The worker's process is gone."""


def stop(hosts: Sequence[Host]) -> None:
    """Let all close their environments at once, then end them, even after a second Ctrl-C."""
    deadline = time.monotonic() + CLOSE_SECONDS
    with contextlib.ExitStack() as ending:
        for host in hosts:
            ending.callback(host.kill)
        for host in hosts:
            host.ask_to_close()
        for host in hosts:
            host.wait_until_closed(max(deadline - time.monotonic(), 0))


def _share_gpu() -> None:
    """Before TensorFlow starts in a process of ours; it would claim all of a GPU's memory."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


class _Terminated(BaseException):
    """Not an `Exception`, which an environment might catch."""


def _serve(pipe: Any, served: Callable[[], Any]) -> None:
    def terminate(*details: Any) -> None:
        if serving:
            raise _Terminated

    _share_gpu()
    serving, worker, parent = True, served(), multiprocessing.parent_process()
    assert parent
    if _HAS_GROUPS:
        # Ctrl-C then reaches the learner alone, and one signal ends the simulators started here.
        os.setsid()
    else:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    with contextlib.suppress(_Terminated):
        try:
            signal.signal(signal.SIGTERM, terminate)
            with contextlib.suppress(EOFError, OSError):
                while request := pipe.recv():
                    pipe.send(getattr(worker, request[0])(*request[1:]))
        finally:
            serving = False
    try:
        worker.close()
    except Exception:
        traceback.print_exc()
    if _HAS_GROUPS:
        parent.join(0.05)  # the pipe closes a moment before a dying parent is seen to be dead
        if not parent.is_alive():
            os.killpg(os.getpid(), signal.SIGKILL)


def _follow(parent: Any) -> None:
    """Exit when the parent does, however it ends."""
    parent.join()
    if not _HAS_GROUPS:
        os._exit(1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(CLOSE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


def _kill_with_descendants(process: Any) -> None:
    # If a finished worker's number now belongs to another process, the group is not ours either.
    if _HAS_GROUPS and (process.is_alive() or not psutil.pid_exists(process.pid)):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


def _end_unclosed(process: Any) -> None:
    """For an agent that is collected, or still open as Python exits."""
    try:
        process.terminate()
        process.join(CLOSE_SECONDS)
    finally:
        _kill_with_descendants(process)


class ProcessHost:
    """`submit` starts a method of the served object; `result` may raise `Died` or time out."""

    def __init__(self, served: Callable[[], Any] = Worker) -> None:
        # Never fork: TensorFlow's threads do not survive it.
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        # Not a daemon, which could not start a simulator's own processes.
        self._process = context.Process(target=_serve, args=(theirs, served))
        # Or it would run the user's script again, which may import TensorFlow or lack a guard.
        main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        try:
            self._process.start()
        finally:
            sys.modules["__main__"] = main
        self._finalizer = multiprocessing.util.Finalize(
            self, _end_unclosed, (self._process,), exitpriority=10
        )
        theirs.close()
        self._is_busy = False

    def submit(self, method: str, *arguments: Any) -> None:
        self._is_busy = True
        with contextlib.suppress(OSError):  # `result` reports the death
            self._pipe.send((method, *arguments))

    def result(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        with contextlib.suppress(EOFError, OSError):
            # A process that the worker forked can keep the pipe open after the worker has died.
            while self._process.is_alive() and time.monotonic() < deadline:
                if self._pipe.poll(min(timeout, _POLL_SECONDS)):
                    result, self._is_busy = self._pipe.recv(), False
                    return result
        if time.monotonic() >= deadline and self._process.is_alive():
            raise TimeoutError
        self._process.join(_POLL_SECONDS)
        code = self._process.exitcode
        raise Died(f"signal {-code}" if code and code < 0 else f"exit code {code}")

    def ask_to_close(self) -> None:
        if self._is_busy:
            self._process.terminate()
        else:
            with contextlib.suppress(OSError):
                self._pipe.send(None)

    def wait_until_closed(self, timeout: float) -> None:
        if self._process.is_alive():
            self._process.join(timeout)

    def kill(self) -> None:
        _kill_with_descendants(self._process)
        self._finalizer.cancel()
        self._pipe.close()


def joined_ray() -> Any:
    ray = import_extra("ray", "ray")
    # Ray would otherwise start a cluster of its own, listening on the network.
    if not ray.is_initialized():
        raise SettingError("Join a Ray cluster first: call ray.init(...), or pass --ray_address.")
    return ray


class RayHost:
    def __init__(self, served: Any = Worker, retries: int = 0) -> None:
        class Actor(served):
            def __init__(self) -> None:
                _share_gpu()
                super().__init__()

        self._ray = joined_ray()
        options = {"max_restarts": retries, "max_task_retries": retries}
        actors = self._ray.remote(num_cpus=1, scheduling_strategy="SPREAD", **options)(Actor)
        self._actor = actors.remote()
        self._pending: Any = None
        self._job = self._current_job()

    def submit(self, method: str, *arguments: Any) -> None:
        # Without this check, any call after ray.shutdown() would start a cluster.
        joined_ray()
        if not self._is_connected():
            raise SettingError(
                "This agent's Ray session has ended. Call fit again to use the new one."
            )
        self._pending = getattr(self._actor, method).remote(*arguments)

    def result(self, timeout: float) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(self._pending, timeout=timeout)
        except errors.GetTimeoutError:
            raise TimeoutError from None
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            # Ray names the cause after several lines that identify the actor.
            raise Died(str(error).strip().splitlines()[-1][:300]) from None

    def ask_to_close(self) -> None:
        if self._is_connected():
            self.submit("close")

    def wait_until_closed(self, timeout: float) -> None:
        if self._is_connected():
            self._ray.wait([self._pending], timeout=timeout)

    def kill(self) -> None:
        if self._is_connected():
            self._ray.kill(self._actor)

    def _is_connected(self) -> bool:
        return self._ray.is_initialized() and self._current_job() == self._job

    def _current_job(self) -> tuple[str, str]:
        context = self._ray.get_runtime_context()
        return context.get_node_id(), context.get_job_id()


Host = ProcessHost | RayHost
HOSTS: dict[str, Callable[[], Host]] = {"process": ProcessHost, "ray": RayHost}
