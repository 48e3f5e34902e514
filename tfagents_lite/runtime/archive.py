"""The container of a saved agent: an uncompressed zip of one JSON file and `.npy` arrays."""

from __future__ import annotations

import contextlib
import json
import math
import os
import secrets
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfagents_lite.errors import LoadError, first_line

FORMAT, VERSION = "tfagents_lite", 1
HEADER = "agent.json"
MAX_HEADER_BYTES = 64 * 2**20
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete and on disk."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]
) -> None:
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, indent=1)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A default ZipInfo carries a fixed date, so equal agents give equal files.
        archive.writestr(zipfile.ZipInfo(HEADER), text)
        for name, array in arrays:
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Nothing is allocated beyond the file's own size, and every member's checksum is verified."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                if HEADER not in archive.namelist():
                    raise LoadError(
                        f"{path} is not a saved tfagents_lite agent: it has no {HEADER}."
                    )
                if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                    raise ValueError("it has compressed members")
                claimed = sum(max(member.file_size, member.compress_size) for member in members)
                if claimed > os.fstat(file.fileno()).st_size:
                    raise ValueError("it claims more data than it holds")
                header = _read_header(archive, path)
                names = [name for name in archive.namelist() if name != HEADER]
                return header, {n.removesuffix(".npy"): _read_array(archive, n) for n in names}
        except LoadError:
            raise
        except Exception as error:
            # Damage can surface as nearly any exception in zipfile, json or NumPy.
            raise LoadError(
                f"{path} is truncated, damaged or not a saved agent: {first_line(error)}"
            ) from error


def _read_header(archive: zipfile.ZipFile, path: Any) -> dict[str, Any]:
    if archive.getinfo(HEADER).file_size > MAX_HEADER_BYTES:
        raise ValueError(f"{HEADER} is larger than {MAX_HEADER_BYTES:,} bytes")
    header = json.loads(archive.read(HEADER))
    if header["format"] != FORMAT or header["version"] < 1:
        raise ValueError(f"its format is {header['format']!r}, version {header['version']}")
    if header["version"] > VERSION:
        raise LoadError(
            f"{path} has format version {header['version']}, which is newer than this release "
            f"reads ({VERSION}). Upgrade tfagents_lite."
        )
    return header


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        shape, _, dtype = _HEADER_READERS[np.lib.format.read_magic(member)](member)
        size = archive.getinfo(name).file_size - member.tell()
        if dtype.kind not in "fiub" or math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"{name} claims shape {shape} of {dtype} in {size:,} bytes")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
