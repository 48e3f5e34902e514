"""The machinery around one agent, built on first need."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.compiling import trace
from tfagents_lite.acting.policy import Policy
from tfagents_lite.data.layout import Layout, Plan
from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.networks.layers import trainable_flags
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.state import State, find_state
from tfagents_lite.reporting.recorder import Recorder
from tfagents_lite.schedules import Schedule
from tfagents_lite.sources.local import LocalSource
from tfagents_lite.sources.tensor_collector import TensorCollector
from tfagents_lite.sources.workers import WorkerPool
from tfagents_lite.storage import saving
from tfagents_lite.system import seeding
from tfagents_lite.system.limits import require_memory
from tfagents_lite.training.health import Health
from tfagents_lite.training.runners import CompiledRunner, HostRunner, OverlappedRunner
from tfagents_lite.training.step import TrainStep


class Runtime:
    def __init__(self, context: Context, maker: EnvMaker, envs: Batch | TensorBatch | None) -> None:
        self.context, self.maker, self.codec = context, maker, context.codec
        self.agent = agent = context.agent
        self.acting = Acting(agent, self.codec, context.state(), context.rollout_length)
        layout = Layout(self.codec, agent.state_size, agent.info_keys)
        length, size, noise_size = context.rollout_length, agent.n_envs, self.acting.noise_size
        self.steps_per_rollout = length * size
        step_bytes = layout.bytes_per_step + 8 * noise_size + 4 * context.encoder.width
        require_memory(
            self.steps_per_rollout * step_bytes,
            f"A rollout of {self.steps_per_rollout:,} steps",
            "Use fewer environments, shorter rollouts or smaller observations.",
        )
        self.plan = Plan(maker.name, layout, length, range(size), size, agent.seed, noise_size)
        self.train_step = TrainStep(context, layout)
        self.set_rates()
        self.health = Health(lambda: agent.gamma)
        self.recorder = Recorder(self.plan, self.health.observe)
        self.source: LocalSource | WorkerPool | TensorCollector
        if isinstance(envs, TensorBatch):
            self.source = TensorCollector(self.plan, envs, self.acting.choose)
        elif agent.workers:
            self.source = WorkerPool(
                self.plan, maker, self.acting.model_for_workers, agent.settings
            )
        else:
            self.source = LocalSource(self.plan, maker, envs, lambda: self.acting)
        self.generator = np.random.default_rng(
            seeding.derive(agent.seed, seeding.Stream.EVALUATION)
        )
        self._runner: HostRunner | CompiledRunner | None = None
        self._inspect: Callable[..., dict[str, tf.Tensor]] | None = None
        self.generation = 0  # how often all compiled code has been dropped
        self._continues = False  # whether a new runner may go on with the episodes
        self.detours = 0  # how often the agent has learnt from anything but its environments
        self.catch_up: Callable[[], None] | None = None  # the history, while a caller owns the loop
        self._models, self._layers = [*context.models().values()], context.layers()
        self._compiled_for = self._fingerprint()

    @property
    def steps(self) -> int:
        return self.recorder.steps

    @property
    def state(self) -> list[State]:
        constant = {"envs": self.source, "rehearsal": self.context.rehearsal}
        return [*self.context.state(), *find_state(constant)]

    def runner(self) -> HostRunner | CompiledRunner:
        self.maker.require()
        self.refresh()
        if self._runner is None:
            parts: tuple[Any, Any, Any] = self.plan, self.source, self.train_step
            agent = self.agent
            self.train_step.guard(self.context.state())
            if isinstance(self.source, TensorCollector):
                self._runner = CompiledRunner(*parts, self.recorder, agent.run_eagerly)
            else:
                modes = agent.workers > 0, not self.context.calls_python
                kind = OverlappedRunner if agent.overlap else HostRunner
                self._runner = kind(*parts, self.acting, self.recorder, *modes)
                self._runner.restart = not self._continues
        return self._runner

    def refresh(self) -> None:
        """Take up what was done to the Keras objects by hand, and pass on the parts' warnings."""
        context, rate = self.context, self._read_rate()
        is_stale = self._fingerprint() != self._compiled_for
        if context.updater and rate is not self._rate and rate != self._rate:
            is_number = isinstance(rate, float)
            is_stale |= not is_number or isinstance(context.values["learning_rate"], Schedule)
            if not is_number:  # a Keras schedule
                template = optimizers.create(self.agent.optimizer)
                context.values.update(learning_rate=None, optimizer=template)
                for updater in (u for u in context.updaters if u.shares_rate):
                    updater.template = template
                    updater.retarget(always=True)
            elif context.values["learning_rate"] is not None:
                context.values["learning_rate"] = rate
            self.set_rates()
        if context.rehearsal and self.steps >= context.rehearsal.end:
            context.rehearsal, is_stale = None, True
            del context.resolved["rehearsal"]
        if is_stale:
            self.recompile()
        for part in context.parts:
            for warning in part.warnings():
                self.warn(*warning)

    def set_rates(self, keep: bool = False) -> None:
        self.train_step.set_rates(keep)
        self.note_rate()

    def note_rate(self) -> None:
        """After we have changed the optimizer's rate: any change from here on is the user's."""
        self._rate = self._read_rate()

    def recompile(self) -> None:
        """Forget all compiled code. Training's state, episodes included, stays."""
        self.generation += 1
        with self.on_device():
            for updater in self.context.updaters:
                updater.retarget()
        if isinstance(self._runner, HostRunner):
            # With overlap, the rollout that was collected ahead goes with the runner.
            self._continues = not (self._runner.restart or self.agent.overlap)
        self._runner = self._inspect = None
        self._compiled_for = self._fingerprint()
        self.acting.reset()
        self.plan = dataclasses.replace(self.plan, noise_size=self.acting.noise_size)
        self.source.renew(self.plan)

    def leave_episodes(self) -> None:
        """Other experience comes in between, so the next step will not continue the last one."""
        self.detours, self._continues = self.detours + 1, False
        if isinstance(self._runner, HostRunner):
            self._runner.restart = True
        elif isinstance(self.source, TensorCollector) and self.steps:
            self.source.restart(self.steps)

    def add_masks(self) -> None:
        """Without an environment to ask, only the first experience shows that there are masks."""
        self.codec.add_masks()
        with self.on_device():
            for part in (*self.context.parts, self.context.rehearsal):
                getattr(part, "_add_masks", int)()
        layout = Layout(self.codec, self.agent.state_size, self.agent.info_keys)
        self.plan = dataclasses.replace(self.plan, layout=layout)
        self.train_step = TrainStep(self.context, layout)
        self.recompile()

    def on_device(self) -> Any:
        """The scope in which the agent was built."""
        return tf.device(self.context.draws.device)

    def finish(self) -> None:
        """What ends a `fit`."""
        self.refresh()
        for updater in self.context.updaters:
            updater.finish()

    def close(self) -> None:
        if not isinstance(self.source, TensorCollector):
            self.source.close()

    def policy(self, explore: bool) -> Policy:
        return self.acting.policy(explore, self.generator)

    def steps_until_learning(self) -> int:
        return self.context.steps_until_learning()

    def save(self, path: Any, replay: bool) -> None:
        self.refresh()
        if self.catch_up:
            self.catch_up()
        saving.save(self, path, replay)

    def describe(self) -> dict[str, Any]:
        return saving.describe_run(self)

    def warn(self, symptom: str, advice: str) -> None:
        self.health.warn(symptom, advice)

    def view(self, name: str, observation: Any, mask: Any, need_mask: bool) -> Any:
        blocks = self.codec.pack(observation, mask, need_mask)
        if self._inspect is None:
            self._inspect = self._views
            if not self.agent.run_eagerly:
                self._inspect = trace(self._views, self.acting.specs(1, False)[:-2])
        views = self._inspect(*map(tf.constant, blocks))
        if name not in views:
            raise NotImplementedError(
                f"This {type(self.agent).__name__} agent has no {name}; it has "
                f"{', '.join(views) or 'no views'}."
            )
        return views[name].numpy()[0]

    def histograms(self) -> dict[str, np.ndarray]:
        if not self.agent.histograms:
            return {}
        weights = enumerate(self.agent.network.trainable_weights)
        named = {f"weights/{index}_{weight.name}": weight for index, weight in weights}
        return {name: value.numpy() for name, value in {**self.context.samples, **named}.items()}

    def _read_rate(self) -> Any:
        rate = optimizers.own_rate(self.agent.optimizer)
        return rate if callable(rate) else float(rate.numpy())

    def _views(self, *blocks: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.agent.inspect(blocks, tf.zeros([1, self.agent.state_size]))

    def _fingerprint(self) -> list[Any]:
        """What is frozen, and the constants that layers such as `Normalization` compute with."""
        held = (value for layer in self._layers for value in vars(layer).values())
        constants = [value.ref() for value in held if isinstance(value, tf.Tensor)]
        return [*map(trainable_flags, self._models), *constants]
