"""The problem as its user stated it, and a meter on its steps."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import SettingError


class OutOfSteps(BaseException):
    """Not an `Exception`, which an environment's wrappers might catch."""


class Meter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The count is the class's, so that it takes in every copy in this process."""

    used, allowed = 0, math.inf

    def step(self, action: Any) -> Any:
        if Meter.used >= Meter.allowed:
            raise OutOfSteps
        Meter.used += 1
        return self.env.step(action)

    @staticmethod
    @contextlib.contextmanager
    def allowing(steps: float) -> Iterator[None]:
        """The block ends early, with no error, where it would take more."""
        Meter.allowed = Meter.used + math.floor(steps) if steps < math.inf else steps
        try:
            with contextlib.suppress(OutOfSteps):
                yield
        finally:
            Meter.allowed = math.inf


@dataclasses.dataclass(frozen=True)
class Task:
    env: Any
    settings: Mapping[str, Any]
    baseline: Any
    seed: int

    def only(self, *names: str) -> dict[str, Any]:
        return {name: self.settings[name] for name in names if name in self.settings}

    @property
    def making(self) -> dict[str, Any]:
        return self.only("env_kwargs", "wrappers")

    @property
    def scoring(self) -> dict[str, Any]:
        return self.only("env_kwargs", "wrappers", "info_keys", "limits")

    def load(self, saved: bytes) -> Any:
        """The agent of a saved file's bytes, on this task."""
        from tfagents_lite.agents import load  # which loads TensorFlow

        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "agent")).write_bytes(saved)
            return load(path, self.env, **self.settings)

    def metered(self) -> Task:
        """The meter lies under any `wrappers`, which may take several steps for one."""
        maker = EnvMaker(self.env, self.settings.get("env_kwargs"))
        is_plain = isinstance(maker.first_product(), gymnasium.Env)
        if not maker.tensor_env:
            maker.only_batch().close()
        if not is_plain:
            raise SettingError(
                f"steps counts the calls of one Gymnasium environment, which {maker.name} is not. "
                "Give minutes alone."
            )
        env = functools.partial(_metered, maker.factory) if maker.factory else Meter(self.env)
        settings = {name: x for name, x in self.settings.items() if name != "env_kwargs"}
        return dataclasses.replace(self, env=env, settings=settings)


def _metered(factory: Any, **options: Any) -> Meter:
    return Meter(factory(**options))
