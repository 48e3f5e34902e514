"""Where runs happen, and the other flags that `compare` and `tune` share."""

from __future__ import annotations

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator

from tfagents_lite.cli import values
from tfagents_lite.cli.parsing import CommandLine
from tfagents_lite.errors import SettingError, first_line, import_extra
from tfagents_lite.training.reporting import plots


def define_run_flags(line: CommandLine) -> None:
    line.repeated("cases", values.CASES, values.cases)
    line.text("directory", None, "keeps each finished run; the same command then goes on from it")
    line.text("plot", None, "a picture to write, such as results.png", plots.check_destination)
    line.text("ray_address", None, "spread the runs over this Ray cluster: HOST:PORT or auto")


@contextlib.contextmanager
def joined(address: str | None) -> Iterator[str]:
    """Join a running Ray cluster, if one is named, and give the backend. This never starts one."""
    if address is None:
        yield "process"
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
        yield "ray"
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
