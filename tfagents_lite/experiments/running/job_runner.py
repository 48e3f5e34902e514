"""What another process runs jobs with. It imports no TensorFlow before it can do so quietly."""

from __future__ import annotations

import functools
import gc
from typing import Any

import cloudpickle

from tfagents_lite.programs.starting import import_tensorflow_quietly
from tfagents_lite.training.sources.worker import Failure


class JobRunner:
    def run(self, work: bytes) -> tuple[Any, bool]:
        """The result or a `Failure`, and whether that came from `Cell.open`."""
        try:
            _warm_up()
            return cloudpickle.loads(work)(), False
        except Exception as error:
            return Failure(error), getattr(error, "while_opening", False)

    def close(self) -> None:
        """Each run has closed its own environments."""


@functools.cache
def _warm_up() -> None:
    import_tensorflow_quietly()
    gc.freeze()  # spares the collection before each run a visit to TensorFlow's modules
