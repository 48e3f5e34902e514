"""Asking a source for rollouts and learning from them: in Python, or all in one XLA loop."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.compiling import NotCompilable, compile_call
from tfagents_lite.acting.litert import LiteRTActor
from tfagents_lite.data.layout import KEPT, REPORT_SIZE, Plan
from tfagents_lite.errors import SettingError
from tfagents_lite.reporting.recorder import Recorder
from tfagents_lite.sources.source import Source
from tfagents_lite.sources.tensor_collector import TensorCollector, require_compilable
from tfagents_lite.system.interrupts import Interrupts
from tfagents_lite.training.step import TrainStep


class HostRunner:
    """One XLA call a rollout, which also returns the weights to act with."""

    def __init__(
        self,
        plan: Plan,
        source: Source,
        step: TrainStep,
        acting: Acting,
        recorder: Recorder,
        remote: bool,
        xla: bool,
    ) -> None:
        self._source, self._step, self._acting, self._recorder = source, step, acting, recorder
        self._outcome = plan.layout.outcome
        self.capacity = max(1, 2**14 // plan.steps)
        self._sends_weights = remote or isinstance(acting.actor(plan.n_envs, True), LiteRTActor)
        specs = self._specs(plan)
        self._learn = compile_call(self._learn_and_report, specs, acting.agent.run_eagerly, xla)
        self._is_compiled = acting.agent.run_eagerly
        self.restart = True

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        weights = self.weights()
        for _ in range(rollouts):
            # If anything goes wrong from here on, these episodes have lost steps: start new ones.
            restart, self.restart = self.restart, True
            rows = self._source.collect(weights, self._recorder.steps, restart)
            with interrupts:
                weights, self.restart = self.learn(rows, interrupts), False

    def weights(self) -> np.ndarray:
        """Read afresh, in case a callback or the user has set them."""
        return self._acting.read_weights() if self._sends_weights else np.empty(0)

    def learn(self, rows: list[np.ndarray], interrupts: Interrupts) -> np.ndarray:
        """Update from one rollout and record it, while `interrupts` are held. Returns weights."""
        outputs = (
            self._learn(*rows) if self._is_compiled else interrupts.compiling(self._learn, *rows)
        )
        return self._record(rows, outputs)

    def _record(self, rows: list[np.ndarray], outputs: Sequence[Any]) -> np.ndarray:
        report, weights = (np.asarray(memoryview(output)) for output in outputs)  # with no copy
        self._is_compiled = True
        if not report[KEPT]:
            raise self._step.divergence(report, self._recorder.steps)
        self._recorder.add(rows[0][..., self._outcome].copy(), report[None].copy())
        return weights

    def _specs(self, plan: Plan) -> list[tf.TensorSpec]:
        return [tf.TensorSpec([plan.length, plan.n_envs, w], t) for w, t in plan.layout.arrays]

    def _learn_and_report(self, *rows: tf.Tensor) -> list[tf.Tensor]:
        report = self._step(rows)
        return [report, self._acting.flat_weights() if self._sends_weights else report]


class OverlappedRunner(HostRunner):
    """Collects the next rollout while another thread learns from this one.

    Each is acted with the weights from before that update, however long either takes.
    """

    def __init__(self, plan: Plan, *parts: Any) -> None:
        super().__init__(plan, *parts)
        if not self._sends_weights:
            raise SettingError("overlap needs a network that LiteRT can run. Use overlap=False.")
        self._per_rollout = plan.steps
        self._ahead: list[np.ndarray] = []  # rows not yet learnt from, then the weights that acted

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        weights = self.weights()
        if self.restart or not self._ahead:
            self._collect(weights, self._recorder.steps)
        with concurrent.futures.ThreadPoolExecutor(1) as learner:
            for _ in range(rollouts):
                with interrupts:
                    rows, steps = self._ahead, self._recorder.steps + self._per_rollout
                    update = learner.submit(self._learn, *rows)
                    try:
                        with interrupts.released():
                            self._collect(weights, steps)
                    finally:
                        restart, self.restart = self.restart, True
                        wait = update.result
                        outputs = wait() if self._is_compiled else interrupts.compiling(wait)
                        weights, self.restart = self._record(rows, outputs), restart

    def _collect(self, weights: np.ndarray, steps: int) -> None:
        restart, self.restart = self.restart, True
        rows = self._source.collect(weights, steps, restart)
        self._ahead, self.restart = [*map(np.copy, rows), weights], False

    def _specs(self, plan: Plan) -> list[tf.TensorSpec]:
        return [*super()._specs(plan), tf.TensorSpec(self._acting.read_weights().shape)]

    def _learn_and_report(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        report = self._step(inputs[:-1], acted=lambda: self._acting.holding(inputs[-1]))
        return [report, self._acting.flat_weights()]


class CompiledRunner:
    """One XLA call for many rollouts of a source that is made of tensors."""

    def __init__(
        self, plan: Plan, source: TensorCollector, step: TrainStep, recorder: Recorder, eager: bool
    ) -> None:
        self._plan, self._source, self._step, self._recorder = plan, source, step, recorder
        self.capacity = 1 if eager else min(max(1, 2**15 // plan.steps), 1024)
        specs = [tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int64)]
        self._loop, self._is_compiled = compile_call(self._train, specs, eager), eager

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        recorder, source = self._recorder, self._source
        with interrupts:
            counts = np.int32(rollouts), np.int64(recorder.steps)
            try:
                outputs = (
                    self._loop(*counts)
                    if self._is_compiled
                    else interrupts.compiling(self._loop, *counts)
                )
                self._is_compiled = True
            except NotCompilable:
                require_compilable(source.envs)
                raise
            done, outcomes, reports, last_rows = (output.numpy() for output in outputs)
            kept = int(done) - (not reports[done - 1, KEPT])
            if kept:
                recorder.add(outcomes[:kept].reshape(-1, *outcomes.shape[2:]), reports[:kept])
            if kept < done:
                source.restart(recorder.steps)
                fault = source.find_fault(last_rows, recorder.steps)
                raise fault or self._step.divergence(reports[kept], recorder.steps)

    def _train(self, rollouts: tf.Tensor, steps: tf.Tensor) -> list[tf.Tensor]:
        plan = self._plan
        shape = [plan.length, plan.n_envs]

        def iterate(i: tf.Tensor, going: Any, outcomes: Any, reports: Any, last: Any) -> Any:
            floats, *pixels = self._source.collect(steps + tf.cast(i, tf.int64) * plan.steps)
            sound, screened = self._source.screen(floats)
            report = self._step([screened, *pixels], allowed=sound)
            outcomes = outcomes.write(i, floats[..., plan.layout.outcome])
            return i + 1, report[KEPT] > 0, outcomes, reports.write(i, report), floats

        def log(*element: int) -> tf.TensorArray:
            return tf.TensorArray(tf.float32, self.capacity, element_shape=element)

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
