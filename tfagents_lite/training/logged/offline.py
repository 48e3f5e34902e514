"""`fit_offline`: an agent's own updates, on a replay that holds a whole data set."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.steps import LOST
from tfagents_lite.errors import SettingError
from tfagents_lite.parts import Batch, Metrics
from tfagents_lite.reporting.history import History
from tfagents_lite.reporting.recorder import METRIC_PERIOD
from tfagents_lite.settings import checks
from tfagents_lite.training.logged.reading import Reader
from tfagents_lite.training.logged.study import Study, defines
from tfagents_lite.training.runtime import Runtime

COUNT = "conservative_updates"


class Offline(Study):
    keeps_own_actions = True  # the data's may be poor
    shown = "mean_q"

    def __init__(self, runtime: Runtime, dataset: Any, *options: Any) -> None:
        self._context = runtime.context
        if not (defines(runtime.agent, "learn_offline") and self.replay):
            raise SettingError(
                f"{type(runtime.agent).__name__} cannot improve on a data set. Use DQN for "
                "discrete actions, TD3 for continuous ones, or agent.imitate. An agent of your own "
                "needs a parts.Replay and learn_offline(batch, conservatism)."
            )
        super().__init__(runtime, Reader(runtime, dataset), *options)
        if not (self._reader.steps.has_rewards and (self._reader.steps.kinds < LOST).any()):
            raise SettingError(
                "fit_offline needs rewards, and steps whose outcome is known. Give from_arrays "
                "rewards=, and terminations= or next_observations=."
            )

    def train(self, updates: int, conservatism: float) -> History:
        updates = checks.checked("updates", updates, checks.integer())
        self._conservatism = checks.checked("conservatism", conservatism, checks.number())
        reader, replay, resolved = self._reader, self.replay, self._context.progress
        assert replay
        stream = reader.stream(reader.starts, reader.lengths)
        # An episode's last observation takes a row too, and so may the padding.
        rows = len(stream) + int(reader.firsts(stream).sum(0).max()) + len(stream) // 64 + 4
        with self._runtime.on_device():
            store = replay._spare_store(rows * stream.shape[1])
        program, earlier = self.program(self._learn), resolved.get(COUNT, 0)

        def learn(count: int) -> list[np.ndarray]:
            with replay._using(store):
                results = program(np.int32(count), np.int64(earlier + self.done))
            resolved[COUNT] = earlier + self.done + count * int(results[0])
            return results

        with self.studying(updates):
            with replay._using(store):
                reader.feed(stream, replay.add, 256 if replay.hindsight else np.inf)
            while self.done < updates and not self._runtime.agent.stop_training:
                self.advance(min(self.done + METRIC_PERIOD, updates), METRIC_PERIOD, learn)
                self.conclude()
        return self.history()

    def _learn(self, count: tf.Tensor, done: tf.Tensor) -> Metrics:
        """Schedules run as they would over as many updates online, and are then put back."""
        runtime, steps, replay = self._runtime, self._context.steps, self.replay
        assert replay
        pace = tf.maximum(runtime.plan.steps // tf.cast(replay.updates_per_train, tf.int64), 1)
        start = steps.value.read_value()
        steps.assign(start + done * pace)

        def update(batch: Batch) -> Metrics:
            self._context.advance()
            steps.assign_add(pace)
            return runtime.agent.learn_offline(batch, self._conservatism)

        metrics = replay.repeat(update, count)
        steps.assign(start)
        return metrics
