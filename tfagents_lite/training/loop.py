"""The one training loop."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.envs.info import absence, number
from tfagents_lite.errors import SettingError
from tfagents_lite.system.interrupts import Interrupts
from tfagents_lite.training.checkpoint import FolderKeeper, Saver, say_where
from tfagents_lite.training.hooks import Hooks, Logs
from tfagents_lite.training.reporting.history import INFO_PREFIX, History, tables
from tfagents_lite.training.reporting.logs import RunLog, Subject
from tfagents_lite.training.reporting.progress import Progress
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.storage import saving

# How long the runner may work between looks at the progress bar and at Ctrl-C.
SLICE_SECONDS = 0.15
RECENT_EPISODES = 20
# Episodes without one of `info_keys` before a warning, unless `fit` ends sooner.
INFO_PATIENCE = 200


class Course:
    """What the loop advances in slices. The goal and callbacks' periods count in its `position`."""

    unit, shown = "updates", ""  # for the progress bar, with the metric beside it
    position, stride = 0, 1

    def prepare(self, goal: float) -> None:
        """Before callbacks begin."""

    def room(self) -> float:
        """The most strides that the next slice may take."""
        return math.inf

    def advance(self, strides: int, interrupts: Interrupts) -> None:
        raise NotImplementedError

    def review(self, before: int) -> None:
        """After a slice that began at this position, and before callbacks."""

    def logs(self) -> Logs:
        """What callbacks get beyond the usual."""
        return {}

    def settle(self) -> None:
        """Before the agent may be saved."""

    def finish(self) -> None:
        """At the end, also after an error."""

    def conclude(self) -> None:
        """After an end without one, and before callbacks may save the agent."""


class Training:
    """One call of `fit`, `interact`, `imitate` or `fit_offline`: `length` more of a course."""

    def __init__(
        self,
        runtime: Runtime,
        course: Course,
        length: float,
        callbacks: Sequence[Hooks],
        log_dir: str | os.PathLike[str] | None,
        verbose: Any,
    ) -> None:
        self._runtime, self._callbacks = runtime, [*callbacks]
        self._course = course
        length += -length % course.stride if length < math.inf else 0
        self._start, self._goal = course.position, course.position + length
        self._progress = Progress(verbose, length, course.unit)
        describe = functools.partial(saving.describe_run, runtime)
        subject = Subject(runtime.recorder, describe, runtime.histograms, runtime.warn)
        self._log = None if log_dir is None else RunLog(subject, log_dir)
        if log_dir is not None and not any(saver.writes_in(log_dir) for saver in self._savers()):
            self._callbacks.append(FolderKeeper(log_dir))
        self._tables = tables(runtime.recorder.history)
        self.interrupts, self.info_search = Interrupts(), runtime.source.info_search
        self._speed, self._pace, self._looks_for_info = math.nan, 1, True

    def run(self) -> History:
        runtime = self._runtime
        with self.session():
            while self._course.position < self._goal and not runtime.agent.stop_training:
                if runtime.recorder.unfinished:
                    runtime.recorder.unfinished["outdated"] = np.array(True)
                self._course.advance(self.open_slice(), self.interrupts)
                self.close_slice()
        return self.history()

    def history(self) -> History:
        """What the session has added."""
        return History({n: table.rows(self._marks[n]) for n, table in self._tables.items()})

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Callbacks, logs and signals, around any way of learning."""
        runtime, agent = self._runtime, self._runtime.agent
        if runtime.catch_up:
            raise SettingError("This agent is inside agent.interact(); leave that block first.")
        self._marks = {name: len(table) for name, table in self._tables.items()}
        agent.stop_training = False
        runtime.recorder.evaluation_names.clear()
        self._course.prepare(self._goal)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self.interrupts.installed(exits=bool(self._savers())))
            cleanup.enter_context(say_where(self._savers()))
            if self._log:
                cleanup.enter_context(self._log)
            begun: list[Hooks] = []
            cleanup.callback(self._end, begun)
            for callback in self._callbacks:
                callback._attach(runtime)
                self._call(callback.on_train_begin, self._logs())
                begun.append(callback)
            cleanup.callback(self._progress.close)
            try:
                with runtime.learning():
                    try:
                        yield
                    finally:
                        with self.interrupts:
                            self._course.finish()
                        self.digest(last=True)
                self._course.conclude()
            except KeyboardInterrupt:
                if agent.workers:
                    runtime.source.close()
                raise
        self._check_health(at_end=True)

    def _savers(self) -> list[Saver]:
        return [callback for callback in self._callbacks if isinstance(callback, Saver)]

    def _end(self, callbacks: Sequence[Hooks]) -> None:
        """In order, and each even if one before it raises: it may be the one that saves."""
        with contextlib.ExitStack() as stack:
            for callback in reversed(callbacks):
                stack.callback(self._call, callback.on_train_end, self._logs())

    def _call(self, hook: Callable[[Logs], None], logs: Logs) -> None:
        """As in Keras, a number that a callback adds to `logs` is recorded."""
        before = dict(logs)
        hook(logs)
        row = {}
        for name, value in logs.items():
            if name != "steps" and value is not before.get(name):
                with contextlib.suppress(ValueError, TypeError):  # other things may pass this way
                    row[str(name)] = number(name, value, finite=False)
        if row:
            with self.interrupts:
                self._tables["logged"].extend({"steps": self._runtime.steps, **row})

    def _check_health(self, at_end: bool) -> None:
        runtime, episodes = self._runtime, self._tables["episodes"]
        # Or the task, the opponents or a data set have changed what returns mean.
        is_plain = not (runtime.training.shipping.since or runtime.context.is_skilled)
        runtime.health.check(runtime.recorder.history, at_end, is_plain and not runtime.maker.game)
        if len(episodes) >= (1 if at_end else INFO_PATIENCE) and self._looks_for_info:
            self._looks_for_info = False
            missing, offered = self.info_search()
            if absent := [k for k in missing if np.isnan(episodes.column(INFO_PREFIX + k)).all()]:
                runtime.warn(*absence(absent, offered))

    def open_slice(self) -> int:
        """How many strides may be taken before `close_slice` must report on them."""
        course, before = self._course, self._course.position
        stop = min([self._goal, *((before // c.every + 1) * c.every for c in self._callbacks)])
        strides = math.ceil(min(self._pace, course.room(), (stop - before) / course.stride))
        self._runtime.recorder.move_on()
        self._slice = before, len(self._tables["episodes"]), time.perf_counter()
        return strides

    def close_slice(self) -> None:
        course, (before, episodes, began), now = self._course, self._slice, self._course.position
        self._speed = (now - before) / (time.perf_counter() - began)
        self._pace = max(1, min(4 * self._pace, int(self._speed * SLICE_SECONDS / course.stride)))
        self.digest(last=now >= self._goal)
        logs, name = self._logs(), course.shown.removeprefix("recent_")
        self._progress.update(now - self._start, logs.get(course.shown), self._speed, name)
        self._report(before, now, episodes, logs)

    def digest(self, last: bool = False) -> None:
        with self.interrupts:
            runtime = self._runtime
            runtime.recorder.digest(runtime.metric_names, self._speed, last, runtime.health.observe)

    def _report(self, before: int, now: int, episodes: int, logs: Logs) -> None:
        self._check_health(at_end=False)
        self._course.review(before)
        if due := [callback for callback in self._callbacks if callback._is_due(before, now)]:
            with self.interrupts:
                self._course.settle()
        for callback in self._callbacks:
            if type(callback).on_episode_end is not Hooks.on_episode_end:
                columns = self._tables["episodes"].rows(episodes)
                for values in zip(*columns.values(), strict=True):
                    episode = dict(zip(columns, map(float, values), strict=True))
                    self._call(callback.on_episode_end, episode)
            if callback in due:
                self._call(callback.on_period, logs)
        if self._log:
            self._log.update()

    def _logs(self) -> dict[str, float]:
        latest = self._tables["metrics"].rows(-1)
        logs = {name: float(values[0]) for name, values in latest.items() if len(values)}
        logs.update(steps=self._runtime.steps, episodes=len(self._tables["episodes"]))
        if len(recent := self._tables["episodes"].column("return", -RECENT_EPISODES)):
            logs["recent_return"] = float(np.mean(recent))
        return logs | self._course.logs()
