"""What `fit` calls as it goes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tfagents_lite.errors import SettingError
from tfagents_lite.settings import checks
from tfagents_lite.training.runtime import Runtime

Logs = dict[str, float]


class Hooks:
    """What the loop knows of a `tfl.callbacks.Callback`."""

    every: int = 1000

    def __init__(self, every: int | None = None) -> None:
        if every is not None:
            self.every = checks.checked("every", every, checks.integer())

    def on_train_begin(self, logs: Logs) -> None:
        """Called as `fit` starts."""

    def on_period(self, logs: Logs) -> None:
        """Called after the rollout that reaches each multiple of `every` total steps."""

    def on_episode_end(self, logs: Logs) -> None:
        """Called with each episode's "steps", "return" and "length", at most `every` steps late."""

    def on_train_end(self, logs: Logs) -> None:
        """Called as `fit` ends, also after Ctrl-C or an error."""

    def _attach(self, runtime: Runtime) -> None:
        """Before `on_train_begin`."""

    def _is_due(self, before: int, now: int) -> bool:
        return now // self.every > before // self.every


def checked_callbacks(callbacks: Any) -> list[Hooks]:
    if callbacks is None:
        return []
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in listed:
        if not isinstance(callback, Hooks):
            raise SettingError(
                f"callbacks must be instances of tfl.callbacks.Callback; got {callback!r}."
            )
        name = f"{type(callback).__name__}.every"
        callback.every = checks.checked(name, callback.every, checks.integer())
    return listed
