"""Where runs happen: in this process, or on the hosts that rollout workers use too."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tfagents_lite import errors
from tfagents_lite.experiments.running.cells import Cell
from tfagents_lite.experiments.running.job_runner import JobRunner
from tfagents_lite.experiments.running.runs import Run
from tfagents_lite.settings import checks
from tfagents_lite.system import limits
from tfagents_lite.training.sources import hosts
from tfagents_lite.training.sources.worker import Failure

# Agents of one shape share their programs, and a process can hold only about a hundred of those.
SHAPES_PER_PROCESS = 25
RECALL_SECONDS = 10.0  # for interrupted jobs to save


@dataclasses.dataclass(eq=False)
class Job:
    """`work` trains or plays the `cells`. `key` is for whoever gets its result.

    Another process is killed if it has not finished by `deadline`, on the monotonic clock.
    """

    key: Any
    work: Callable[[], Any]
    cells: Sequence[Cell]
    deadline: float = math.inf
    had_company: bool = False

    @classmethod
    def of(cls, run: Run, deadline: float = math.inf) -> Job:
        return cls(run, run.make, [run.cell], deadline)


class Executor:
    """Runs `size` jobs on these cells at a time. The end of a `with` block ends its processes."""

    def __init__(self, processes: int | None, backend: str, cells: Sequence[Cell] = ()) -> None:
        processes = checks.checked("processes", processes, checks.optional(checks.integer(0)))
        self._on_ray = checks.checked("backend", backend, checks.one_of("process", "ray")) == "ray"
        is_built = any(cell.is_built for cell in cells)
        self.is_here = is_built or (processes == 0 and not self._on_ray)
        cores = hosts.joined_ray().cluster_resources().get("CPU") if self._on_ray else None
        self.size = 1 if self.is_here else processes or int(cores or limits.cores())
        if not processes and any(cell.wants_one_instance for cell in cells):
            self.size = 1
        self._shapes: dict[hosts.Host, set[str]] = {}
        self._busy: dict[hosts.Host, Job] = {}
        for cell in () if self.is_here else cells:
            _packed(cell, cell)
        if self._on_ray and not self.is_here and not free_on_ray():
            text = "No CPU of the Ray cluster is free. Runs wait until one is."
            warnings.warn(text, errors.TrainingWarning, stacklevel=errors.callers_level())

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, Any]]:
        """After a failure nothing new starts, but the jobs under way finish before it is raised."""
        jobs, failures = iter(jobs), list[Exception]()
        for key, result in self.attempt(iter(lambda: None if failures else next(jobs, None), None)):
            if isinstance(result, Exception):
                failures.append(result)
            else:
                yield key, result
        if failures:
            raise failures[0]

    def attempt(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, Any]]:
        """Each key with its job's result or exception. A job is drawn only once it can start."""
        if self.is_here:
            yield from ((job.key, _outcome(job.work)) for job in jobs)
            return
        jobs, again, busy = iter(jobs), list[Job](), self._busy
        while True:
            while len(busy) < self.size and (job := again.pop() if again else next(jobs, None)):
                self._submit(job)
            if not busy:
                return
            if self._on_ray:  # a busy host may be waiting for the CPU of an idle one
                self._stop([host for host in self._shapes if host not in busy])
            for host, job in list(busy.items()):
                try:
                    result, is_unopened = self._collect(host, 0.1 / len(busy))
                except TimeoutError:
                    continue
                if is_unopened and job.had_company:  # as with a simulator that has one licence
                    text = "A run could not start beside another, so runs now go one at a time."
                    warnings.warn(text, errors.TrainingWarning, stacklevel=errors.callers_level())
                    self.size, again = 1, [*again, job]
                else:
                    yield job.key, result

    def recall(self) -> Iterator[tuple[Any, Any]]:
        """After Ctrl-C, interrupt the jobs under way too, and give what those hand back."""
        busy, deadline = list(self._busy.items()), time.monotonic() + RECALL_SECONDS
        if self._on_ray:  # whose actors take no signals
            return
        for host, _ in busy:
            host.ask_to_close()
        for host, job in busy:
            with contextlib.suppress(TimeoutError):
                yield job.key, self._collect(host, max(deadline - time.monotonic(), 0.1))[0]

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *details: Any) -> None:
        self._stop(list(self._shapes))

    def _submit(self, job: Job) -> None:
        work = _packed(job.work, job.cells[0])
        idle = [host for host in self._shapes if host not in self._busy]
        idle.sort(key=lambda host: job.cells[0].shape not in self._shapes[host])  # it has compiled
        host = idle[0] if idle else self._start()
        self._shapes.setdefault(host, set()).update(cell.shape for cell in job.cells)
        self._busy[host] = job
        for running in self._busy.values():
            running.had_company = len(self._busy) > 1
        host.submit("run", work)

    def _collect(self, host: hosts.Host, seconds: float) -> tuple[Any, bool]:
        """As `JobRunner.run` gives it, but with an exception for a failure. Or `TimeoutError`."""
        try:
            result, is_unopened = host.result(seconds)
        except TimeoutError:
            if time.monotonic() < self._busy[host].deadline:
                raise
            return self._lose(host, "did not finish in time, and was killed.")
        except hosts.Died as death:
            advice = "perhaps for lack of memory. Use fewer processes, or 0 to debug."
            return self._lose(host, f"died ({death}), {advice}")
        del self._busy[host]
        if len(self._shapes[host]) >= SHAPES_PER_PROCESS:
            self._stop([host])
        return _outcome(result.reraise) if isinstance(result, Failure) else result, is_unopened

    def _lose(self, host: hosts.Host, how: str) -> tuple[Exception, bool]:
        del self._busy[host], self._shapes[host]
        host.kill()
        return errors.WorkerError(f"A run's process {how}"), False

    def _start(self) -> hosts.Host:
        return hosts.RayHost(JobRunner, retries=3) if self._on_ray else hosts.ProcessHost(JobRunner)

    def _stop(self, ending: list[hosts.Host]) -> None:
        for host in ending:
            del self._shapes[host]
        hosts.stop(ending)


def free_on_ray() -> int:
    """How many of the cluster's CPUs nothing holds."""
    return int(hosts.joined_ray().available_resources().get("CPU", 0))


def _packed(value: Any, cell: Cell) -> bytes:
    refusal = f"{cell.label} on {cell.env_name} cannot be sent to another process"
    return hosts.pickled(value, refusal, "Use processes=0.")


def _outcome(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        return error
