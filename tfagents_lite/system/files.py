"""Writing a file so that a kill or a full disk loses nothing."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tfagents_lite.errors import SettingError

# A partial file that nobody has written to for this long was left by a killed process.
ABANDONED_SECONDS = 3600


def local_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise name a local folder such as `gs:`."""
    # A Path has already folded the two slashes into one. One letter is a Windows drive.
    if re.match(r"[A-Za-z][\w+.-]+:[/\\]", os.fspath(path)):
        raise SettingError(
            f"{os.fspath(path)} is a URL, and only local paths are supported. Use a local or "
            "mounted folder, and copy to or from it with tf.io.gfile.copy."
        )
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    target = local_path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a device or a pipe; name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    stem = f".{target.name[:50]}"
    _remove_abandoned(target.parent, stem)
    partial = target.with_name(f"{stem}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _remove_abandoned(folder: Path, stem: str) -> None:
    for partial in folder.glob(".*.partial"):
        if re.fullmatch(re.escape(stem) + r"\.[0-9a-f]{8}\.partial", partial.name):
            with contextlib.suppress(OSError):
                if time.time() - partial.stat().st_mtime > ABANDONED_SECONDS:
                    partial.unlink()
