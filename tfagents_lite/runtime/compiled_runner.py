"""Training on TensorFlow environments: acting, stepping and learning in one XLA loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.runtime.compiling import NotCompilable, compile_call
from tfagents_lite.runtime.interrupts import Interrupts
from tfagents_lite.runtime.tensor_collector import TensorCollector, require_compilable
from tfagents_lite.runtime.train_step import KEPT, REPORT_SIZE

if TYPE_CHECKING:
    from tfagents_lite.runtime.core import Runtime


class CompiledRunner:
    def __init__(self, runtime: Runtime, envs: TensorBatch, collector: TensorCollector) -> None:
        self._runtime, self._envs, self._collector = runtime, envs, collector
        eager = runtime.agent.run_eagerly
        self.capacity = 1 if eager else min(max(1, 2**15 // runtime.steps_per_rollout), 1024)
        specs = [tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.int64)]
        self._loop = compile_call(self._train, specs, eager)

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        runtime = self._runtime
        with interrupts:
            try:
                outputs = self._loop(np.int32(rollouts), np.int64(runtime.steps))
            except NotCompilable:
                require_compilable(self._envs)
                raise
            done, outcomes, reports, last_rows = (output.numpy() for output in outputs)
            kept = int(done) - (not reports[done - 1, KEPT])
            if kept:
                runtime.recorder.add(
                    outcomes[:kept].reshape(-1, *outcomes.shape[2:]), reports[:kept]
                )
            if kept < done:
                self._collector.restart(runtime.steps)
                fault = self._collector.find_fault(last_rows, runtime.steps)
                raise fault or runtime.train_step.divergence(reports[kept], runtime.steps)

    def close(self) -> None:
        pass

    def _train(self, rollouts: tf.Tensor, steps: tf.Tensor) -> list[tf.Tensor]:
        runtime, plan = self._runtime, self._runtime.plan
        shape = [plan.length, plan.n_envs]

        def iterate(i: tf.Tensor, going: Any, outcomes: Any, reports: Any, last: Any) -> Any:
            counter = steps + tf.cast(i, tf.int64) * runtime.steps_per_rollout
            floats, *pixels = self._collector.collect(counter)
            sound, screened = self._collector.screen(floats)
            report = runtime.train_step([screened, *pixels], allowed=sound)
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
