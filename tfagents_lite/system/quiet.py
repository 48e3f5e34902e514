"""Silencing native libraries, which write to the process's stderr and not through `sys.stderr`."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
import threading
from collections.abc import Iterator

_one_thread = threading.RLock()
_spare_descriptor = functools.cache(lambda: os.dup(2))  # never closed under another thread's write


@contextlib.contextmanager
def quiet_stderr() -> Iterator[None]:
    """What Python writes meanwhile, such as another thread's warnings, still gets through."""
    with _one_thread, open(os.devnull, "w") as nowhere, contextlib.ExitStack() as undo:
        saved = os.dup(2)
        undo.callback(os.close, saved)
        buffer = getattr(sys.__stderr__, "buffer", None)
        raw = getattr(buffer, "raw", buffer)
        if isinstance(raw, io.FileIO) and not raw.closed and raw.fileno() == 2:
            # In place, because loggers and progress bars keep the stream that they were given.
            undo.callback(setattr, raw, "name", raw.name)
            undo.callback(io.FileIO.__init__, raw, 2, "w", False)
            io.FileIO.__init__(raw, os.dup2(2, _spare_descriptor(), False), "w", False)
        undo.callback(os.dup2, saved, 2)
        os.dup2(nowhere.fileno(), 2)
        yield
