"""Where runs happen: in this process, or on the hosts that rollout workers use too."""

from __future__ import annotations

import dataclasses
import functools
import gc
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import cloudpickle

from tfagents_lite import errors
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.programs.starting import import_tensorflow_quietly
from tfagents_lite.settings import checks
from tfagents_lite.sources import hosts
from tfagents_lite.sources.worker import Failure
from tfagents_lite.system import limits

# Agents of one shape share their programs, and a process can hold only about a hundred of those.
SHAPES_PER_PROCESS = 25


@dataclasses.dataclass(eq=False)
class Job:
    """`work` trains or plays the `cells`. `key` is for whoever gets its result."""

    key: Any
    work: Callable[[], Any]
    cells: Sequence[Cell]
    had_company: bool = False


class Executor:
    """Runs `size` jobs on these cells at a time. The end of a `with` block ends its processes."""

    def __init__(self, processes: int | None, backend: str, cells: Sequence[Cell] = ()) -> None:
        processes = checks.checked("processes", processes, checks.optional(checks.integer(0)))
        self._on_ray = checks.checked("backend", backend, checks.one_of("process", "ray")) == "ray"
        is_built = any(cell.is_built for cell in cells)
        self._is_here = is_built or (processes == 0 and not self._on_ray)
        cores = hosts.joined_ray().cluster_resources().get("CPU") if self._on_ray else None
        self.size = 1 if self._is_here else processes or int(cores or limits.cores())
        if not processes and any(cell.wants_one_instance for cell in cells):
            self.size = 1
        self._shapes: dict[hosts.Host, set[str]] = {}
        for cell in () if self._is_here else cells:
            _packed(cell, cell)

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, Any]]:
        """Each key with its job's result, as it finishes. A job is drawn only once it can start."""
        if self._is_here:
            yield from ((job.key, job.work()) for job in jobs)
            return
        jobs, again, busy, failure = iter(jobs), list[Job](), dict[hosts.Host, Job](), None
        while True:
            # After a failure nothing new starts, but the runs under way finish and are kept.
            while not failure and len(busy) < self.size:
                if not (job := again.pop() if again else next(jobs, None)):
                    break
                host = next((h for h in self._shapes if h not in busy), None) or self._start()
                self._shapes.setdefault(host, set()).update(cell.shape for cell in job.cells)
                busy[host] = job
                for running in busy.values():
                    running.had_company = len(busy) > 1
                host.submit("run", _packed(job.work, job.cells[0]))
            if not busy:
                break
            if self._on_ray:  # a busy host may be waiting for the CPU of an idle one
                self._stop([host for host in self._shapes if host not in busy])
            for host in list(busy):
                try:
                    result, is_unopened = host.result(0.1 / len(busy))
                except TimeoutError:
                    continue
                except hosts.Died as death:
                    result, is_unopened = Failure(_explained(death)), False
                job = busy.pop(host)
                if is_unopened and job.had_company:  # as with a simulator that has one licence
                    text = "A run could not start beside another, so runs now go one at a time."
                    warnings.warn(text, errors.TrainingWarning, stacklevel=errors.callers_level())
                    self.size, again = 1, [*again, job]
                elif isinstance(result, Failure):
                    failure = failure or result
                else:
                    yield job.key, result
                if len(self._shapes[host]) >= SHAPES_PER_PROCESS:
                    self._stop([host])
        if failure:
            failure.reraise()

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, *details: Any) -> None:
        self._stop(list(self._shapes))

    def _start(self) -> hosts.Host:
        return hosts.RayHost(_Runner, retries=3) if self._on_ray else hosts.ProcessHost(_Runner)

    def _stop(self, ending: list[hosts.Host]) -> None:
        for host in ending:
            del self._shapes[host]
        hosts.stop(ending)


class _Runner:
    def run(self, work: bytes) -> tuple[Any, bool]:
        """The result or a `Failure`, and whether that came from `Cell.open`."""
        try:
            _warm_up()
            return cloudpickle.loads(work)(), False
        except Exception as error:
            return Failure(error), hasattr(error, "while_opening")

    def close(self) -> None:
        """Each run has closed its own environments."""


@functools.cache
def _warm_up() -> None:
    import_tensorflow_quietly()
    gc.freeze()  # spares the collection before each run a visit to TensorFlow's modules


def _packed(value: Any, cell: Cell) -> bytes:
    refusal = f"{cell.label} on {cell.env_name} cannot be sent to another process"
    return hosts.pickled(value, refusal, "Use processes=0.")


def _explained(death: hosts.Died) -> errors.WorkerError:
    advice = "perhaps for lack of memory. Use fewer processes, or 0 to debug."
    return errors.WorkerError(f"A run's process died ({death}), {advice}")
