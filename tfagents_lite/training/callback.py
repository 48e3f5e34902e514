"""What `fit` calls as it goes."""

from __future__ import annotations

from typing import Any

from tfagents_lite.settings import checks

Logs = dict[str, float]


class Callback:
    """Subclass this and override any of the `on_` methods.

    `self.agent` is the agent in training; set its `stop_training` to True to end `fit`. `logs`
    has "steps", "episodes", the latest metrics and, once an episode has ended, "recent_return".
    A number that you add, as in `logs["level"] = 3`, goes to `history.logged` and the run folder.
    """

    agent: Any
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

    def _is_due(self, before: int, now: int) -> bool:
        return now // self.every > before // self.every
