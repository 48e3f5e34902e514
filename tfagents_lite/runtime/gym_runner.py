"""Training on Gymnasium environments: collect in Python, then one XLA call per rollout."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.runtime.collector import Collector
from tfagents_lite.runtime.compiling import compile_call
from tfagents_lite.runtime.interrupts import Interrupts
from tfagents_lite.runtime.litert import LiteRTActor
from tfagents_lite.runtime.train_step import KEPT, REPORT_SIZE
from tfagents_lite.runtime.workers import WorkerPool

if TYPE_CHECKING:
    from tfagents_lite.runtime.core import Runtime


class GymRunner:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        plan, agent = runtime.plan, runtime.agent
        self.capacity = max(1, 2**14 // runtime.steps_per_rollout)
        self._actor = None if agent.workers else runtime.acting.actor(plan.n_envs, explore=True)
        self._sends_weights = agent.workers > 0 or isinstance(self._actor, LiteRTActor)
        specs = [tf.TensorSpec([plan.length, plan.n_envs, w], t) for w, t in plan.layout.arrays]
        self._learn = compile_call(self._learn_and_report, specs, agent.run_eagerly)
        self._model_for = functools.cache(self._convert)
        self._collector: Collector | None = None
        self._pool: WorkerPool | None = None
        self._restart = True

    def run(self, rollouts: int, interrupts: Interrupts) -> None:
        runtime = self._runtime
        outcome = runtime.plan.layout.outcome
        # Read afresh, in case a callback or the user has set weights.
        weights = runtime.acting.read_weights() if self._sends_weights else np.empty(0)
        for _ in range(rollouts):
            # If anything goes wrong from here on, these episodes have lost steps: start new ones.
            restart, self._restart = self._restart, True
            rows = self._collect(weights, restart)
            with interrupts:
                output = self._learn(*rows)[0].numpy()
                report, weights = output[:REPORT_SIZE], output[REPORT_SIZE:]
                if not report[KEPT]:
                    raise runtime.train_step.divergence(report, runtime.steps)
                runtime.recorder.add(rows[0][..., outcome].copy(), report[None].copy())
                self._restart = False

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._collector, self._pool, self._restart = None, None, True

    def _collect(self, weights: np.ndarray, restart: bool) -> list[np.ndarray]:
        runtime = self._runtime
        if self._actor is None:
            if self._pool is None:
                runtime.source.require()
                self._pool = WorkerPool(
                    runtime.plan, runtime.source.factory, self._model_for, runtime.agent.settings
                )
            return self._pool.collect(weights, runtime.steps, restart)
        if self._collector is None:
            self._collector = Collector(runtime.plan, runtime.envs(), self._actor)
        self._actor.set_weights(weights)
        return self._collector.collect(runtime.steps, restart)

    def _learn_and_report(self, *rows: tf.Tensor) -> list[tf.Tensor]:
        report = self._runtime.train_step(rows)
        if self._sends_weights:
            report = tf.concat([report, self._runtime.acting.flat_weights()], 0)
        return [report]

    def _convert(self, batch: int) -> bytes:
        try:
            return self._runtime.acting.convert(batch, explore=True)
        except Exception as error:
            raise SettingError(
                f"Workers act through LiteRT, which cannot run this network: {first_line(error)}. "
                "Use workers=0."
            ) from error
