"""Compiled code for later processes, in the user's cache folder.

XLA can write and read its programs, but fails on a damaged or unwritable folder and never tidies
it. So it gets a temporary folder, and whole, checked entries are carried to and from that.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import re
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import platformdirs
import tensorflow as tf

from tfagents_lite.system.files import replacing

VARIABLE = "TFAGENTS_LITE_CACHE"  # names another folder, or is "off"
MOST_BYTES = 2**29
_one_thread = threading.RLock()


def prepare() -> None:
    """TensorFlow reads its flags once, at its first operation. After that, this does nothing."""
    with _one_thread, contextlib.suppress(Exception):
        _folder(), _staging()


@contextlib.contextmanager
def compiling(name: str) -> Iterator[None]:
    """Around the first call of the program of this name."""
    with _one_thread:
        entry, is_known = None, False
        with contextlib.suppress(Exception):  # whatever is wrong with the cache costs only time
            entry = _folder() / f"{hashlib.sha256((name + _machine()).encode()).hexdigest()}.zip"
            for path in (staging := Path(_staging().name)).glob("*.pb"):
                path.unlink()
            with zipfile.ZipFile(entry) as archive:
                if is_known := archive.testzip() is None and archive.comment == entry.name.encode():
                    archive.extractall(staging)
                    entry.touch()
        yield
        with contextlib.suppress(Exception):
            if entry and not is_known and (files := [*staging.glob("*.pb")]):
                with replacing(entry) as file, zipfile.ZipFile(file, "w") as archive:
                    archive.comment = entry.name.encode()
                    for path in files:
                        archive.write(path, path.name)
                _trim(entry.parent)


def _folder() -> Path:
    """Raises if there is to be none, or if others could put machine code there."""
    named = os.environ.get(VARIABLE) or platformdirs.user_cache_dir("tfagents_lite")
    if named.lower() in ("off", "0", "false"):
        raise LookupError(VARIABLE)
    folder = Path(named, "programs").expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(folder)
    return folder


@functools.cache
def _staging() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="tfagents_lite_", ignore_cleanup_errors=True)
    before = os.environ.pop("TF_XLA_FLAGS", "")  # the user's own come later, and so win
    os.environ["TF_XLA_FLAGS"] = f"--tf_xla_persistent_cache_directory='{folder.name}' {before}"
    tf.zeros([1])
    del os.environ["TF_XLA_FLAGS"]
    os.environ.update({"TF_XLA_FLAGS": before} if before else {})
    return folder


@functools.cache
def _machine() -> str:
    """All but the graph that machine code depends on."""
    processor = [platform.platform(), str(np.show_config("dicts").get("SIMD Extensions"))]
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text()
        processor += sorted(set(re.findall(r"^(?:model name|flags|Features).*", lines, re.M)))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = cores, tf.config.threading.get_intra_op_parallelism_threads()
    flags = [os.environ.get(n) for n in ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_NUM_INTRAOP_THREADS")]
    return repr(
        [processor, threads, flags, tf.version.GIT_VERSION, tf.config.get_visible_devices()]
    )


def _trim(folder: Path) -> None:
    """The entries that were used longest ago go first."""
    total = 0
    for path in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        if (total := total + path.stat().st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)
