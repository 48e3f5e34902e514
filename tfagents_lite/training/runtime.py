"""The machinery around one agent, built on first need."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import seeding
from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.compiling import trace
from tfagents_lite.acting.policy import Policy
from tfagents_lite.data.layout import Layout, Plan
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.parts.samples import Samples
from tfagents_lite.parts.state import find_state
from tfagents_lite.reporting.recorder import Recorder
from tfagents_lite.sources.local import LocalSource
from tfagents_lite.sources.tensor_collector import TensorCollector
from tfagents_lite.sources.workers import WorkerPool
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.storage import saving
from tfagents_lite.system.limits import require_memory
from tfagents_lite.training.health import Health
from tfagents_lite.training.runners import CompiledRunner, HostRunner
from tfagents_lite.training.step import TrainStep


class Runtime:
    def __init__(
        self,
        agent: Any,
        maker: EnvMaker,
        codec: Codec,
        envs: Batch | TensorBatch | None,
        learn: Callable[[Rollout], dict[str, Any]],
        custom_network: CustomNetwork | None,
        samples: Samples,
    ) -> None:
        self.agent, self.maker, self.codec = agent, maker, codec
        self.custom_network = custom_network
        self.samples = samples
        self.state = find_state(agent)
        self.acting = Acting(agent, codec, self.state)
        layout = Layout(codec, agent.state_size, agent.info_keys)
        length, size = agent._steps_per_env(), agent.n_envs
        self.steps_per_rollout = length * size
        require_memory(
            self.steps_per_rollout * (layout.bytes_per_step + 8 * self.acting.noise_size),
            f"A rollout of {self.steps_per_rollout:,} steps",
            "Use fewer environments or shorter rollouts.",
        )
        self.plan = Plan(
            maker.name, layout, length, range(size), size, agent.seed, self.acting.noise_size
        )
        self.train_step = TrainStep(learn, layout, self.state)
        self.health = Health(agent.gamma)
        self.recorder = Recorder(self.plan, self.health.observe)
        self.source: LocalSource | WorkerPool | TensorCollector
        if isinstance(envs, TensorBatch):
            self.source = TensorCollector(self.plan, envs, lambda *x: self.acting.choose(*x))
            self.state = self.state + find_state(self.source, "envs/")
        elif agent.workers:
            self.source = WorkerPool(
                self.plan, maker, lambda size: self.acting.model_for_workers(size), agent.settings
            )
        else:
            self.source = LocalSource(self.plan, maker, envs, lambda: self.acting)
        self._runner: HostRunner | CompiledRunner | None = None
        self.generator = np.random.default_rng(
            seeding.derive(agent.seed, seeding.Stream.EVALUATION)
        )

    @property
    def steps(self) -> int:
        return self.recorder.steps

    def runner(self) -> HostRunner | CompiledRunner:
        self.maker.require()
        plan, source, step, agent = self.plan, self.source, self.train_step, self.agent
        if self._runner is not None:
            return self._runner
        if isinstance(source, TensorCollector):
            self._runner = CompiledRunner(plan, source, step, self.recorder, agent.run_eagerly)
        else:
            self._runner = HostRunner(
                plan, source, step, self.acting, self.recorder, agent.workers > 0
            )
        return self._runner

    def close(self) -> None:
        if not isinstance(self.source, TensorCollector):
            self.source.close()

    def policy(self, explore: bool) -> Policy:
        return self.acting.policy(explore, self.generator)

    def steps_until_learning(self) -> int:
        return self.agent._steps_until_learning()

    def save(self, path: Any, replay: bool) -> None:
        saving.save(self, path, replay)

    def describe(self) -> dict[str, Any]:
        return saving.describe_run(self)

    def warn(self, symptom: str, advice: str) -> None:
        self.health.warn(symptom, advice)

    def view(self, name: str, observation: Any, mask: Any, need_mask: bool) -> Any:
        blocks = self.codec.pack(observation, mask, need_mask)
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
        return {name: value.numpy() for name, value in {**self.samples.latest, **named}.items()}

    @functools.cached_property
    def _inspect(self) -> Callable[..., dict[str, tf.Tensor]]:
        def inspect(*blocks: tf.Tensor) -> dict[str, tf.Tensor]:
            return self.agent.inspect(blocks, tf.zeros([1, self.agent.state_size]))

        return (
            inspect if self.agent.run_eagerly else trace(inspect, self.acting.specs(1, False)[:-2])
        )
