"""Whether a stored run still describes the package, by the commits since it was made.

Any commit to the package outdates it, unless that commit's message has the line `UNCHANGED`.
"""

from __future__ import annotations

import functools
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
UNCHANGED = "Results: unchanged"
LEARNING = ("tfagents_lite", ":!tfagents_lite/cli", ":!tfagents_lite/experiments")
EXPERIMENTS = ("tfagents_lite", ":!tfagents_lite/cli")  # for `solve`, `estimate` and their like


def present_commit() -> str | None:
    """None if the package or a benchmark has been edited since."""
    if _git("status", "--porcelain", "--", "tfagents_lite", "benchmarks/*.py"):
        return None
    return _git("rev-parse", "--short=10", "HEAD")


@functools.cache
def is_current(commit: str | None, head: str, paths: tuple[str, ...]) -> bool:
    """Whether nothing in `paths` that could change a result lies between the two commits."""
    others = ["--no-merges", "--format=%h", "--invert-grep", f"--grep=^{UNCHANGED}$"]
    try:
        return bool(commit) and not _git("log", *others, f"{commit}...{head}", "--", *paths)
    except subprocess.CalledProcessError:  # this clone lacks the commit
        return False


def _git(*words: str) -> str:
    options = {"cwd": ROOT, "capture_output": True, "text": True, "check": True}
    return subprocess.run(["git", *words], **options).stdout.strip()
