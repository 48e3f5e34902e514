"""What the machine, its container and `ulimit` have to give."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tfagents_lite.errors import SettingError

CGROUPS, PROCESS = Path("/sys/fs/cgroup"), Path("/proc/self")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse an allocation of `size` bytes that this process cannot hold."""
    room, source = min(_memory_limits(), default=(math.inf, ""))
    if size > 0.8 * room:
        raise SettingError(
            f"{what} would take {size / 2**30:,.1f} GiB, and {source} "
            f"{max(room, 0) / 2**30:,.1f} GiB of memory. {remedy}"
        )


def cores() -> int:
    """How many processes can work at once."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_cgroup("", "cpu.max"), *_cgroup("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([count or 1, *(max(1, quota // period) for quota, period in quotas if quota > 0)])


def share_gpu() -> None:
    """Before TensorFlow starts in a process of ours; it would claim all of a GPU's memory."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def _memory_limits() -> Iterator[tuple[int, str]]:
    if sys.platform == "win32":
        return
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    yield os.sysconf("SC_PHYS_PAGES") * page, "this machine has"
    for (limit,) in (*_cgroup("", "memory.max"), *_cgroup("memory", "memory.limit_in_bytes")):
        yield limit, "this container has"
    pages = _numbers(PROCESS / "statm") or [0] * 6
    for kind, used in ((resource.RLIMIT_AS, pages[0]), (resource.RLIMIT_DATA, pages[5])):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - used * page, "ulimit leaves"


def _cgroup(controller: str, *names: str) -> Iterator[list[int]]:
    """The limits of this process's group and of each above it. Version 2 has no controller."""
    with contextlib.suppress(OSError):
        for line in (PROCESS / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    if found := _numbers(*(CGROUPS / controller / folder / n for n in names)):
                        yield found


def _numbers(*paths: Path) -> list[int]:
    try:
        return [int(word) for path in paths for word in path.read_text().split()]
    except (OSError, ValueError):  # no such group, or "max"
        return []
