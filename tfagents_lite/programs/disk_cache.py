"""What later processes need not make again, in the user's cache folder.

Whatever is wrong with the cache costs only time. XLA can write and read its machine code, but fails
on a damaged or full folder and never tidies it. So it gets a folder in TensorFlow's memory, and
whole, checked entries are carried to and from that.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import re
import shutil
import threading
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import platformdirs
import tensorflow as tf

from tfagents_lite.programs import devices, internals
from tfagents_lite.system.files import replacing

VARIABLE = "TFAGENTS_LITE_CACHE"  # names another folder, or is "off"
MOST_BYTES = 2**29
SPARE_BYTES = 2**30  # the last of a disk is left for the user's own files
STAGING = "ram://tfagents_lite"
_one_thread = threading.RLock()
Result = TypeVar("Result")


def read(key: str) -> bytes | None:
    """What was written under this key, if it is still whole."""
    with contextlib.suppress(Exception):
        stored = (entry := _entry(key)).read_bytes()
        content = stored[: -len(_seal(b"", entry))]
        if stored.endswith(_seal(content, entry)):
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(entry)
            return content
        entry.unlink()
    return None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(Exception):
        entry = _entry(key)
        if shutil.disk_usage(entry.parent).free > len(content) + SPARE_BYTES:
            with replacing(entry) as file:
                file.write(content + _seal(content, entry))
            _trim(entry.parent)


def forget(key: str) -> None:
    with contextlib.suppress(Exception):
        _entry(key).unlink()


def _entry(key: str) -> Path:
    return _folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.entry"


def _seal(content: bytes, entry: Path) -> bytes:
    """An entry ends with its checksum and its own name, which tells it from anyone else's file."""
    return hashlib.sha256(content).digest() + entry.name.encode()


def _is_entry(path: Path) -> bool:
    if re.fullmatch(r"[0-9a-f]{64}\.[a-z]+", path.name) and path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            file.seek(-len(path.name), os.SEEK_END)
            return file.read() == path.name.encode()
    return False


def _trim(folder: Path) -> None:
    """The entries that were used longest ago go first."""
    total = 0
    for path in sorted(filter(_is_entry, folder.iterdir()), key=os.path.getmtime, reverse=True):
        if (total := total + path.stat().st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)


def _folder() -> Path:
    """Raises if there is to be none, or if others could put machine code there."""
    named = os.environ.get(VARIABLE) or platformdirs.user_cache_dir("tfagents_lite")
    if named.strip().lower() in ("off", "0", "false"):
        raise LookupError(VARIABLE)
    folder = Path(named, "programs").expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        raise PermissionError(folder)
    return folder


@functools.cache
def prepare() -> None:
    """Starts TensorFlow, with the cache if there is one. Once it has started, this does nothing."""
    flags = ""
    with contextlib.suppress(Exception):
        _folder()
        flags = f"--tf_xla_persistent_cache_directory={STAGING}"
    devices.start(flags)


def compiling(name: str, first_call: Callable[[], Result]) -> Result:
    """Makes the first call of the program of this name, with its machine code if that is known."""
    with _one_thread:
        key, known = "", dict[str, bytes]()
        with contextlib.suppress(Exception):
            modes = internals.enclosing_device(), internals.is_deterministic()
            key = repr([name, modes, devices.describe()])
            known = _unzipped(stored) if (stored := read(key)) else {}
            _stage(known)
        try:
            result = first_call()
        except tf.errors.OpError:
            if not known:
                raise
            forget(key)
            internals.rename(name)
            return first_call()
        with contextlib.suppress(Exception):
            new = {file: code for file, code in _staged().items() if file not in known}
            if key and new:
                write(key, _zipped(new))
        return result


def _stage(files: Mapping[str, bytes]) -> None:
    for path in tf.io.gfile.glob(f"{STAGING}/*.pb"):
        tf.io.gfile.remove(path)
    for name, code in files.items():
        with tf.io.gfile.GFile(f"{STAGING}/{name}", "wb") as file:
            file.write(code)


def _staged() -> dict[str, bytes]:
    files = {}
    for path in tf.io.gfile.glob(f"{STAGING}/*.pb"):
        with tf.io.gfile.GFile(path, "rb") as file:
            files[path.rpartition("/")[2]] = file.read()
    return files


def _zipped(files: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, code in files.items():
            archive.writestr(name, code)
    return buffer.getvalue()


def _unzipped(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
