"""Measures runs side by side, each on a core of its own, or one by one on all cores."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Run = dict[str, Any]


def pin(cores: Sequence[int]) -> None:
    """Before TensorFlow or PyTorch is imported, in this process or one that it starts."""
    os.environ["OMP_NUM_THREADS"] = str(len(cores))
    if hasattr(os, "sched_setaffinity"):  # only Linux has it
        os.sched_setaffinity(0, cores)


def side_by_side(
    measure: Callable[..., Any], runs: Sequence[Run], cores: Sequence[int]
) -> Iterator[tuple[Run, Any]]:
    """Each run with its result, as it ends."""
    if len(cores) < 2:
        yield from ((run, measure(**run)) for run in runs)
        return
    context = multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    pool = concurrent.futures.ProcessPoolExecutor(len(cores), context, _take_a_core, (free,))
    try:
        started = {pool.submit(measure, **run): run for run in runs}
        for future in concurrent.futures.as_completed(started):
            yield started[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _take_a_core(free: Any) -> None:
    pin([free.get()])
