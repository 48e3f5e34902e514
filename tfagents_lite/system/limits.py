"""What the machine, or its container, has to give."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from tfagents_lite.errors import SettingError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse an allocation of `size` bytes that the machine cannot hold."""
    if not hasattr(os, "sysconf"):
        return
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # no container, or no limit
        total = min(total, int(CONTAINER_LIMIT.read_text()))
    if size > 0.8 * total:
        raise SettingError(
            f"{what} would take {size / 2**30:,.1f} GiB, and this machine has "
            f"{total / 2**30:,.1f} GiB of memory. {remedy}"
        )
