"""Learning from environments, as a course of the loop."""

from __future__ import annotations

import math

from tfagents_lite.parts import Replay
from tfagents_lite.system.interrupts import Interrupts
from tfagents_lite.training import trials
from tfagents_lite.training.control import Control
from tfagents_lite.training.loop import Course
from tfagents_lite.training.reporting.history import tables
from tfagents_lite.training.runners import Runner
from tfagents_lite.training.runtime import Runtime


class Rollouts(Course):
    """A rollout a stride. It keeps its compiled code from one `fit` to the next."""

    unit, shown = "steps", "recent_return"
    has_simulator = True  # on which a policy may be tried

    def __init__(self, runtime: Runtime, runner: Runner) -> None:
        self.runtime, self.stride, self._runner = runtime, runtime.plan.steps, runner
        self._control = Control(runtime, self.has_simulator)

    @property
    def position(self) -> int:  # type: ignore[override]
        return self.runtime.steps

    def refresh(self) -> None:
        """In each slice, since a callback may have changed what was compiled."""
        if self.has_simulator:
            self.runtime.maker.require()
        self.runtime.refresh()
        self._runner.prepare()

    def prepare(self, goal: float) -> None:
        self._first_episode = len(tables(self.runtime.recorder.history)["episodes"])
        self.runtime.apply_controllers()
        waits = [
            p.steps_until_learning() for p in self.runtime.context.parts if isinstance(p, Replay)
        ]
        self._learning_starts = self.position + max(waits, default=0)
        if self.position < goal < self._learning_starts:
            self.runtime.warn(
                "This fit ends before learning starts.",
                f"It reaches step {goal:,}, and the first update is at step "
                f"{self._learning_starts:,}. Train for longer, or lower learning_starts.",
            )
        self.refresh()

    def room(self) -> float:
        self.refresh()
        room = [self._runner.capacity, math.ceil(self._control.steps_until_due() / self.stride)]
        # Updates can cost a hundred times more than collecting, so the first has its own slice.
        if (wait := self._learning_starts - self.position) > 0:
            room.append(max(math.ceil(wait / self.stride) - 1, 1))
        if rehearsal := self.runtime.context.rehearsal:
            room.append(math.ceil((rehearsal.end - self.position) / self.stride))
        return min(room)

    def advance(self, strides: int, interrupts: Interrupts) -> None:
        try:
            self._runner.run(strides, interrupts)
        finally:
            self.runtime.note_rate()

    def review(self, before: int) -> None:
        self._control.review(before)

    def conclude(self) -> None:
        trials.conclude(self.runtime, self._first_episode, self.has_simulator)
