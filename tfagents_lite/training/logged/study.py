"""A course on a data set, where updates take the place of steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.data import fingerprints
from tfagents_lite.data.layout import KEPT, METRICS
from tfagents_lite.errors import SettingError
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.parts import ActionNoise, EpsilonGreedy, LearntModel, Model, Replay, Updater
from tfagents_lite.parts.rehearsal import Rehearsal
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.system.interrupts import Interrupts
from tfagents_lite.training.controllers.curiosity import AUTO, Curiosity
from tfagents_lite.training.hooks import checked_callbacks
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.step import GuardedStep
from tfagents_lite.training.logged.reading import NestedCall, Reader
from tfagents_lite.training.loop import Course, Training
from tfagents_lite.training.reporting.history import History, tables
from tfagents_lite.training.runtime import Runtime

# A probability of random actions, or a noise on them, beyond this would bury the skill.
MOST_EXPLORATION = 0.3


class Study(Course):
    """A subclass's `train` calls `run`, which calls its `update`, and `measure` each `period`."""

    keeps_own_actions = False  # whether rehearsal holds to the policy, and not to the data
    most_replayed = most_at_once = np.inf
    period: int

    def __init__(
        self,
        runtime: Runtime,
        dataset: Any,
        fade_steps: int,
        configure: Callable[..., None],
        *options: Any,
    ) -> None:
        if runtime.rule:
            raise SettingError(
                "An agent with a baseline learns from its own departures from it, which a data set "
                "lacks. Use fit or interact, or make the agent without baseline."
            )
        self._configure = configure
        self._runtime, self._context, self._options = runtime, runtime.context, options
        self._fade_steps = checks.checked("fade_steps", fade_steps, checks.integer(0))
        self._reader, self._reports = Reader(runtime, dataset), list[np.ndarray]()
        self.unused = np.zeros(0, int)  # the episodes on which `estimate` may judge the result

    def held_out(self, share: float) -> np.ndarray:
        """Whole episodes with this share of the steps, since neighbours give each other away."""
        if checks.checked("validation_split", share, checks.number(0, 1)) == 1:
            raise SettingError("validation_split must be less than 1.")
        lengths = self._reader.lengths
        order = np.random.default_rng(self._reader.seed()).permutation(len(lengths))
        if not share or len(order) == 1:
            return order[:0]
        return order[: np.abs(np.cumsum(lengths[order[:-1]]) - share * lengths.sum()).argmin() + 1]

    def make_updater(self, trained: Any, rate: float | None, updates: int) -> Updater:
        """With an optimizer of its own, which leaves that of `fit` as it is."""
        context = self._context
        convolves = any(isinstance(layer, keras.layers.Conv2D) for layer in self._runtime.layers)
        rate = rate or (1e-3 if context.blueprint.custom or convolves else 5e-3)
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, updates))
        if context.blueprint.facts["dtype_policy"] == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        with self._runtime.on_device():
            updater = Updater(self._runtime.agent, trained, optimizer=optimizer)
        context.parts.remove(updater)
        return updater

    def run(self, updates: int, learn: Callable[..., Metrics]) -> History:
        """`learn` is traced, so it should hold the agent and little else."""
        step = self._step = GuardedStep(self._runtime.agent, ["updates"])
        self._program = NestedCall(
            self._runtime, lambda *x: step.guard(lambda: learn(*x)), step.names
        )
        callbacks, log_dir, verbose = self._options
        callbacks = checked_callbacks(callbacks)
        return Training(self._runtime, self, updates, callbacks, log_dir, verbose).run()

    def update(self, count: int) -> list[np.ndarray]:
        """Call the program for this many updates."""
        raise NotImplementedError

    def measure(self) -> dict[str, float]:
        return {}

    def room(self) -> float:
        return min(self.most_at_once, self.period - self.position % self.period)

    def advance(self, strides: int, interrupts: Interrupts) -> None:
        runtime, context = self._runtime, self._context
        runtime.refresh()
        with interrupts, runtime.on_device():
            context.rehearsal = None
            is_first = not self.position
            (report,) = (
                interrupts.compiling(self.update, strides) if is_first else self.update(strides)
            )
            runtime.note_rate()
            if not report[KEPT]:
                raise self._step.divergence(report, f"{self.position:,} updates from the data set")
            self.position += strides
            runtime.training.offline_updates = (runtime.training.offline_updates or 0) + strides
            self._reports.append(report[METRICS:])
            if self.position % self.period == 0:
                self._add_metrics()

    def logs(self) -> dict[str, float]:
        return {"offline_updates": self._runtime.training.offline_updates or 0}

    def finish(self) -> None:
        self._add_metrics()
        self.settle()
        self._runtime.recompile()

    def conclude(self) -> None:
        if self._context.cost_keys:
            self._runtime.warn(
                "A data set holds no costs, so nothing shows that the agent keeps its limits.",
                "Check with agent.evaluate(episodes=100), or train on with fit.",
            )

    def _add_metrics(self) -> None:
        """Add a row to `history.metrics`, with the means since the last one."""
        if self._reports:
            reports, self._reports = np.array(self._reports, np.float64), []
            means = zip(self._step.names, np.average(reports, 0, reports[:, 0]), strict=False)
            row = {"steps": self._runtime.steps, **self.logs(), **dict(means), **self.measure()}
            row["updates"] = reports[:, 0].sum()
            tables(self._runtime.recorder.history)["metrics"].extend(row)

    def prepare(self, goal: float) -> None:
        """The normalisers, replay, exploration and warm-up of an agent that starts with a skill."""
        runtime, reader, agent = self._runtime, self._reader, self._runtime.agent
        runtime.leave_episodes()
        if agent.curiosity == AUTO:  # the data shows the way
            runtime.training.curiosity = Curiosity(is_open=False)
        runtime.apply_controllers()
        runtime.start_from(runtime.emitter.weights())
        runtime.recorder.learn_from(np.delete(fingerprints.record(reader.steps), self.unused))
        runtime.training.offline_updates = runtime.training.offline_updates or 0
        self._context.is_skilled = True
        for name, kind in {
            "epsilon": (EpsilonGreedy,),
            "action_noise": (ActionNoise, Model),
        }.items():
            explores = any(isinstance(part, kind) for part in self._context.parts)
            rate = agent.settings.get(name)
            if explores and isinstance(rate, Schedule) and agent.current(rate) > MOST_EXPLORATION:
                final = min(float(rate(tf.constant(1e12))), MOST_EXPLORATION)
                self._configure(**{name: round(final, 6)})
        runtime.recompile()
        reader.take_statistics()
        # A data set has no costs, so under limits its steps would seem to be free.
        replay = replay_of(runtime)
        is_complete = reader.steps.has_rewards and not self._context.cost_keys
        if (model := model_of(runtime)) and is_complete:
            reader.feed(reader.stream(*self.modelled()), model.add, model.journal.length)
        if replay and is_complete:
            some = reader.some_episodes(int(min(replay.buffer_size // 2, self.most_replayed)))
            reader.feed(reader.stream(*some), replay.add, replay.longest_rollout())
        room = Rehearsal.room(self._context, reader.run_length)
        self._rehearsed = reader.runs(*reader.some_episodes(room * reader.run_length))[:, :room]

    def modelled(self) -> tuple[np.ndarray, np.ndarray]:
        """The starts and lengths of the rows that a learnt model gets."""
        return self._reader.starts, self._reader.lengths

    def settle(self) -> None:
        """Leave the agent ready for `fit`."""
        runtime, context, runs = self._runtime, self._context, self._rehearsed
        if not (self.position and self._fade_steps and can_imitate(runtime.agent)):
            return
        codes, states = self._reader.play(runs, act=self.keeps_own_actions)
        sample = self._reader.demonstration(runs, states)
        sizes = [*runs.shape, runtime.steps, runtime.steps + self._fade_steps]
        with runtime.on_device():
            context.rehearsal = Rehearsal(context, *sizes)
        context.rehearsal.fill(sample._replace(actions=codes) if self.keeps_own_actions else sample)


def replay_of(runtime: Runtime) -> Replay | None:
    return next((part for part in runtime.context.parts if isinstance(part, Replay)), None)


def model_of(runtime: Runtime) -> LearntModel | None:
    return next((part for part in runtime.context.parts if isinstance(part, LearntModel)), None)


def can_imitate(agent: Algorithm) -> bool:
    return defines(agent, "imitation_loss")


def defines(agent: Algorithm, hook: str) -> bool:
    """Whether a class below the base of all algorithms has it."""
    return sum(hook in vars(cls) for cls in type(agent).__mro__) > 1
