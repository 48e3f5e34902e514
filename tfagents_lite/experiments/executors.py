"""Where runs happen: in this process, or on the hosts that rollout workers use too."""

from __future__ import annotations

import collections
import gc
from collections.abc import Callable, Generator, Iterable
from typing import Any

import cloudpickle

from tfagents_lite.errors import WorkerError
from tfagents_lite.settings import checks
from tfagents_lite.sources import hosts
from tfagents_lite.sources.worker import Failure
from tfagents_lite.system import limits
from tfagents_lite.system.quiet import import_tensorflow_quietly

# Importing TensorFlow costs as much as a short run, but TensorFlow keeps some memory from each.
JOBS_PER_PROCESS = 20


class Executor:
    """Runs `size` jobs at a time. Use it in a `with` block, which ends its processes."""

    def __init__(self, processes: int | None, backend: str) -> None:
        processes = checks.checked("processes", processes, checks.optional(checks.integer(0)))
        self._on_ray = checks.checked("backend", backend, checks.one_of("process", "ray")) == "ray"
        self._is_here = processes == 0 and not self._on_ray
        cores = hosts.joined_ray().cluster_resources().get("CPU") if self._on_ray else None
        self.size = 1 if self._is_here else processes or int(cores or limits.cores())
        self._jobs_given: collections.Counter[hosts.Host] = collections.Counter()

    def pack(self, job: Callable[[], Any], name: str) -> Any:
        """A job as `run` takes it."""
        refusal = f"{name} cannot be sent to another process"
        return job if self._is_here else hosts.pickled(job, refusal, "Use processes=0.")

    def run(self, jobs: Iterable[tuple[Any, Any]]) -> Generator[tuple[Any, Any], None, None]:
        """Each key with its job's result, as it finishes. A job is drawn only once it can start."""
        if self._is_here:
            yield from ((key, job()) for key, job in jobs)
            return
        jobs, busy, failure = iter(jobs), dict[hosts.Host, Any](), None
        while True:
            # After a failure nothing new starts, but the runs under way finish and are kept.
            while not failure and len(busy) < self.size and (drawn := next(jobs, None)):
                host = next((h for h in self._jobs_given if h not in busy), None) or self._start()
                self._jobs_given[host] += 1
                busy[host] = drawn[0]
                host.submit("run", drawn[1])
            if not busy:
                break
            if self._on_ray:  # a busy host may be waiting for the CPU of an idle one
                self._stop([host for host in self._jobs_given if host not in busy])
            for host in list(busy):
                try:
                    result = host.result(0.1 / len(busy))
                except TimeoutError:
                    continue
                except hosts.Died as death:
                    result = Failure(_explained(death))
                key = busy.pop(host)
                if isinstance(result, Failure):
                    failure = failure or result
                else:
                    yield key, result
                if self._jobs_given[host] >= JOBS_PER_PROCESS:
                    self._stop([host])
        if failure:
            failure.reraise()

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *details: Any) -> None:
        self._stop(list(self._jobs_given))

    def _start(self) -> hosts.Host:
        return hosts.RayHost(_Runner, retries=3) if self._on_ray else hosts.ProcessHost(_Runner)

    def _stop(self, ending: list[hosts.Host]) -> None:
        for host in ending:
            del self._jobs_given[host]
        hosts.stop(ending)


class _Runner:
    def __init__(self) -> None:
        self._is_new = True

    def run(self, job: bytes) -> Any:
        try:
            if self._is_new:
                import_tensorflow_quietly()
                gc.freeze()  # spares the collection before each run a visit to TensorFlow's modules
                self._is_new = False
            return cloudpickle.loads(job)()
        except Exception as error:
            return Failure(error)

    def close(self) -> None:
        """Each run has closed its own environments."""


def _explained(death: hosts.Died) -> WorkerError:
    return WorkerError(
        f"A run's process died ({death}), perhaps for lack of memory. Use fewer processes, or 0 "
        "to debug."
    )
