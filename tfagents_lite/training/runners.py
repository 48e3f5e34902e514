"""Asking a source for rollouts and learning from them: in Python, or all in one XLA loop."""

from __future__ import annotations

import concurrent.futures
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.layout import KEPT, REPORT_SIZE
from tfagents_lite.errors import SettingError
from tfagents_lite.programs.compiling import Call, NotCompilable
from tfagents_lite.programs.litert import LiteRTActor
from tfagents_lite.system.interrupts import Interrupts
from tfagents_lite.training.acting.choosing import Choosing, joined
from tfagents_lite.training.learner.step import TrainStep
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.sources.source import Source
from tfagents_lite.training.sources.tensor_collector import TensorCollector


def runner_for(runtime: Runtime) -> Runner:
    if isinstance(runtime.source, TensorCollector):
        return CompiledRunner(runtime, runtime.source)
    return (OverlappedRunner if runtime.agent.overlap else HostRunner)(runtime)


class Runner:
    capacity = 1  # the most rollouts that one `run` may take

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._generation = runtime, -1

    def prepare(self) -> None:
        """Get the program that the agent needs as it is now."""
        runtime = self._runtime
        if self._generation != runtime.generation:
            self._step = TrainStep(runtime.agent, runtime.metric_names, runtime.plan.layout)
            self._program, self._has_run = self._compile(), runtime.agent.run_eagerly
            self._generation = runtime.generation

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        raise NotImplementedError

    def _compile(self) -> Call:
        raise NotImplementedError

    def _wait(self, interrupts: Interrupts, call: Any, *inputs: Any) -> Sequence[Any]:
        outputs = call(*inputs) if self._has_run else interrupts.compiling(call, *inputs)
        self._has_run = True
        return outputs


class HostRunner(Runner):
    """One XLA call a rollout, which also returns the weights to act with."""

    _restart, _breaks = True, 0

    def prepare(self) -> None:
        super().prepare()
        self._restart |= self._breaks != self._runtime.breaks
        self._breaks = self._runtime.breaks

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        weights, runtime = self.weights(), self._runtime
        for _ in range(rollouts):
            # If anything goes wrong from here on, these episodes have lost steps: start new ones.
            restart, self._restart = self._restart, True
            rows = self._source.collect(weights, runtime.recorder.steps, restart)
            with interrupts:
                self._widen(rows)
                weights, self._restart = self.learn(rows, interrupts), False

    @property
    def _source(self) -> Source:
        assert not isinstance(self._runtime.source, TensorCollector)
        return self._runtime.source

    def weights(self) -> np.ndarray:
        """Read afresh, in case a callback or the user has set them."""
        return self._runtime.acting.choosing.read() if self._sends_weights else np.empty(0)

    def learn(self, rows: list[np.ndarray], interrupts: Interrupts) -> np.ndarray:
        """Update from one rollout and record it, while `interrupts` are held. Returns weights."""
        self._runtime.sample_rule(rows)
        return self._record(rows, self._wait(interrupts, self._program, *rows))

    def _widen(self, rows: list[np.ndarray]) -> None:
        """Follow the source, if it has met a set that needs more capacity."""
        runtime = self._runtime
        if runtime.codec.sets:
            runtime.widen(runtime.source.plan.layout, rows)
            self.prepare()

    def _record(self, rows: list[np.ndarray], outputs: Sequence[Any]) -> np.ndarray:
        report, *weights = (np.asarray(memoryview(output)) for output in outputs)  # with no copy
        if not report[KEPT]:
            raise self._step.divergence(report, f"step {self._runtime.steps:,}")
        self._runtime.recorder.add(rows[0][..., self._outcome].copy(), report[None].copy())
        return joined(weights)

    def _compile(self, *further: tf.TensorSpec) -> Call:
        runtime = self._runtime
        plan, acting, agent = runtime.plan, runtime.acting, runtime.agent
        self.capacity, self._outcome = max(1, 2**14 // plan.steps), plan.layout.outcome
        actor = None if agent.workers else acting.training_actor(runtime.codec, plan.n_envs)
        self._sends_weights = actor is None or isinstance(actor, LiteRTActor)
        specs = [tf.TensorSpec([plan.length, plan.n_envs, w], t) for w, t in plan.layout.arrays]
        sender = acting.choosing if self._sends_weights else None
        learn = functools.partial(_learn, self._step, sender, len(specs))
        xla = not runtime.context.blueprint.calls_python
        name, compiler = ("learn", self._sends_weights, *plan.layout.info_keys), runtime.compiler
        arguments = name, learn, [*specs, *further], xla, self._step.names
        program = functools.cache(lambda: compiler.compile(*arguments))
        # The first rollout is likely to need a larger capacity, and so another program.
        is_early = runtime.codec.sets and not runtime.steps and not agent.overlap
        return (lambda *rows: program()(*rows)) if is_early else program()


def _learn(step: TrainStep, sender: Choosing | None, count: int, *inputs: Any) -> list[tf.Tensor]:
    """After the `count` arrays of rows may come the weights that acted them."""
    acted = sender and inputs[count:] and functools.partial(sender.holding, *inputs[count:])
    report = step(inputs[:count], acted=acted)
    return [report, *(sender.pieces() if sender else [report])]


class OverlappedRunner(HostRunner):
    """Collects the next rollout while another thread learns from this one.

    Each is acted with the weights from before that update, however long either takes.
    """

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        weights, runtime = self.weights(), self._runtime
        if self._restart:
            self._collect(weights, runtime.steps)
        with concurrent.futures.ThreadPoolExecutor(1) as learner:
            for _ in range(rollouts):
                with interrupts:
                    self._widen(self._ahead)
                    self._restart = False  # the rollout ahead is the one that fits
                    rows, steps = self._ahead, runtime.steps + runtime.plan.steps
                    runtime.sample_rule(rows)
                    update = learner.submit(self._program, *rows)
                    try:
                        with interrupts.released():
                            self._collect(weights, steps)
                    finally:
                        restart, self._restart = self._restart, True
                        outputs = self._wait(interrupts, update.result)
                        weights, self._restart = self._record(rows, outputs), restart

    def _collect(self, weights: np.ndarray, steps: int) -> None:
        restart, self._restart = self._restart, True
        rows = self._source.collect(weights, steps, restart)
        # Rows that are not yet learnt from, then the weights that acted.
        self._ahead: list[np.ndarray] = [*map(np.copy, rows), weights]
        self._restart = False

    def _compile(self, *further: tf.TensorSpec) -> Call:
        self._restart = True  # the rollout that was collected ahead may no longer fit
        program = super()._compile(tf.TensorSpec([self._runtime.acting.choosing.size]))
        if not self._sends_weights:
            raise SettingError("overlap needs a network that LiteRT can run. Use overlap=False.")
        return program


class CompiledRunner(Runner):
    """One XLA call for many rollouts of a source that is made of tensors."""

    def __init__(self, runtime: Runtime, source: TensorCollector) -> None:
        super().__init__(runtime)
        self._source = source

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        recorder, source = self._runtime.recorder, self._source
        with interrupts:
            counts = np.int32(rollouts), np.int64(recorder.steps)
            try:
                outputs = self._wait(interrupts, self._program, *counts)
            except NotCompilable:
                source.envs.require_compilable()
                raise
            done, outcomes, reports, last_rows = (output.numpy() for output in outputs)
            kept = int(done) - (not reports[done - 1, KEPT])
            if kept:
                recorder.add(outcomes[:kept].reshape(-1, *outcomes.shape[2:]), reports[:kept])
            if kept < done:
                source.restart(recorder.steps)
                fault = source.find_fault(last_rows, recorder.steps)
                raise fault or self._step.divergence(reports[kept], f"step {recorder.steps:,}")

    def _compile(self) -> Call:
        runtime, eager = self._runtime, self._runtime.agent.run_eagerly
        self.capacity = 1 if eager else min(max(1, 2**15 // runtime.plan.steps), 1024)
        choose, source = (
            functools.partial(runtime.acting.choosing.choose, runtime.codec),
            self._source,
        )
        train = functools.partial(_train, source, choose, self._step, self.capacity)
        specs = [tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int64)]
        compiler = runtime.compiler.including(source.key(), source.variables())
        return compiler.compile("train", train, specs, notes=self._step.names)


def _train(
    source: TensorCollector,
    choose: Callable[..., Any],
    step: TrainStep,
    capacity: int,
    rollouts: tf.Tensor,
    steps: tf.Tensor,
) -> list[tf.Tensor]:
    plan = source.plan
    shape = [plan.length, plan.n_envs]

    def iterate(i: tf.Tensor, going: Any, outcomes: Any, reports: Any, last: Any) -> Any:
        counter = steps + tf.cast(i, tf.int64) * plan.steps
        (floats, *pixels), departure = source.collect(choose, counter)
        sound, screened = source.screen(floats)
        report = step([screened, *pixels], allowed=sound, departure=departure)
        outcomes = outcomes.write(i, floats[..., plan.layout.outcome])
        return i + 1, report[KEPT] > 0, outcomes, reports.write(i, report), floats

    def log(*element: int) -> tf.TensorArray:
        return tf.TensorArray(tf.float32, capacity, element_shape=element)

    # The count is a tensor in the loop's condition, so every length runs the same program.
    done, _, outcomes, reports, last = tf.while_loop(
        lambda i, going, *_: (i < rollouts) & going,
        iterate,
        (
            tf.constant(0),
            tf.constant(True),
            log(*shape, plan.layout.outcome_width),
            log(REPORT_SIZE),
            tf.zeros([*shape, plan.layout.arrays[0][0]]),
        ),
    )
    return [done, outcomes.stack(), reports.stack(), last]
