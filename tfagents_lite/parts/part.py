"""The base class of parts, and what one may ask of the agent that makes it."""

from __future__ import annotations

from typing import Any, Protocol

import keras

from tfagents_lite.errors import SettingError
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.state import Stateful
from tfagents_lite.settings.checks import checked
from tfagents_lite.settings.declaring import Setting


class Owner(Protocol):
    """An agent, as a part's constructor sees it. The part reads these, and does not keep it."""

    @property
    def part_context(self) -> Context: ...

    @property
    def optimizer(self) -> keras.Optimizer: ...

    @property
    def state_size(self) -> int: ...


class Part(Stateful):
    """A piece of an agent. Its settings are the keywords, else the agent's, else the defaults."""

    def __init__(self, agent: Owner, **settings: Any) -> None:
        self.part_context = agent.part_context
        self.part_context.parts.append(self)
        for name, value in settings.items():
            declared = vars(type(self)).get(name)
            if not isinstance(declared, Setting):
                raise SettingError(f"{type(self).__name__} has no setting {name!r}.")
            setattr(self, name, checked(name, value, declared.check or declared.undo_json))

    def _equals(self, name: str, value: Any) -> bool:
        """Of one of its settings, for a branch in traced code."""
        if name in vars(self) or name not in self.part_context.settings:
            return bool(getattr(self, name) == value)
        return self.part_context.settings.equals(name, value)
