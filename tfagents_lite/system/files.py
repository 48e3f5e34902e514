"""Writing files so that a kill, a full disk or a second process loses nothing."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import secrets
import shutil
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tfagents_lite.errors import SettingError, TrainingWarning, callers_level, first_line

# A partial file that nobody has written to for this long was left by a killed process.
ABANDONED_SECONDS = 3600
# Virus scanners and indexers let go of a file within moments.
RETRY_SECONDS = (0.02, 0.1, 0.4)


class Locked(PermissionError):
    """The file could not be replaced. The message says where its finished successor is."""


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise name a local folder such as `gs:`."""
    # A Path has already folded the two slashes into one. One letter is a Windows drive.
    if re.match(r"[A-Za-z][\w+.-]+:[/\\]", os.fspath(path)):
        raise SettingError(
            f"{os.fspath(path)} is a URL, and only local paths are supported. Use a local or "
            "mounted folder, and copy to or from it with tf.io.gfile.copy."
        )
    return Path(path).expanduser()


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raises now what writing this file would raise after the work is done. Creates nothing."""
    try:
        folder = next(parent for parent in local_path(path).resolve().parents if parent.exists())
        # Not tempfile, which on Windows takes a refusal for a name in use and tries the next.
        (probe := folder / f".{secrets.token_hex(8)}").touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        reason = f"Cannot write there ({error.strerror}); choose another folder"
        raise OSError(error.errno, reason, os.fspath(path)) from None


@contextlib.contextmanager
def holding(lock: Path) -> Iterator[None]:
    """Keeps other calls out of the lock's folder, until the block or the process ends."""
    import filelock  # which an exported policy and a worker do without

    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(lock).acquire(blocking=False))
        except filelock.Timeout:
            raise SettingError(
                f"Another call is using {lock.parent}. Wait for it, or choose another folder."
            ) from None
        # As on some network drives. A marker file instead would outlive a process that is killed.
        except (OSError, NotImplementedError) as error:
            warnings.warn(
                f"{lock.parent} cannot be locked ({first_line(error)}). This call goes on: start "
                "no other in that folder until it has ended.",
                TrainingWarning,
                stacklevel=callers_level(),
            )
        yield


def unplaced(path: Path) -> Path:
    """Where a finished file stays if `path` is locked, until `path` is next written."""
    return path.with_name(f"{path.name[:200]}.unplaced")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    target = local_path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a device or a pipe; name a file.")
    require_writable(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{target.name[:50]}"
    for left in target.parent.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError):
            if time.time() - left.stat().st_mtime > ABANDONED_SECONDS:
                left.unlink()
    partial = target.with_name(f"{stem}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _place(partial, target)
    except BaseException as error:
        if not isinstance(error, Locked):
            partial.unlink(missing_ok=True)
        raise


def _place(finished: Path, target: Path) -> None:
    """Windows cannot replace a file that another program has open."""
    for seconds in (0, *RETRY_SECONDS):
        time.sleep(seconds)
        with contextlib.suppress(PermissionError):
            finished.replace(target)
            break
    else:
        with contextlib.suppress(OSError):
            finished = finished.replace(unplaced(target))
        raise Locked(
            f"{target} cannot be replaced; close the program that has it open. The new file is "
            f"complete, and is kept as {finished}."
        )
    with contextlib.suppress(OSError):
        unplaced(target).unlink()
