"""The container of a saved agent: an uncompressed zip of one JSON file and `.npy` arrays."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tfagents_lite.errors import LoadError, SettingError, first_line
from tfagents_lite.system.files import local_path, replacing

FORMAT, VERSION = "tfagents_lite", 4
HEADER = "agent.json"
MAX_HEADER_BYTES = 64 * 2**20
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def write(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: Iterable[tuple[str, np.ndarray]]
) -> None:
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            with archive.open(_entry(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
        # No checksum covers the zip's own index, so the count shows if entries fall out of it.
        count = len(archive.namelist())
        text = json.dumps(
            {"format": FORMAT, "version": VERSION, **header, "arrays": count}, indent=1
        )
        if len(text) > MAX_HEADER_BYTES:
            raise SettingError(
                f"This agent's settings and spaces take {len(text):,} bytes as JSON, and a saved "
                f"file allows {MAX_HEADER_BYTES:,}. Keep large data out of them."
            )
        archive.writestr(_entry(HEADER), text)


def _entry(name: str) -> zipfile.ZipInfo:
    """It has a fixed date, so that equal agents give equal files."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    return entry


def read(path: Any, pieces: bool = True) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with opened(path) as (header, readers):
        return header, {n: r() for n, r in readers.items() if pieces or not n.startswith("pieces/")}


@contextlib.contextmanager
def opened(path: Any) -> Iterator[tuple[dict[str, Any], dict[str, Callable[[], np.ndarray]]]]:
    """The header, and a function that reads each array and verifies its checksum.

    Nothing is allocated beyond the file's own size.
    """
    source = local_path(path)
    if source.is_dir():
        raise LoadError(
            f"{path} is a folder, and a saved agent is one file. (An exported SavedModel opens "
            "with tfl.load_policy.)"
        )
    with source.open("rb") as file:
        if file.read(8)[4:] == b"TFL3":
            raise LoadError(f"{path} is an exported policy, which opens with tfl.load_policy.")
        with _naming_damage(path):
            archive = zipfile.ZipFile(file)
            members = archive.infolist()
            if HEADER not in archive.namelist():
                raise ValueError(f"it has no {HEADER}")
            if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                raise ValueError("it has compressed members")
            claimed = sum(max(member.file_size, member.compress_size) for member in members)
            if claimed > os.fstat(file.fileno()).st_size:
                raise ValueError("it claims more data than it holds")
            header = _read_header(archive, path)
            names = [name for name in archive.namelist() if name != HEADER]
            if len(set(names)) != header["arrays"]:
                raise ValueError(f"it has {len(set(names))} of {header['arrays']} arrays")
        reader = _naming_damage(path)(_read_array)
        yield header, {n.removesuffix(".npy"): functools.partial(reader, archive, n) for n in names}


@contextlib.contextmanager
def _naming_damage(path: Any) -> Iterator[None]:
    try:
        yield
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
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)
