"""`fit_offline`: an agent's own updates, on a replay or a model that holds a whole data set."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.layout import KEPT
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.data.steps import LOST
from tfagents_lite.errors import SettingError
from tfagents_lite.parts import (
    Batch,
    EpsilonGreedy,
    LearntModel,
    Metrics,
    Model,
    Replay,
    Target,
    Updater,
)
from tfagents_lite.parts.models.journal import Journal
from tfagents_lite.parts.models.learnt import ERRORS
from tfagents_lite.programs.internals import seeded_keras
from tfagents_lite.settings import checks
from tfagents_lite.training.acting.weights import ModelWeights
from tfagents_lite.training.controllers.shipping import Shipping
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.logged.reading import NestedCall
from tfagents_lite.training.logged.study import Study, defines, model_of, replay_of
from tfagents_lite.training.logged.support import Support
from tfagents_lite.training.reporting.history import History
from tfagents_lite.training.reporting.recorder import METRIC_PERIOD
from tfagents_lite.training.runtime import Runtime

AVERAGE_EVERY = 100  # updates
FEWEST_EPISODES, FEWEST_STEPS = 10, 1000  # a smaller data set has none to spare
EPOCHS, LEAST_UPDATES, MOST_UPDATES, PATIENCE = 25, 20_000, 200_000, 4000
MODEL_UPDATES = 2000, 20_000  # within these, one for each step

Syllabus = tuple[int, Callable[..., Metrics]]  # how many updates, and the function that makes some


def offline_study(runtime: Runtime, dataset: Any, *options: Any) -> Offline:
    """The one that suits the agent."""
    agent, name = runtime.agent, type(runtime.agent).__name__
    if defines(agent, "learn_offline") and (model := model_of(runtime)):
        return OnModel(runtime, model, dataset, *options)
    if defines(agent, "learn_offline") and replay_of(runtime):
        return OnReplay(runtime, dataset, *options)
    if any(isinstance(part, Model) for part in runtime.context.parts):
        raise SettingError(f"fit_offline learns a model of the data: make {name}(model='learnt').")
    raise SettingError(
        f"{name} cannot improve on a data set. Use DQN for discrete actions, TD3 or SHAC for "
        "continuous ones, or agent.imitate. An agent of your own needs a parts.Replay or "
        "parts.LearntModel, and learn_offline(batch, conservatism)."
    )


class Offline(Study):
    """Users get an average of recent weights, which `keep` chooses."""

    keeps_own_actions = True  # the data's may be poor
    period = METRIC_PERIOD

    def __init__(self, runtime: Runtime, dataset: Any, *options: Any) -> None:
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
        self._averaging = Shipping()  # by updates, where `fit` goes by steps

    def train(self, updates: int | None, conservatism: float, held_share: float) -> History:
        updates = checks.checked("updates", updates, checks.optional(checks.integer()))
        conservatism = checks.checked("conservatism", conservatism, checks.number())
        return self.run(*self.plan(updates, conservatism, held_share))

    def plan(self, updates: int | None, conservatism: float, held_share: float) -> Syllabus:
        raise NotImplementedError

    def room(self) -> float:
        return AVERAGE_EVERY - self.position % AVERAGE_EVERY

    def update(self, count: int) -> list[np.ndarray]:
        training, reached = self._runtime.training, self.position + count
        (report,) = self._program(np.int32(count), np.int64(training.conservative_updates))
        training.conservative_updates += count * int(report[KEPT])
        if reached % AVERAGE_EVERY == 0 and self._runtime.agent.shipped == "best":
            self._averaging = self._averaging.update(self._runtime.emitter.layout.read(), reached)
        return [report]

    def average(self) -> np.ndarray:
        return self._averaging.blended(self._runtime.emitter.layout.read(), self.position)

    def keep(self, weights: np.ndarray) -> None:
        if self._averaging.average is not None:
            training = self._runtime.training
            training.shipping = dataclasses.replace(training.shipping, best=weights, holds=True)

    def finish(self) -> None:
        self._add_metrics()
        if (best := self._runtime.training.shipping.best) is not None:
            self._runtime.start_from(best)
            for part in self._context.parts:
                if isinstance(part, Target):
                    part._catch_up()
        super().finish()


class OnModel(Offline):
    """Each update fits the model a little further, and then the policy to the model."""

    shown = "model_error"

    def __init__(self, runtime: Runtime, model: LearntModel, dataset: Any, *options: Any) -> None:
        super().__init__(runtime, dataset, *options)
        self._model = model

    def plan(self, updates: int | None, conservatism: float, held_share: float) -> Syllabus:
        starts, lengths = self._reader.starts, self._reader.lengths
        held, self._spared = self.held_out(held_share), np.zeros_like(lengths)
        if len(starts) >= FEWEST_EPISODES:
            self.unused, self._spared[held] = held, lengths[held]
        else:  # a plant's log is often one long run, whose end is then held out
            self._spared = (held_share * lengths).astype(lengths.dtype)
        if (rows := int((lengths - self._spared).sum())) > self._model.buffer_size:
            self._runtime.warn(
                f"The model keeps only the last {self._model.buffer_size:,} of {rows:,} steps.",
                "Raise buffer_size to learn from all of them.",
            )
        learn = functools.partial(_learn_on_model, self._runtime.agent, self._model, conservatism)
        return updates or int(np.clip(rows, *MODEL_UPDATES)), learn

    def modelled(self) -> tuple[np.ndarray, np.ndarray]:
        return self._reader.starts, self._reader.lengths - self._spared

    def prepare(self, goal: float) -> None:
        super().prepare(goal)
        reader, model, self._check = self._reader, self._model, None
        if self._spared.any():
            stream = reader.stream(reader.starts + reader.lengths - self._spared, self._spared)
            stream = stream[: max(reader.most_steps // stream.shape[1], 1)]
            with self._runtime.on_device():
                journal = model.new_journal(stream.size)
            reader.feed(stream, functools.partial(_store, model, journal))
            self._check = NestedCall(self._runtime, functools.partial(_errors, model, journal))

    def measure(self) -> dict[str, float]:
        self.keep(self.average())
        return dict(zip(ERRORS, map(float, self._check()), strict=True)) if self._check else {}


class OnReplay(Offline):
    """Keeps the average whose values fit the held-out episodes best."""

    shown = "mean_q"

    def plan(self, updates: int | None, conservatism: float, held_share: float) -> Syllabus:
        reader, agent, layout = self._reader, self._runtime.agent, self._runtime.emitter.layout
        held, self._rows = self.held_out(held_share), int(reader.lengths.sum())
        is_ample = len(reader.starts) >= FEWEST_EPISODES and self._rows >= FEWEST_STEPS
        self.unused = held if is_ample and defines(agent, "offline_values") else held[:0]
        self._streams: list[tuple[Replay, np.ndarray]] = []
        self._store = self._replay(np.setdiff1d(np.arange(len(reader.starts)), self.unused))
        self._support = self._model(conservatism) if conservatism else None
        self._check = None
        self._best: tuple[int, Any] = 0, None  # when that was, and its held-out values
        if len(self.unused):
            store = self._replay(self.unused, batch_size=reader.most_steps)
            self._check = NestedCall(
                self._runtime, functools.partial(_check, agent, layout, store, self._support)
            )
        self._stops_early = updates is None
        passes = EPOCHS * self._rows // self._store.batch_size
        updates = updates or min(max(passes, LEAST_UPDATES), MOST_UPDATES)
        learn = functools.partial(_learn, agent, self._store, self._support, conservatism)
        return updates, learn

    def prepare(self, goal: float) -> None:
        super().prepare(goal)
        for store, stream in self._streams:
            self._reader.feed(stream, store.add, 256 if store.hindsight else np.inf)
        if self._support:
            updates = min(max(EPOCHS * self._rows // self._store.batch_size, 500), 4000)
            updater = self.make_updater(self._support.network, None, updates)
            fit = functools.partial(_fit_support, self._store, self._support, updater)
            NestedCall(self._runtime, fit, [])(np.int32(updates))

    def update(self, count: int) -> list[np.ndarray]:
        reports = super().update(count)
        for warning in self._store.warnings():
            self._runtime.warn(*warning)
        return reports

    def measure(self) -> dict[str, float]:
        """The best values so far meet the latest targets too, since those move as Q is learnt."""
        runtime, (best_at, best_values), found = self._runtime, self._best, {}
        candidate, is_best, values = self.average(), True, None
        if self._check:
            parts = [value for _, value in runtime.emitter.layout.values(candidate)]
            values, targets, weights = self._check(parts)
            error, best_error = (
                math.inf
                if x is None
                else math.sqrt((x - targets) ** 2 @ weights / (weights.sum() or 1))
                for x in (values, best_values)
            )
            is_best, found = error <= best_error, {"held_out_error": error}
            found["is_best"] = float(is_best)
        if is_best:
            self._best = self.position, values
            self.keep(candidate)
        elif self._stops_early and self.position - best_at >= max(PATIENCE, best_at / 2):
            self._runtime.agent.stop_training = True
        return found

    def _replay(self, episodes: np.ndarray, **settings: Any) -> Replay:
        reader, replay = self._reader, replay_of(self._runtime)
        assert replay
        stream = reader.stream(reader.starts[episodes], reader.lengths[episodes])
        # An episode's last observation takes a row too, and so may the padding.
        rows = len(stream) + int(reader.firsts(stream).sum(0).max()) + len(stream) // 64 + 4
        with self._runtime.on_device():
            store = replay.spare(self._runtime.agent, rows * stream.shape[1], **settings)
        self._streams.append((store, stream))
        return store

    def _model(self, conservatism: float) -> Support | None:
        """There is none for actions that are neither a Q agent's list nor all continuous."""
        agent = self._runtime.agent
        if agent.actions.sizes and not any(
            isinstance(p, EpsilonGreedy) for p in self._context.parts
        ):
            return None
        with self._runtime.on_device(), seeded_keras(self._reader.seed(1) % 2**31):
            return Support(agent, self._rows, conservatism)


def _sample(store: Replay, support: Support | None) -> Batch:
    return store.sample()._replace(rows=None, support=support)


def _fit_support(store: Replay, support: Support, updater: Updater, count: tf.Tensor) -> Any:
    def update(_: tf.Tensor) -> Metrics:
        batch = store.sample()
        with tf.GradientTape() as tape:
            loss = batch.mean(support.losses(batch.observations, batch.actions))
        updater.minimize(tape, loss)
        return {"loss": loss}

    return ops.repeat(update, count)


def _check(
    agent: Algorithm, layout: ModelWeights, store: Replay, support: Support | None, weights: Any
) -> list[tf.Tensor]:
    """On the same steps each time, and in the units of the logged rewards."""
    context = agent.part_context
    draws = context.draws.read_value()
    context.draws.assign(0)
    batch = _sample(store, support)
    with keras.StatelessScope([*zip(layout.variables, weights, strict=True)]):
        values = [x * context.reward_scale() for x in agent.offline_values(batch)]
    context.draws.assign(draws)
    return [*values, batch.weights]


def _store(model: LearntModel, journal: Journal, rollout: Rollout) -> None:
    model.store(rollout, journal)


def _errors(model: LearntModel, journal: Journal) -> list[tf.Tensor]:
    return [*model.errors(journal.latest(journal.length)).values()]


def _learn_on_model(
    agent: Algorithm, model: LearntModel, conservatism: float, count: Any, done: Any
) -> Metrics:
    def update() -> Metrics:
        model.fit(tf.cast(model.model_updates, tf.int32))
        return agent.learn_offline(model.sample(), conservatism)

    return _paced(agent, update, count, done, 1)


def _learn(
    agent: Algorithm,
    store: Replay,
    support: Support | None,
    conservatism: float,
    count: Any,
    done: Any,
) -> Metrics:
    per_round, learn = store.rollout_length * agent.n_envs, store.compiled(agent.learn_offline)
    pace = tf.maximum(per_round // tf.cast(store.updates_per_train, tf.int64), 1)
    return _paced(agent, lambda: learn(_sample(store, support), conservatism), count, done, pace)


def _paced(
    agent: Algorithm, learn: Callable[[], Metrics], count: Any, done: Any, pace: Any
) -> Metrics:
    """Schedules run as they would over as many updates online, and are then put back."""
    context, steps = agent.part_context, agent.part_context.steps
    start = steps.value.read_value()
    steps.assign(start + done * pace)

    def update(_: tf.Tensor) -> Metrics:
        context.advance()
        steps.assign_add(pace)
        return learn()

    metrics = ops.repeat(update, count)
    steps.assign(start)
    return metrics
