"""What a part may ask of the agent that makes it."""

from __future__ import annotations

from typing import Protocol

import keras


class Owner(Protocol):
    """An agent, as a part's constructor sees it. The part reads these, and does not keep it."""

    @property
    def part_context(self) -> object:
        """Which `Part` takes."""

    @property
    def optimizer(self) -> keras.Optimizer: ...

    @property
    def state_size(self) -> int: ...
