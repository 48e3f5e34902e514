"""One timed run of `race.py`: takes its arguments as JSON, and prints its record."""

from __future__ import annotations

import json
import statistics
import sys
import time
from typing import Any

import runs
import tasks

EPISODES, POINTS = 20, 40


def lap(started: float, goal: float, window: int, limit: float, run: dict[str, Any]) -> Any:
    """Train until the last `window` training episodes average `goal`, or for `limit` seconds."""
    returns: list[float] = []
    curve: list[list[float]] = []
    arrivals: list[float] = []

    def stop(episode_return: float) -> bool:
        returns.append(episode_return)
        seconds, mean = time.time() - started, statistics.fmean(returns[-window:])
        if not arrivals:
            curve.append([round(seconds, 1), round(mean, 1)])
        if len(returns) >= window and mean >= goal and seconds <= limit:
            arrivals.append(round(seconds, 1))
        return bool(arrivals) or seconds > limit

    policy, (ends, _), _ = runs.train(**run, stop=stop)
    return {
        "seconds": arrivals[0] if arrivals else None,
        "steps": int(max(ends)),
        **runs.score(policy, tasks.make(run["env"]), EPISODES),
        "curve": curve[:: -max(len(curve) // POINTS, 1)][::-1],
    }


if __name__ == "__main__":
    print(json.dumps(lap(**json.loads(sys.argv[1]))))
