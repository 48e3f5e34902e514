"""What the loop asks of a source that runs outside TensorFlow."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from tfagents_lite.data.layout import Plan
from tfagents_lite.envs.players.seat import Opponent
from tfagents_lite.envs.steering import Request


class Opponents(Protocol):
    """Who has the other seats of a turn-based game."""

    def prepare(self, weights: np.ndarray, steps: int) -> None:
        """Before each rollout."""

    def draw(self, generator: np.random.Generator) -> Opponent:
        """For one game."""


class Source(Protocol):
    plan: Plan  # that of the last rows, which a large set may have widened

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray]:
        """The rows of the rollout that follows `steps`, acted with these weights.

        With `restart`, the last rollout was lost, so episodes start anew.
        """

    def renew(self, plan: Plan) -> None:
        """Act from now on as the agent does today, with this plan's noise and capacities."""

    def send(self, request: Request) -> list[Any]:
        """Each environment's answer."""

    def lend(self, render: bool, env: Any = None) -> AbstractContextManager[Any]:
        """A copy of the first environment, or of `env` among them, or else that one itself."""

    def info_search(self) -> tuple[set[str], set[str]]:
        """The `info_keys` that have never been found, and the keys that were there instead."""

    def close(self) -> None:
        """Let go of environments and processes. The next `collect` opens them again."""
