"""The training loop on a data set, where updates take the place of steps."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import DivergenceError
from tfagents_lite.networks import convolutions
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.parts import ActionNoise, EpsilonGreedy, Replay
from tfagents_lite.parts.rehearsal import Rehearsal
from tfagents_lite.parts.state import Kind, state_of
from tfagents_lite.reporting.progress import Progress
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.training.logged.reading import Program, Reader
from tfagents_lite.training.loop import SLICE_SECONDS, Training
from tfagents_lite.training.runtime import Runtime

COUNT = "offline_updates"
# A chance of random actions, or a noise on them, beyond this would bury the skill.
MOST_EXPLORATION = 0.3


class Study(Training):
    """A subclass has a `program`, and calls `advance` and `conclude` inside `studying`."""

    keeps_own_actions = False  # whether rehearsal holds to the policy, and not to the data
    most_replayed = np.inf
    shown = ""  # the metric beside the progress bar

    def __init__(self, runtime: Runtime, reader: Reader, fade_steps: int, *options: Any) -> None:
        super().__init__(runtime, 0, *options)
        self._reader, self._context, self._verbose = reader, runtime.context, options[-1]
        self._fade_steps = checks.checked("fade_steps", fade_steps, checks.integer(0))
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._names: list[str] = []
        self.done = 0

    @property
    def replay(self) -> Replay | None:
        return next((part for part in self._context.parts if isinstance(part, Replay)), None)

    @contextlib.contextmanager
    def studying(self, total: int) -> Iterator[None]:
        self._progress = Progress(self._verbose, total, "updates")
        with self.session(self._prepare):
            try:
                yield
            finally:
                with self.interrupts:
                    self._hand_over()
                    self._runtime.recompile()

    def program(self, learn: Callable[..., Metrics]) -> Program:
        """`learn`, undone if anything in it was not finite. It reports that first."""
        context, agent = self._context, self._runtime.agent

        def guarded(*nest: Any) -> list[tf.Tensor]:
            held = [state.variable for state in state_of(agent) if state.kind is not Kind.REPLAY]
            starts = [variable.read_value() for variable in held]
            context.penalties.clear()
            with convolutions.as_products(() if agent.run_eagerly else self._runtime.layers):
                metrics = learn(*nest)
            self._names = [*metrics]
            weights = [w.value for updater in context.updaters for w in updater.trained]
            values = tf.stack([tf.cast(value, tf.float32) for value in metrics.values()])
            total = sum(tf.reduce_sum(tf.cast(x, tf.float32) * 1e-10) for x in (values, *weights))
            for variable, start in zip(held, starts, strict=True):
                variable.assign(tf.where(tf.math.is_finite(total), variable, start))
            return [tf.math.is_finite(total), values]

        return Program(self._runtime, guarded, xla=not context.blueprint.calls_python)

    def advance(self, until: int, most: int, learn: Callable[[int], list[np.ndarray]]) -> None:
        """Call `learn` with numbers of updates, none over `most`, till `until` have been done."""
        runtime, context = self._runtime, self._context
        while self.done < until and not runtime.agent.stop_training:
            runtime.refresh()
            before, began = self.done, time.perf_counter()
            stops = [until, *((before // c.every + 1) * c.every for c in self._callbacks)]
            count = min(self._pace, most, min(stops) - before)
            with self.interrupts, runtime.on_device():
                context.rehearsal = None
                context.progress.pop("rehearsal", None)
                kept, values = learn(count) if before else self.interrupts.compiling(learn, count)
                runtime.write_settings(
                    keep_rate=not isinstance(context.settings["learning_rate"], Schedule)
                )
                if not kept:
                    raise DivergenceError(
                        f"Not finite after {before:,} updates from the data set; the last were "
                        "undone. Likely causes: a learning rate that is too high; very large "
                        "rewards or observations, unless they are normalised."
                    )
                self.done += count
                context.progress[COUNT] = context.progress.get(COUNT, 0) + count
                for name, value in zip(self._names, values, strict=True):
                    self._sums[name] += float(value) * (1 if name == "updates" else count)
            self._speed = count / (time.perf_counter() - began)
            self._pace = max(1, min(4 * self._pace, int(self._speed * SLICE_SECONDS)))
            self._reported = before
            if self.done < until:
                self._tell()

    def conclude(self, **measured: float) -> None:
        """Add a row to `history.metrics`, with the means since the last one."""
        if updates := self._sums.pop("updates", 0):
            means = {name: total / updates for name, total in self._sums.items()}
            counts = {"updates": updates, COUNT: self._context.progress[COUNT]}
            with self.interrupts:
                row = {"steps": self._runtime.steps, **counts, **means, **measured}
                self._tables["metrics"].extend(row)
                self._sums.clear()
            self._tell()

    def _tell(self) -> None:
        before, self._reported = self._reported, self.done
        logs = {**self._logs(), COUNT: self._context.progress[COUNT]}
        score = logs.get(self.shown, np.nan)
        self._progress.update(
            self.done, None if np.isnan(score) else score, self._speed, self.shown
        )
        if any(self.done // c.every > before // c.every for c in self._callbacks):
            with self.interrupts:
                self._hand_over()  # a callback may save the agent
        self._report(before, self.done, len(self._tables["episodes"]), logs)

    def _prepare(self) -> None:
        """The normalisers, replay, exploration and warm-up of an agent that starts with a skill."""
        runtime, reader, agent = self._runtime, self._reader, self._runtime.agent
        runtime.leave_episodes()
        self._context.progress.setdefault(COUNT, 0)
        self._context.is_skilled = True
        for name, kind in {"epsilon": EpsilonGreedy, "action_noise": ActionNoise}.items():
            explores = any(isinstance(part, kind) for part in self._context.parts)
            rate = agent.settings.get(name)
            if explores and isinstance(rate, Schedule) and agent.current(rate) > MOST_EXPLORATION:
                final = min(float(rate(tf.constant(1e12))), MOST_EXPLORATION)
                agent.configure(**{name: round(final, 6)})
        runtime.recompile()
        reader.take_statistics()
        if (replay := self.replay) and reader.steps.has_rewards:
            some = reader.some_episodes(int(min(replay.buffer_size // 2, self.most_replayed)))
            reader.feed(reader.stream(*some), replay.add, replay._longest_rollout())
        room = Rehearsal.room(self._context, reader.run_length)
        self._rehearsed = reader.runs(*reader.some_episodes(room * reader.run_length))[:, :room]

    def _hand_over(self) -> None:
        """Leave the agent ready for `fit`."""
        runtime, context, runs = self._runtime, self._context, self._rehearsed
        if not (self.done and self._fade_steps and can_imitate(runtime.agent)):
            return
        codes, states = self._reader.play(runs, act=self.keeps_own_actions)
        sample = self._reader.demonstration(runs, states)
        sizes = [*runs.shape, runtime.steps, runtime.steps + self._fade_steps]
        with runtime.on_device():
            context.rehearsal, context.progress["rehearsal"] = Rehearsal(context, *sizes), sizes
        context.rehearsal.fill(sample._replace(actions=codes) if self.keeps_own_actions else sample)


def can_imitate(agent: Any) -> bool:
    return defines(agent, "imitation_loss")


def defines(agent: Any, hook: str) -> bool:
    """Whether a class below the base of all algorithms has it."""
    return sum(hook in vars(cls) for cls in type(agent).__mro__) > 1
