"""What a policy is played on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from tfagents_lite.envs import lending, native
from tfagents_lite.envs.batches import EnvBatch, as_batch
from tfagents_lite.envs.maker import EnvMaker


class Simulator:
    """An environment that nobody trains on. An agent has its own kind, which lends training's."""

    def __init__(self, maker: EnvMaker) -> None:
        self.maker = maker

    @contextlib.contextmanager
    def open(self, render: bool = False) -> Iterator[EnvBatch]:
        with self._opened(render) as env:
            yield as_batch(env, owned=False, whole_games=True)

    @contextlib.contextmanager
    def _opened(self, render: bool, statistics: Mapping[str, Any] = {}) -> Iterator[Any]:
        """Gymnasium's normalising wrappers get these `statistics`."""
        with contextlib.ExitStack() as stack:
            env = self.maker.first_product()
            if self.maker.tensor_env:
                env = self.maker.tensor_env.as_gymnasium("rgb_array" if render else None)
            if self.maker.factory and hasattr(env, "close"):
                stack.callback(env.close)
            if twin := native.one_like(env):  # which can be seeded
                env = stack.enter_context(contextlib.closing(twin))
            stack.enter_context(lending.staged(env, render, statistics))
            yield env
