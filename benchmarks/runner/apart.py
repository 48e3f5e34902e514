"""Calls a function in a new process, which can be that of the peers' virtual environment."""

from __future__ import annotations

import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
PEER_PYTHON = os.environ.get("PEER_PYTHON", str(ROOT / ".venv-peers/bin/python"))


def command(module: str, is_peer: bool) -> list[str]:
    """To be run in ROOT."""
    return [PEER_PYTHON if is_peer else sys.executable, "-m", module]


def call(function: Callable[..., Any], arguments: dict[str, Any], is_peer: bool = False) -> Any:
    """The arguments and the result are JSON values."""
    words = [f"{function.__module__}:{function.__name__}", json.dumps(arguments)]
    output = subprocess.check_output([*command(__name__, is_peer), *words], cwd=ROOT, text=True)
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    print(json.dumps(pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))))
