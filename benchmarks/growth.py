"""CPU seconds and memory of a job at its usual size and at ten times that, each in a new process.

The command fails if either grows faster than the job.
"""

from __future__ import annotations

import contextlib
import io
import os
import resource
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tfagents_lite as tfl
from benchmarks import estimates
from benchmarks.decisions import battery, lost_sales
from benchmarks.runner import apart, history
from benchmarks.runner.tables import grouped, table

DEPENDS_ON = history.EXPERIMENTS
GROWTH, NOISE = 10, 1.2
SPACE = {"level": (0, 60), "cap": (1, 12)}
_STOCK = "benchmarks.decisions.lost_sales"
_ENV, _RULE = f"--env={_STOCK}:LostSales", f"{_STOCK}:capped_base_stock"


def _gradient(steps: int) -> None:
    tfl.SHAC("tf/Pendulum-v1", seed=0).fit(steps, verbose=0)


def _learnt_model(steps: int) -> None:
    tfl.SHAC("Pendulum-v1", seed=0).fit(steps, verbose=0)


def _baseline(steps: int) -> None:
    rule = lost_sales.capped_base_stock
    tfl.PPO(lost_sales.LostSales, baseline=rule, seed=0).fit(steps, verbose=0)


def _tune_rule(steps: int) -> None:
    tfl.tune_rule(lost_sales.capped_base_stock, lost_sales.LostSales, space=SPACE, steps=steps)


def _planner(simulations: int) -> None:
    planner = tfl.Planner(battery.Battery().rule, simulations)
    tfl.evaluate(planner, battery.Battery, episodes=1, seed=0)


def _explain(episodes: int) -> None:
    tfl.explain(lost_sales.capped_base_stock, lost_sales.LostSales, episodes=episodes)


def _estimate(steps: int) -> None:
    _, limit, policies = estimates.TASKS["Shop"]
    tfl.estimate(policies[-1], estimates.logs("Shop", 0, steps), max_steps=limit)


def _command(*words: str) -> Callable[[int], None]:
    def run(steps: int) -> None:
        from tfagents_lite.cli.main import main

        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(io.StringIO()),
        ):
            if main([word.format(folder=folder) for word in (*words, f"--steps={steps}")]):
                raise RuntimeError(f"{words[0]} failed, as above.")

    return run


_TRAIN = "train", "--seed=0", "--log_dir={folder}"
# What takes the size, and the usual size.
JOBS: dict[str, tuple[Callable[[int], None], int]] = {
    "SHAC, steps": (_gradient, 200_000),
    "SHAC on a learnt model, steps": (_learnt_model, 600),
    "baseline=, steps": (_baseline, 30_000),
    "tune_rule, steps": (_tune_rule, 100_000),
    "Planner, simulations": (_planner, 100),
    "explain, episodes": (_explain, 20),
    "estimate, steps": (_estimate, 20_000),
    "train --agent=SHAC": (_command(*_TRAIN, "--agent=SHAC", "--env=tf/Pendulum-v1"), 200_000),
    "train --baseline": (_command(*_TRAIN, "--agent=PPO", _ENV, f"--baseline={_RULE}"), 30_000),
    "tune-rule": (
        _command("tune-rule", _ENV, f"--rule={_RULE}", "--space=level=(0,60) cap=(1,12)"),
        100_000,
    ),
}


def runs() -> list[dict[str, Any]]:
    return [{"job": job, "size": x * size} for job, (_, size) in JOBS.items() for x in (1, GROWTH)]


def measure(**run: Any) -> dict[str, float]:
    return apart.call(timed, run)


def timed(job: str, size: int) -> dict[str, float]:
    os.environ["TFAGENTS_LITE_CACHE"] = "off"  # or the second size would compile nothing
    began = time.process_time()
    JOBS[job][0](size)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return {"seconds": time.process_time() - began, "megabytes": megabytes}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    names = ("size", "seconds", "megabytes")
    rows = [
        {"Job": job, **{name.capitalize(): [record[name] for record in own] for name in names}}
        for job, own in _pairs(records).items()
    ]
    return {"growth": table(rows)}


def faults(records: list[dict[str, Any]]) -> list[str]:
    return [
        f"{job}: the {name} grow {large[name] / usual[name]:.0f}-fold."
        for job, (usual, large) in _pairs(records).items()
        for name in ("seconds", "megabytes")
        if large[name] > NOISE * GROWTH * usual[name]
    ]


def _pairs(records: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    by_size = sorted(records, key=lambda record: record["size"])
    return {job: own for (job,), own in grouped(by_size, "job").items() if len(own) == 2}
