"""The machinery around one agent, built on first need."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfagents_lite import checks, seeding
from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.source import EnvSource
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.parts.rollout import Rollout
from tfagents_lite.parts.samples import Samples
from tfagents_lite.parts.state import find_state
from tfagents_lite.runtime.acting import Acting, TensorFlowActor
from tfagents_lite.runtime.collector import Plan
from tfagents_lite.runtime.compiled_runner import CompiledRunner
from tfagents_lite.runtime.compiling import trace
from tfagents_lite.runtime.evaluation import Evaluator
from tfagents_lite.runtime.gym_runner import GymRunner
from tfagents_lite.runtime.health import Health
from tfagents_lite.runtime.layout import Layout
from tfagents_lite.runtime.policy import Policy
from tfagents_lite.runtime.recorder import Recorder
from tfagents_lite.runtime.tensor_collector import TensorCollector
from tfagents_lite.runtime.train_step import TrainStep
from tfagents_lite.spaces.observations import Codec

if TYPE_CHECKING:
    from tfagents_lite.agent import Agent


class Runtime:
    def __init__(
        self,
        agent: Agent,
        source: EnvSource,
        codec: Codec,
        envs: Batch | TensorBatch | None,
        learn: Callable[[Rollout], dict[str, Any]],
        custom_network: CustomNetwork | None,
        samples: Samples,
    ) -> None:
        self.agent, self.source, self.codec = agent, source, codec
        self.custom_network = custom_network
        self.run_id = uuid.uuid4().hex
        self.budget: int | None = None
        self.samples = samples
        self.state = find_state(agent)
        self.acting = Acting(agent, codec, self.state)
        layout = Layout(codec, agent.state_size, agent.info_keys)
        length, size = agent._steps_per_env(), agent.n_envs
        self.steps_per_rollout = length * size
        checks.require_memory(
            self.steps_per_rollout * (layout.bytes_per_step + 8 * self.acting.noise_size),
            f"A rollout of {self.steps_per_rollout:,} steps",
            "Use fewer environments or shorter rollouts.",
        )
        self.plan = Plan(
            source.name, layout, length, range(size), size, agent.seed, self.acting.noise_size
        )
        self.train_step = TrainStep(learn, layout, self.state)
        self.health = Health(agent.gamma)
        self.recorder = Recorder(self.plan, self.health)
        self.evaluator = Evaluator(self)
        self._envs: Batch | None = None
        self._runner: GymRunner | CompiledRunner | None = None
        self._make_runner: Callable[[], Any] = functools.partial(GymRunner, self)
        if isinstance(envs, TensorBatch):
            collector = TensorCollector(self.plan, envs, self.acting)
            self.state = self.state + find_state(collector, "envs/")
            self._make_runner = functools.partial(CompiledRunner, self, envs, collector)
        else:
            self._envs = envs
        self._single_actors: dict[bool, TensorFlowActor] = {}
        self._generator = np.random.default_rng(
            seeding.derive(agent.seed, seeding.Stream.EVALUATION)
        )

    @property
    def steps(self) -> int:
        return self.recorder.steps

    def runner(self) -> GymRunner | CompiledRunner:
        self.source.require()
        self._runner = self._runner or self._make_runner()
        return self._runner

    def envs(self) -> Batch:
        self._envs = self._envs or self.source.batch(self.plan.n_envs)
        return self._envs

    def close(self) -> None:
        for part in (self._runner, self._envs):
            if part:
                part.close()
        self._envs = None

    def policy(self, explore: bool) -> Policy:
        if explore not in self._single_actors:
            self._single_actors[explore] = TensorFlowActor(self.acting, 1, explore, xla=False)
        actor, noise_size = self._single_actors[explore], self.acting.noise_size * explore

        def step(observations: Any, state: np.ndarray) -> tuple[Any, np.ndarray]:
            noise = self._generator.uniform(1e-7, 1 - 1e-7, (1, noise_size)).astype(np.float32)
            codes, state = actor(observations, state, noise)
            return self.codec.actions.decode(codes)[0], state

        return Policy(self.codec, step, self.agent.state_size)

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
