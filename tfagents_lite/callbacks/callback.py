"""The base class of users' callbacks."""

from __future__ import annotations

from typing import cast

from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.training.hooks import Hooks
from tfagents_lite.training.runtime import Runtime


class Callback(Hooks):
    """Subclass this and override any of the `on_` methods.

    `self.agent` is the agent in training; set its `stop_training` to True to end `fit`. `logs`
    has "steps", "episodes", the latest metrics and, once an episode has ended, "recent_return".
    A number that you add, as in `logs["level"] = 3`, goes to `history.logged` and the run folder.
    """

    agent: Agent

    def _attach(self, runtime: Runtime) -> None:
        self.agent = cast(Agent, runtime.agent)
