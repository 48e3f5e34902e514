"""What the loop asks of a source that runs outside TensorFlow."""

from __future__ import annotations

from typing import Protocol

import numpy as np


class Source(Protocol):
    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray]:
        """The rows of the rollout that follows `steps`, acted with these weights.

        With `restart`, the last rollout was lost, so episodes start anew.
        """

    def close(self) -> None:
        """Let go of environments and processes. The next `collect` gets new ones."""
