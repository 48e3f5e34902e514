"""Steps per second beside Stable-Baselines3, SBX and rejax, and how cost grows.

Each library runs in a process of its own. After a start-up call, which is timed apart, they take
turns, and a ratio is the median over those rounds. Run nothing else meanwhile.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import benchmark_contestants
from absl import app, flags

CASES = benchmark_contestants.CASES
PARTS = [*CASES, "growth", "fields", "workers", "memory"]
_PARTS = flags.DEFINE_list("parts", PARTS, "what to measure")
_PEERS = flags.DEFINE_string("peer_python", sys.executable, "a Python that has the peers")
_WITHOUT = flags.DEFINE_list("without", [], "entrants to leave out, such as sbx")
_ROUNDS = flags.DEFINE_integer("rounds", 5, "turns that each library takes", lower_bound=1)
_SECONDS = flags.DEFINE_float("seconds", 1.5, "about how long a turn lasts", lower_bound=0.01)

PEERS = ("sb3", "sbx", "rejax")
ENTRANTS = {
    "a2c": ("gymnasium", "logged", "compiled", "sb3", "rejax", "environments"),
    "dqn": ("gymnasium", "logged", "compiled", "sb3", "sbx", "environments"),
    "dqn256": ("gymnasium", "compiled", "sb3", "sbx"),
    "ppo": ("gymnasium", "compiled", "sb3", "sbx", "rejax"),
    "sac": ("gymnasium", "compiled", "sb3", "sbx"),
    "sac8": ("gymnasium", "sb3", "sbx"),
}
LIMIT = ("environments", "gradients")
# On robots and pixels, the ratios to Stable-Baselines3 that are the targets.
HEAVY = {
    "ppo_hopper": 3,
    "sac_hopper": 2.5,
    "ppo_minatar": 1.8,
    "dqn_minatar": 2.5,
    "dqn_pong": 1.5,
    "ppo_pong": 1.2,
}
ENTRANTS.update(dict.fromkeys(HEAVY, ("gymnasium", "overlapped", "sb3", "sbx", *LIMIT)))
TARGETS = {
    ("a2c", "gymnasium", "sb3"): 4,
    ("a2c", "compiled", "sb3"): 60,
    ("a2c", "compiled", "rejax"): 1.5,
    ("a2c", "logged", "gymnasium"): 0.9,
    ("dqn", "gymnasium", "sb3"): 3,
    ("dqn", "compiled", "sb3"): 20,
    ("dqn", "logged", "gymnasium"): 0.9,
    ("ppo", "gymnasium", "sb3"): 5,
    ("ppo", "compiled", "rejax"): 1,
    ("sac", "gymnasium", "sb3"): 2,
    ("sac", "gymnasium", "sbx"): 1,
    ("sac_hopper", "gymnasium", "sbx"): 1,
    **{(name, "gymnasium", "sb3"): target for name, target in HEAVY.items()},
    **{(name, "gymnasium", "limit"): 0.85 for name in HEAVY},
}
Entry = tuple[str, dict[str, Any]]
_servers: dict[str, subprocess.Popen[str]] = {}


def ask(contestant: str, case: dict[str, Any], steps: int) -> tuple[int, float]:
    """Steps done and seconds taken."""
    library = contestant.partition("_")[0] if contestant.startswith(PEERS) else "ours"
    if library not in _servers:
        _servers[library] = subprocess.Popen(
            [sys.executable if library == "ours" else _PEERS.value, benchmark_contestants.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
    server = _servers[library]
    request = {"contestant": contestant, "case": case, "steps": steps}
    print(json.dumps(request), file=server.stdin, flush=True)
    if not (answer := server.stdout.readline()):
        raise app.UsageError(
            f"{contestant} failed. `make benchmark` installs the peers; to see the error, pipe "
            f"{json.dumps(request)} into {benchmark_contestants.__file__}."
        )
    return tuple(json.loads(answer))


def race(entries: dict[str, Entry]) -> dict[str, list[float]]:
    """Prints a row per entry, and returns each one's speed in each round."""
    start_up, turn = {}, {}
    for name, entry in entries.items():
        start_up[name], turn[name] = ask(*entry, 120)[1], 40
        for attempt in range(4):
            steps, seconds = ask(*entry, turn[name])
            turn[name] = max(20, min(50 * steps, round(steps / seconds * _SECONDS.value / 2)))
            if seconds > _SECONDS.value and (attempt or not name.startswith("sb3")):
                break
        turn[name] *= 2
    speeds: dict[str, list[float]] = {name: [] for name in entries}
    for _ in range(_ROUNDS.value):
        for name, entry in entries.items():
            time.sleep(0.1)  # lets the last library's threads stop spinning
            steps, seconds = ask(*entry, turn[name])
            speeds[name].append(steps / seconds)
    for name, own in speeds.items():
        spread = f"{statistics.median(own):>9,.0f} steps/s ({min(own):,.0f} to {max(own):,.0f})"
        print(f"  {name:<24}{spread}, start-up {start_up[name]:.1f} s", flush=True)
    return speeds


def ratio(speeds: dict[str, list[float]], one: str, other: str, target: float | None) -> None:
    median = statistics.median(a / b for a, b in zip(speeds[one], speeds[other], strict=True))
    verdict = f", target {target}: {'met' if median >= target else 'MISSED'}" if target else ""
    print(f"  {one} / {other} = {median:.2f}{verdict}", flush=True)


def against_peers(name: str) -> None:
    entrants = [entrant for entrant in ENTRANTS[name] if entrant not in _WITHOUT.value]
    speeds = race({entrant: (entrant, CASES[name]) for entrant in entrants})
    if set(LIMIT) <= set(speeds):
        speeds["limit"] = [
            1 / (1 / a + 1 / b) for a, b in zip(*map(speeds.get, LIMIT), strict=True)
        ]
    pairs = [(own, peer) for own in ("gymnasium", "compiled") for peer in PEERS]
    for pair in [
        *pairs,
        ("gymnasium", "limit"),
        ("logged", "gymnasium"),
        ("overlapped", "gymnasium"),
    ]:
        if set(pair) <= set(speeds):
            ratio(speeds, *pair, TARGETS.get((name, *pair)))


def growth() -> None:
    race({f"a2c, {n} envs": ("compiled", {**CASES["a2c"], "n_envs": n}) for n in (8, 80, 800)})
    for label, prioritized in (("uniform", False), ("prioritised", True)):
        entries = {}
        for rows in (100_000, 1_000_000):
            # Learning starts only once the buffer is full, so that sampling covers all of it.
            case = {"buffer_size": rows, "learning_starts": rows, "prioritized": prioritized}
            entries[f"{label}, {rows:,}"] = ("compiled", {**CASES["dqn"], **case})
            ask(*entries[f"{label}, {rows:,}"], rows)
        small, large = entries
        ratio(race(entries), large, small, round(1 / 1.3, 2))


def fields() -> None:
    """The same numbers in one Box and in a Dict of 100, each compiled first in a new process."""
    case = {**CASES["ppo"], "epochs": 4, "normalize_observations": True}
    entries = {f"{n} fields": ("gymnasium", {**case, "env": f"fields/{n}"}) for n in (1, 100)}
    for name, entry in entries.items():
        stop("ours")
        print(f"  {name}: start-up {ask(*entry, 1)[1]:.1f} s, {resident_memory():,.0f} MiB")
    ratio(race(entries), *reversed(entries), round(1 / 3, 2))


def resident_memory() -> float:
    """In MiB, from Linux's /proc."""
    pages = int(Path(f"/proc/{_servers['ours'].pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def workers() -> None:
    case = {**CASES["a2c"], "env": "slow"}
    entries = {f"workers={n}": ("gymnasium", {**case, "workers": n}) for n in (0, 2)}
    entries.update(DummyVecEnv=("sb3", case), SubprocVecEnv=("sb3_subprocess", case))
    speeds = race(entries)
    ratio(speeds, "workers=2", "workers=0", 1.6)
    ratio(speeds, "workers=2", "SubprocVecEnv", None)


def memory() -> None:
    """The history counts too, so this overstates any leak."""
    sizes = []
    for steps in (100_000, 900_000):
        ask("gymnasium", CASES["a2c"], steps)
        sizes.append(resident_memory())
    change = f"{sizes[1] / sizes[0] - 1:+.2%}, target under 5%"
    print(f"  {sizes[0]:.1f} MiB at 100,000 steps, {sizes[1]:.1f} MiB at 1,000,000: {change}")


def stop(*libraries: str) -> None:
    for library in libraries:
        if server := _servers.pop(library, None):
            server.communicate()


def main(_: list[str]) -> None:
    if unknown := set(_PARTS.value) - set(PARTS):
        raise app.UsageError(f"Unknown parts {sorted(unknown)}; choose from {PARTS}.")
    others = {"growth": growth, "fields": fields, "workers": workers, "memory": memory}
    try:
        for part in _PARTS.value:
            print(part, flush=True)
            if part in CASES:
                against_peers(part)
            else:
                stop("ours")
                others[part]()
    finally:
        stop(*_servers)


if __name__ == "__main__":
    app.run(main)
