"""Where runs happen: in this process, in spawned ones, or on Ray."""

from __future__ import annotations

import collections
import multiprocessing
from collections.abc import Generator, Sequence
from concurrent import futures

import cloudpickle

from tfagents_lite.errors import WorkerError
from tfagents_lite.experiments.cells import Cell
from tfagents_lite.experiments.trial import Result, run_trial
from tfagents_lite.sources import hosts
from tfagents_lite.system.quiet import import_tensorflow_quietly

Job = tuple[Cell, int]
# Each job's cell and result, as it finishes. Closing the generator stops the rest.
Finished = Generator[tuple[Cell, Result], None, None]


def in_this_process(jobs: Sequence[Job]) -> Finished:
    for cell, seed in jobs:
        yield cell, run_trial(cell, seed)


def in_processes(jobs: Sequence[Job], count: int) -> Finished:
    """Each process takes many jobs, because importing TensorFlow costs as much as a short run."""
    waiting = collections.deque((job[0], _pickle(job)) for job in jobs)
    running: dict[futures.Future[Result], Cell] = {}
    ours: set[multiprocessing.process.BaseProcess] = set()
    failure: BaseException | None = None
    context = multiprocessing.get_context("spawn")
    pool = futures.ProcessPoolExecutor(count, context, hosts.follow_parent)
    try:
        # After a failure nothing new starts, but the runs under way finish and are kept.
        while running or (waiting and not failure):
            while waiting and not failure and len(running) < count:
                cell, job = waiting.popleft()
                others = set(multiprocessing.active_children())
                with hosts.main_hidden():
                    running[pool.submit(_run_pickled, job)] = cell
                ours |= set(multiprocessing.active_children()) - others
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                cell = running.pop(future)
                if future.exception() is None:
                    yield cell, future.result()
                failure = failure or future.exception()
        if failure:
            raise failure
    except futures.BrokenExecutor as error:
        raise WorkerError(
            "A run's process died, perhaps for lack of memory. Use fewer processes, or 0 to debug."
        ) from error
    finally:
        if running:
            for process in ours:
                process.kill()
        pool.shutdown()


def on_ray(jobs: Sequence[Job]) -> Finished:
    ray = hosts.joined_ray()
    task = ray.remote(num_cpus=1)(_run_pickled)
    pending = {task.remote(_pickle(job)): job[0] for job in jobs}
    try:
        while pending:
            (done,), _ = ray.wait(list(pending))
            yield pending.pop(done), ray.get(done)
    finally:
        for reference in pending:
            ray.cancel(reference, force=True)


def _pickle(job: Job) -> bytes:
    refusal = f"{job[0].label} on {job[0].env_name} cannot be sent to another process"
    return hosts.pickled(job, refusal, "Use processes=0.")


def _run_pickled(job: bytes) -> Result:
    import_tensorflow_quietly()
    return run_trial(*cloudpickle.loads(job))
