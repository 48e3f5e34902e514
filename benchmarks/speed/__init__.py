"""Steps a second beside Stable-Baselines3, SBX and rejax, at equal settings and by default.

Each library runs in a process of its own. After a start-up call, which is timed apart, they take
turns, and a ratio is the median over those rounds. Run nothing else meanwhile.
"""

from __future__ import annotations

import contextlib
import functools
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from typing import Any

from benchmarks.runner import apart
from benchmarks.runner.tables import table
from benchmarks.speed.contestants import CASES, DEFAULTS

PEERS = ("sb3", "sbx", "rejax")
LIMIT = ("environments", "gradients")
SMALL = {
    "a2c": ("gymnasium", "compiled", "sb3", "rejax"),
    "dqn": ("gymnasium", "compiled", "sb3", "sbx"),
    "ppo": ("gymnasium", "compiled", "sb3", "sbx", "rejax"),
    "ppo_pendulum": ("gymnasium", "compiled", "sb3", "sbx", "rejax"),
    "sac": ("gymnasium", "compiled", "sb3", "sbx"),
}
# SBX is slower than SB3 on pixels, and the race has it on robots.
HEAVY = ("gymnasium", "sb3", *LIMIT)
PLAIN = dict.fromkeys(DEFAULTS, ("gymnasium", "sb3"))
SMALL_COLUMNS = {
    "Gymnasium": "gymnasium",
    "`tf/`": "compiled",
    "SB3": "sb3",
    "SBX": "sbx",
    "rejax": "rejax",
    "Gymnasium / SB3": ("gymnasium", "sb3"),
    "`tf/` / SB3": ("compiled", "sb3"),
}
PLAIN_COLUMNS = {"Ours": "gymnasium", "SB3": "sb3", "Ours / SB3": ("gymnasium", "sb3")}
HEAVY_COLUMNS = {**PLAIN_COLUMNS, "Ours / limit": ("gymnasium", "limit")}
Ask = Callable[[int], tuple[int, float]]  # steps asked for, to steps done and seconds taken


def runs(rounds: int = 5, seconds: float = 1) -> list[dict[str, Any]]:
    return [{"case": case, "rounds": rounds, "seconds": seconds} for case in CASES]


def is_alone(run: dict[str, Any]) -> bool:
    return True


def measure(case: str, rounds: int, seconds: float) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:

        @functools.cache
        def server(library: str) -> subprocess.Popen[str]:
            command, pipe = apart.command(__name__, library in PEERS), subprocess.PIPE
            process = subprocess.Popen(command, cwd=apart.ROOT, stdin=pipe, stdout=pipe, text=True)
            return stack.enter_context(process)

        entrants = {
            name: functools.partial(_ask, server(name if name in PEERS else "ours"), name, case)
            for name in (SMALL | PLAIN).get(case, HEAVY)
        }
        start_up = {name: ask(120)[1] for name, ask in entrants.items()}
        turns = {name: _turn(name, ask, seconds) for name, ask in entrants.items()}
        speeds: dict[str, list[float]] = {name: [] for name in entrants}
        for _ in range(rounds):
            for name, ask in entrants.items():
                time.sleep(0.1)  # lets the last library's threads stop spinning
                steps, taken = ask(turns[name])
                speeds[name].append(steps / taken)
    if LIMIT[0] in speeds:
        alone = zip(*(speeds[name] for name in LIMIT), strict=True)
        speeds["limit"] = [1 / (1 / a + 1 / b) for a, b in alone]
    return {"speeds": speeds, "start_up": start_up}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    def row(record: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
        cells = {title: _median(record["speeds"], of) for title, of in columns.items()}
        return {"Case": record["case"], **cells}

    return {
        "speed_small": table([row(r, SMALL_COLUMNS) for r in records if r["case"] in SMALL]),
        "speed_heavy": table([row(r, HEAVY_COLUMNS) for r in records if "limit" in r["speeds"]]),
        "speed_defaults": table([row(r, PLAIN_COLUMNS) for r in records if r["case"] in PLAIN]),
    }


def _ask(server: Any, contestant: str, case: str, steps: int) -> tuple[int, float]:
    request = {"contestant": contestant, "case": CASES[case], "steps": steps}
    print(json.dumps(request), file=server.stdin, flush=True)
    if not (answer := server.stdout.readline()):
        raise RuntimeError(f"{contestant} failed, as above. `make benchmark` installs the peers.")
    return tuple(json.loads(answer))


def _turn(name: str, ask: Ask, seconds: float) -> int:
    """The steps that take about so many seconds."""
    half = 40
    for attempt in range(4):
        steps, taken = ask(half)
        half = max(20, min(50 * steps, round(steps / taken * seconds / 2)))
        if taken > seconds and (attempt or name != "sb3"):  # which tries two counts of threads
            break
    return 2 * half


def _median(speeds: dict[str, list[float]], of: str | tuple[str, str]) -> float | None:
    """Of one entrant's speed, or of the ratio between two."""
    if isinstance(of, str):
        return statistics.median(speeds[of]) if of in speeds else None
    return statistics.median(a / b for a, b in zip(*(speeds[name] for name in of), strict=True))
