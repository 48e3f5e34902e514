"""What the machine, its container and `ulimit` have to give."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil
from loky import cpu_count as cores  # which heeds affinity and a container's quota

from tfagents_lite.errors import SettingError

__all__ = ["cores", "require_memory"]

CGROUPS = Path("/sys/fs/cgroup")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse an allocation of `size` bytes that this process cannot hold."""
    room, source = min(_memory_limits())
    if size > 0.8 * room:
        raise SettingError(
            f"{what} would take {size / 2**30:,.1f} GiB, and {source} "
            f"{max(room, 0) / 2**30:,.1f} GiB of memory. {remedy}"
        )


def _memory_limits() -> Iterator[tuple[int, str]]:
    yield psutil.virtual_memory().total, "this machine has"
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroups 2 and 1
        with contextlib.suppress(OSError, ValueError):  # no container, or "max"
            yield int((CGROUPS / name).read_text()), "this container has"
    if psutil.LINUX:
        used = (process := psutil.Process()).memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken, "ulimit leaves"
