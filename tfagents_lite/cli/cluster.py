"""The --ray_address flag."""

from __future__ import annotations

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator

from tfagents_lite.errors import SettingError, first_line, import_extra


@contextlib.contextmanager
def joined(address: str | None) -> Iterator[None]:
    """Join a running Ray cluster, if one is named. This never starts one."""
    if address is None:
        yield
        return
    if address.strip() in ("", "local"):
        raise SettingError("--ray_address takes a running cluster's HOST:PORT, or auto.")
    ray = import_extra("ray", "ray")
    try:
        with _sigterm_kept():
            ray.init(address=address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise SettingError(f"Cannot join Ray at {address}: {first_line(error)}") from error
    try:
        yield
    finally:
        with _sigterm_kept():
            ray.shutdown()


@contextlib.contextmanager
def _sigterm_kept() -> Iterator[None]:
    """Ray installs a handler of its own, which exits with no word on how to go on."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
