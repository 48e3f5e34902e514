"""What the loop asks of a source that runs outside TensorFlow."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from tfagents_lite.data.layout import Plan
from tfagents_lite.envs.steering import Request


class Source(Protocol):
    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray]:
        """The rows of the rollout that follows `steps`, acted with these weights.

        With `restart`, the last rollout was lost, so episodes start anew.
        """

    def renew(self, plan: Plan) -> None:
        """Act from now on as the agent does today, with this plan's amount of noise."""

    def send(self, request: Request) -> tuple[list[Any], bool]:
        """Each environment's answer, and whether they seem to have been changed."""

    def info_search(self) -> tuple[set[str], set[str]]:
        """The `info_keys` that have never been found, and the keys that were there instead."""

    def close(self) -> None:
        """Let go of environments and processes. The next `collect` gets new ones."""
