"""`fit_offline`: an agent's own updates, on a replay that holds a whole data set."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.layout import KEPT
from tfagents_lite.data.steps import LOST
from tfagents_lite.errors import SettingError
from tfagents_lite.parts import Metrics, Replay
from tfagents_lite.reporting.history import History
from tfagents_lite.reporting.recorder import METRIC_PERIOD
from tfagents_lite.settings import checks
from tfagents_lite.training.logged.study import Study, defines, replay_of
from tfagents_lite.training.runtime import Runtime

COUNT = "conservative_updates"


class Offline(Study):
    keeps_own_actions = True  # the data's may be poor
    shown, period = "mean_q", METRIC_PERIOD

    def __init__(self, runtime: Runtime, dataset: Any, *options: Any) -> None:
        if not (defines(runtime.agent, "learn_offline") and replay_of(runtime)):
            raise SettingError(
                f"{type(runtime.agent).__name__} cannot improve on a data set. Use DQN for "
                "discrete actions, TD3 for continuous ones, or agent.imitate. An agent of your own "
                "needs a parts.Replay and learn_offline(batch, conservatism)."
            )
        if runtime.context.cost_keys:
            raise SettingError(
                "fit_offline cannot keep to limits, since a data set holds no costs. Take the "
                "costs off its rewards and drop limits, or use agent.imitate and then fit."
            )
        super().__init__(runtime, dataset, *options)
        if not (self._reader.steps.has_rewards and (self._reader.steps.kinds < LOST).any()):
            raise SettingError(
                "fit_offline needs rewards, and steps whose outcome is known. Give from_arrays "
                "rewards=, and terminations= or next_observations=."
            )

    def train(self, updates: int, conservatism: float) -> History:
        updates = checks.checked("updates", updates, checks.integer())
        conservatism = checks.checked("conservatism", conservatism, checks.number())
        reader, agent, replay = self._reader, self._runtime.agent, replay_of(self._runtime)
        assert replay
        stream = self._stream = reader.stream(reader.starts, reader.lengths)
        # An episode's last observation takes a row too, and so may the padding.
        rows = len(stream) + int(reader.firsts(stream).sum(0).max()) + len(stream) // 64 + 4
        with self._runtime.on_device():
            self._store = replay.spare(agent, rows * stream.shape[1])
        return self.run(updates, functools.partial(_learn, agent, self._store, conservatism))

    def prepare(self, goal: float) -> None:
        super().prepare(goal)
        self._reader.feed(self._stream, self._store.add, 256 if self._store.hindsight else np.inf)

    def update(self, count: int) -> list[np.ndarray]:
        progress = self._context.progress
        (report,) = self._program(np.int32(count), np.int64(progress.setdefault(COUNT, 0)))
        progress[COUNT] += count * int(report[KEPT])
        for warning in self._store.warnings():
            self._runtime.warn(*warning)
        return [report]


def _learn(agent: Any, store: Replay, conservatism: float, count: Any, done: Any) -> Metrics:
    """Schedules run as they would over as many updates online, and are then put back."""
    context, steps = agent.part_context, agent.part_context.steps
    per_round = store.rollout_length * agent.n_envs
    pace = tf.maximum(per_round // tf.cast(store.updates_per_train, tf.int64), 1)
    start, learn = steps.value.read_value(), store.compiled(agent.learn_offline)
    steps.assign(start + done * pace)

    def update(_: tf.Tensor) -> Metrics:
        context.advance()
        steps.assign_add(pace)
        return learn(store.sample()._replace(rows=None), conservatism)

    metrics = ops.repeat(update, count)
    steps.assign(start)
    return metrics
