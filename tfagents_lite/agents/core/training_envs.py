"""`agent.envs`."""

from __future__ import annotations

from typing import Any

from tfagents_lite.envs.steering import Request
from tfagents_lite.errors import SettingError
from tfagents_lite.training.runtime import Runtime


class TrainingEnvs:
    """The environments that an agent trains on, reached as a Gymnasium vector environment's are.

    Changes also reach evaluation, a restarted worker, and environments reopened after `close`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        """Call a method of each environment or of a wrapper around it, and return the results."""
        return tuple(self._change(Request(name, arguments, keywords)))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Each environment's attribute."""
        return tuple(self._send(Request(name)))

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute everywhere. A list or tuple holds one value for each environment."""
        size = self._runtime.plan.n_envs // self._runtime.maker.seats
        if isinstance(values, list | tuple) and len(values) != size:
            raise SettingError(
                f"A list or tuple needs a value for each of the {size} environments, and has "
                f"{len(values)}. To give each the whole of it, pass [values] * {size}."
            )
        request = Request(
            name, values=list(values) if isinstance(values, list | tuple) else [values]
        )
        if not all(self._change(request)):
            self._runtime.warn(
                f"{self._runtime.maker.name} had no attribute {name!r}, so it may never read it.",
                "Check the spelling, or define it in __init__.",
            )

    def _change(self, request: Request) -> list[Any]:
        answers, changes = self._send(request), self._runtime.maker.changes
        if request.values and changes and changes[-1].values and changes[-1].name == request.name:
            changes.pop()  # nothing has seen the earlier value
        changes.append(request)
        training = self._runtime.training
        training.shipping = training.shipping.for_changed_task(self._runtime.steps)
        return answers

    def _send(self, request: Request) -> list[Any]:
        if request.name in ("reset", "step", "close") and not request.values:
            raise SettingError(f"The agent calls {request.name} itself; see agent.close().")
        self._runtime.maker.require()
        return self._runtime.source.send(request)
