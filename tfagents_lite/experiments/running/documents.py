"""The JSON files in a folder of results."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfagents_lite.errors import LoadError
from tfagents_lite.system import files

FORMAT = 3


def read(path: Path, *needed: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or not content.keys() >= {*needed}:
            raise ValueError("fields are missing")
    except ValueError as error:
        raise damaged(path, error) from error
    return content


def write(path: Path, content: Mapping[str, Any]) -> None:
    with files.replacing(path) as file:
        file.write(json.dumps(content).encode() + b"\n")


def damaged(path: Path, error: Exception) -> LoadError:
    return LoadError(f"{path} is damaged ({error}). Delete it to go on.")
