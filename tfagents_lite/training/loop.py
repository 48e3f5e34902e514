"""The one training loop."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.envs.info import absence, number
from tfagents_lite.errors import SettingError
from tfagents_lite.reporting.history import INFO_PREFIX, History, tables
from tfagents_lite.reporting.logs import RunLog
from tfagents_lite.reporting.progress import Progress
from tfagents_lite.settings import checks
from tfagents_lite.system.interrupts import Interrupts
from tfagents_lite.training.callback import Callback, Logs
from tfagents_lite.training.runtime import Runtime

# How long the runner may work between looks at the progress bar and at Ctrl-C.
SLICE_SECONDS = 0.15
RECENT_EPISODES = 20
# Episodes without one of `info_keys` before a warning, unless `fit` ends sooner.
INFO_PATIENCE = 200


class Training:
    """One call of `fit` or, with `steps` None, a session whose slices another object runs."""

    def __init__(
        self,
        runtime: Runtime,
        steps: int | None,
        callbacks: Sequence[Callback],
        log_dir: str | os.PathLike[str] | None,
        verbose: Any,
    ) -> None:
        self._callbacks = _checked(callbacks)
        self._runtime, self._per_rollout = runtime, runtime.steps_per_rollout
        self._start = runtime.steps
        rollouts = math.inf if steps is None else math.ceil(steps / self._per_rollout)
        self._goal = runtime.steps + rollouts * self._per_rollout
        self._progress = Progress(verbose, self._goal - self._start)
        self._log = None if log_dir is None else RunLog(runtime, log_dir)
        self._tables = tables(runtime.recorder.history)
        self.interrupts, self.info_search = Interrupts(), runtime.source.info_search
        self._speed, self._pace, self._looks_for_info = math.nan, 1, True

    def run(self) -> History:
        runtime = self._runtime
        with self.session(runtime.runner):
            while runtime.steps < self._goal and not runtime.agent.stop_training:
                runner = runtime.runner()  # a callback may have changed what was compiled
                try:
                    runner.run(self.open_slice(runner.capacity), self.interrupts)
                finally:
                    runtime.note_rate()
                self.close_slice()
        return self.history()

    def history(self) -> History:
        """What the session has added."""
        return History({n: table.rows(self._marks[n]) for n, table in self._tables.items()})

    @contextlib.contextmanager
    def session(self, prepare: Callable[[], Any]) -> Iterator[None]:
        """Callbacks, logs and signals, around any way of learning."""
        runtime, agent = self._runtime, self._runtime.agent
        if runtime.catch_up:
            raise SettingError("This agent is inside agent.interact(); leave that block first.")
        self._marks = {name: len(table) for name, table in self._tables.items()}
        self._learning_starts = runtime.steps + runtime.steps_until_learning()
        if self._start < self._goal < self._learning_starts:
            runtime.health.warn(
                "This fit ends before learning starts.",
                f"It reaches step {self._goal:,}, and the first update is at step "
                f"{self._learning_starts:,}. Train for longer, or lower learning_starts.",
            )
        agent.stop_training = False
        runtime.recorder.evaluation_names.clear()
        prepare()
        with self.interrupts.installed(), contextlib.ExitStack() as cleanup:
            if self._log:
                cleanup.enter_context(self._log)
            begun: list[Callback] = []
            cleanup.callback(self._end, begun)
            for callback in self._callbacks:
                callback.agent = agent
                self._call(callback.on_train_begin, self._logs())
                begun.append(callback)
            cleanup.callback(self._progress.close)
            cleanup.callback(self.digest, last=True)
            try:
                yield
                runtime.finish()
            except KeyboardInterrupt:
                if agent.workers:
                    runtime.close()
                raise
        self._check_health(at_end=True)

    def _end(self, callbacks: Sequence[Callback]) -> None:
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
        runtime.health.check(runtime.recorder.history, at_end)
        if len(episodes) >= (1 if at_end else INFO_PATIENCE) and self._looks_for_info:
            self._looks_for_info = False
            missing, offered = self.info_search()
            if absent := [k for k in missing if np.isnan(episodes.column(INFO_PREFIX + k)).all()]:
                runtime.warn(*absence(absent, offered))

    def open_slice(self, capacity: int) -> int:
        """How many rollouts may be learnt from before `close_slice` must report on them."""
        before, rehearsal = self._runtime.steps, self._runtime.context.rehearsal
        self._slice = before, len(self._tables["episodes"]), time.perf_counter()
        stops = [self._goal, *((before // c.every + 1) * c.every for c in self._callbacks)]
        stops += [self._learning_starts - self._per_rollout] * self._warms_up(before)
        stops += [rehearsal.end] if rehearsal else []
        room = min(min(stops) - before, capacity * self._per_rollout)
        return min(self._pace, math.ceil(room / self._per_rollout))

    def close_slice(self) -> None:
        (before, episodes, began), steps = self._slice, self._runtime.steps
        self._speed = (steps - before) / (time.perf_counter() - began)
        fitting = int(self._speed * SLICE_SECONDS / self._per_rollout)
        self._pace = max(1, min(4 * self._pace, fitting))
        # Updates can cost a hundred times more than collecting, so their pace starts anew.
        if self._warms_up(before) and not self._warms_up(steps):
            self._pace = 1
        self.digest(last=steps >= self._goal)
        logs = self._logs()
        self._progress.update(steps - self._start, logs.get("recent_return"), self._speed)
        self._report(before, steps, episodes, logs)

    def digest(self, last: bool = False) -> None:
        with self.interrupts:
            self._runtime.recorder.digest(self._runtime.train_step.metric_names, self._speed, last)

    def _warms_up(self, steps: int) -> bool:
        return steps + self._per_rollout < self._learning_starts

    def _report(self, before: int, now: int, episodes: int, logs: Logs) -> None:
        self._check_health(at_end=False)
        for callback in self._callbacks:
            if type(callback).on_episode_end is not Callback.on_episode_end:
                columns = self._tables["episodes"].rows(episodes)
                for values in zip(*columns.values(), strict=True):
                    episode = dict(zip(columns, map(float, values), strict=True))
                    self._call(callback.on_episode_end, episode)
            if now // callback.every > before // callback.every:
                self._call(callback.on_period, logs)
        if self._log:
            self._log.update()

    def _logs(self) -> dict[str, float]:
        latest = self._tables["metrics"].rows(-1)
        logs = {name: float(values[0]) for name, values in latest.items() if len(values)}
        logs.update(steps=self._runtime.steps, episodes=len(self._tables["episodes"]))
        if len(recent := self._tables["episodes"].column("return", -RECENT_EPISODES)):
            logs["recent_return"] = float(np.mean(recent))
        return logs


def _checked(callbacks: Any) -> list[Callback]:
    if callbacks is None:
        return []
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for callback in listed:
        if not isinstance(callback, Callback):
            raise SettingError(
                f"callbacks must be instances of tfl.callbacks.Callback; got {callback!r}."
            )
        name = f"{type(callback).__name__}.every"
        callback.every = checks.checked(name, callback.every, checks.integer())
    return listed
