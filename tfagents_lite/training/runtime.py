"""An agent at work: its source of experience, its programs, its history and its warnings."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.data.layout import FIRST, VALID, Layout, Plan, reductions
from tfagents_lite.envs.batches import EnvBatch
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.players import games
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.networks.layers import trainable_flags
from tfagents_lite.parts import narrowing
from tfagents_lite.parts.exploration import Novelty
from tfagents_lite.parts.rehearsal import Rehearsal
from tfagents_lite.parts.state import State, find_state
from tfagents_lite.policies.baseline.rule import Rule
from tfagents_lite.policies.baseline.samples import RuleSample
from tfagents_lite.programs.compiling import Compiler
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.sets import capacity_for
from tfagents_lite.system import seeding
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.system.limits import require_memory
from tfagents_lite.training.acting.actors import Acting
from tfagents_lite.training.acting.choosing import Choosing
from tfagents_lite.training.acting.self_play import PastCopies, RuleOpponents
from tfagents_lite.training.controllers import trust_region
from tfagents_lite.training.controllers.multiplier import Multiplier
from tfagents_lite.training.controllers.shipping import Shipping
from tfagents_lite.training.controllers.state import TrainingState
from tfagents_lite.training.emitting import Emitter
from tfagents_lite.training.health import Health
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.compilers import compiler_for
from tfagents_lite.training.learner.holdings import layers_in, models_of, state_of
from tfagents_lite.training.reporting.recorder import Recorder
from tfagents_lite.training.sources.local import LocalSource
from tfagents_lite.training.sources.source import Opponents, Source
from tfagents_lite.training.sources.tensor_collector import TensorCollector, attributes_of
from tfagents_lite.training.sources.workers import WorkerPool


class Runtime:
    def __init__(
        self,
        agent: Algorithm,
        maker: EnvMaker,
        envs: EnvBatch | TensorBatch | None,
        training: TrainingState,
    ) -> None:
        self.agent, self.maker, self.training = agent, maker, training
        self.context = context = agent.part_context
        self.models, self.layers = models_of(agent), layers_in(agent)
        context.is_skilled = training.offline_updates is not None
        context.rehearsal = Rehearsal(context, *training.rehearsal) if training.rehearsal else None
        context.novelty = Novelty(self.codec) if training.curiosity.weight else None
        self.write_settings()
        self.acting = Acting(Choosing(agent, compiler_for(agent)))
        length, size = context.blueprint.rollout_length, agent.n_envs
        self.rule = Rule(agent.baseline, self.codec, agent.seed) if self.codec.advice else None
        self.rule_sample = RuleSample.empty(self.codec) if self.rule else None
        measured = reductions(agent.info_keys) | (trust_region.MEASURES if self.rule else {})
        layout = Layout(self.codec, agent.state_size, measured, context.cost_keys)
        noise, luck = self.acting.noise_size, context.blueprint.shares_luck
        self.plan = Plan(
            maker.name, layout, length, range(size), size, agent.seed, noise, luck, self.rule
        )
        self._require_memory(self.plan)
        self.health = Health(lambda: agent.gamma, bool(context.cost_keys))
        self.recorder, self.warn = Recorder(self.plan), self.health.warn
        self.emitter = Emitter(self.recorder, training, self.acting, self.rule)
        self.metric_names: list[str] = []
        self.source = self._open(envs)
        self.generator = np.random.default_rng(
            seeding.derive(agent.seed, seeding.Stream.EVALUATION)
        )
        self.generation = 0  # how often the agent has come to need other programs
        self.revision = 0  # and how often it was changed at all, other than by learning
        self.breaks = 0  # how often other experience has come between its steps
        self.catch_up: Callable[[], None] | None = None  # the history, while a caller has the loop
        self._compiled_for = self._constants()

    @property
    def codec(self) -> Codec:
        return self.context.codec

    @property
    def compiler(self) -> Compiler:
        return self.acting.choosing.compiler

    @property
    def steps(self) -> int:
        return self.recorder.steps

    @property
    def state(self) -> list[State]:
        constant = {"envs": self.source, "rehearsal": self.context.rehearsal}
        return [*state_of(self.agent), *find_state(constant)]

    def refresh(self) -> None:
        """Take up what was done to the Keras objects by hand, and pass on the parts' warnings."""
        context, given = self.context, self.context.settings.given
        rate, is_stale = self._read_rate(), self._constants() != self._compiled_for
        if rate is not self._rate and rate != self._rate:
            if not isinstance(rate, float):  # a Keras schedule
                template, is_stale = optimizers.create(context.updater.optimizer), True
                given.update(learning_rate=None, optimizer=template)
                for updater in (u for u in context.updaters if u.shares_rate):
                    updater.template = template
                    updater.retarget(always=True)
            elif given["learning_rate"] is not None:
                given["learning_rate"] = rate
            self.write_settings()
        if context.rehearsal and self.steps >= context.rehearsal.end:
            context.rehearsal, is_stale = None, True
        if is_stale or self.agent.optimizer is not context.updater.optimizer:
            self.recompile()
        for part in context.parts:
            for warning in part.warnings():
                self.warn(*warning)

    def write_settings(self, keep_rate: bool = False) -> None:
        """Into their variables. The optimizers get the setting's rate, or else the main one's."""
        context = self.context
        with self.on_device():
            context.settings.write(int(context.steps.numpy()))
        rate = optimizers.rate_variable(context.updater.optimizer)
        if not keep_rate and context.settings["learning_rate"] is not None:
            rate = context.settings.value_now("learning_rate")
        for own in context.shared_rates() if rate is not None else ():
            own.assign(np.asarray(rate, own.dtype))
        self.note_rate()

    def note_rate(self) -> None:
        """After we have changed the optimizer's rate: any change from here on is the user's."""
        self._rate = self._read_rate()

    def recompile(self) -> None:
        """Let go of all programs. Training's state, episodes included, stays."""
        self.generation, self.revision = self.generation + 1, self.revision + 1
        self.context.settings.asked.clear()
        with self.on_device():
            for updater in self.context.updaters:
                updater.retarget()
        vars(self.agent)["optimizer"] = self.context.updater.optimizer
        self._compiled_for = self._constants()
        # Policies that were made earlier keep the old programs, which must share nothing more.
        old = self.acting
        old.choosing.compiler = old.choosing.compiler.including(None)
        self.acting = Acting(Choosing(self.agent, compiler_for(self.agent)), old.litert_failed)
        self.emitter.renew(self.acting)
        self.plan = dataclasses.replace(self.plan, noise_size=self.acting.noise_size)
        self.source.renew(self.plan)

    def leave_episodes(self) -> None:
        """Other experience comes in between, so the next step will not continue the last one."""
        self.breaks += 1
        if isinstance(self.source, TensorCollector) and self.steps:
            self.source.restart(self.steps)

    def apply_controllers(self) -> None:
        """Bring the multipliers, the novelty bonus and the trust region to where they act."""
        context, training = self.context, self.training
        if keys := context.cost_keys:
            context.prices.assign([training.multipliers.get(k, Multiplier()).value for k in keys])
        if bool(weight := training.curiosity.weight) != bool(context.novelty):
            with self.on_device():
                context.novelty = Novelty(self.codec) if weight else None
            self.recompile()
        if context.novelty:
            context.novelty.weight.assign(weight)
        held = context.encoder.radius
        if held is not None and (radius := float(held.numpy())) != self.plan.radius:
            self.plan = dataclasses.replace(self.plan, radius=radius)
            self.source.renew(self.plan)

    def sample_rule(self, rows: list[np.ndarray]) -> None:
        """Keep a rollout's observations, until there are enough to know the baseline by."""
        if (sample := self.rule_sample) and not sample.is_full:
            outcomes = rows[0][:, 0, self.plan.layout.outcome]
            is_real = outcomes[:, VALID] > 0
            blocks = [block[is_real, 0] for block in self.plan.layout.observations(rows)]
            self.rule_sample = sample.extended(self.codec, blocks, outcomes[is_real, FIRST] > 0)

    def describe_rule(self) -> dict[str, Any] | None:
        """For a file."""
        return self.rule_sample.to_json(self.rule) if self.rule and self.rule_sample else None

    def start_from(self, weights: np.ndarray) -> None:
        """Learn on from these. What came before says nothing of the task or of the weights."""
        self.emitter.layout.assign(weights)
        self.training.shipping = Shipping(self.steps, self.steps)
        self.emitter.ship(weights)

    def widen(self, layout: Layout, rows: list[np.ndarray] | None = None) -> None:
        """Take the capacities of a collector's layout, whose `rows` may be the first of all."""
        usual, wide = self.codec, self.codec.covering(layout.codec.capacities)
        if wide is usual:
            return
        if rows and not self.steps:
            floats, tables = layout.observations(rows)[0], layout.codec.tables
            sizes = {key: np.quantile(table.counts(floats), 0.9) for key, table in tables.items()}
            usual = usual.covering({key: capacity_for(max(int(n), 1)) for key, n in sizes.items()})
        if rows or self.steps:
            narrowing.note_growth(self.context, usual, wide)
        self.lay_out(wide)

    def lay_out(self, codec: Codec) -> None:
        """Move all that is stored to another layout: one with masks, or with larger capacities."""
        context, old = self.context, self.plan.layout
        if (codec.capacities, codec.mask_source) == (old.codec.capacities, old.codec.mask_source):
            return
        plan = dataclasses.replace(self.plan, layout=old.resized(codec))
        self._require_memory(plan)
        with self.on_device():
            # The encoder is last, since the others may still need the old layout.
            for part in (*context.parts[1:], context.rehearsal, context.novelty, context.encoder):
                if part and hasattr(part, "_relay"):
                    part._relay(codec, old.codec)
        if (unfinished := self.recorder.unfinished) and old.codec.sets:
            rows = [unfinished[f"rows/{i}"] for i in range(len(old.arrays))]
            if rows[0].shape[-1] == old.arrays[0][0]:
                unfinished["rows/0"] = plan.layout.relay(rows, old)[0]
                unfinished["current/0"] = codec.relay([unfinished["current/0"]], old.codec)[0]
        self.plan = plan
        self.recompile()

    def on_device(self) -> Any:
        """The scope in which the agent was built."""
        return tf.device(self.context.draws.device)

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Around a `fit` or its like. Afterwards, users get what the controller then chooses."""
        if self.emitter.was_set_by_hand():
            self.training.shipping = Shipping(self.steps, self.steps)
        self.emitter.follow_learning()
        try:
            yield
            self.refresh()
            for updater in self.context.updaters:
                updater.finish()
        finally:
            with uninterrupted():
                self.emitter.ship(self.emitter.weights())

    def histograms(self) -> dict[str, np.ndarray]:
        if not self.agent.histograms:
            return {}
        weights = enumerate(self.agent.network.trainable_weights)
        named = {f"weights/{index}_{weight.name}": weight for index, weight in weights}
        return {name: value.numpy() for name, value in {**self.context.samples, **named}.items()}

    def _open(self, envs: EnvBatch | TensorBatch | None) -> Source | TensorCollector:
        plan, maker = self.plan, self.maker

        def model_for(codec: Codec, rows: int) -> bytes:
            return self.acting.model_for_workers(codec, rows)

        def actor_for(codec: Codec) -> Any:
            return self.acting.training_actor(codec, plan.n_envs)

        if isinstance(envs, TensorBatch):
            return TensorCollector(plan, envs)
        if self.agent.workers:
            return WorkerPool(plan, maker, model_for, self.agent.settings)
        past: Opponents | None = None
        if maker.game == games.TURNS:
            past = RuleOpponents(self.rule) if self.rule else PastCopies(lambda: self.acting)
        return LocalSource(plan, maker, envs, actor_for, past)

    def _require_memory(self, plan: Plan) -> None:
        with (encoder := self.context.encoder).reading(plan.layout.codec):
            step_bytes = plan.layout.bytes_per_step + 8 * plan.noise_size + 4 * encoder.width
        require_memory(
            plan.steps * step_bytes,
            f"A rollout of {plan.steps:,} steps",
            "Use fewer environments, shorter rollouts or smaller observations.",
        )

    def _read_rate(self) -> Any:
        rate = optimizers.own_rate(self.context.updater.optimizer)
        return rate if callable(rate) else float(rate.numpy())

    def _constants(self) -> list[Any]:
        """What is frozen, what layers such as `Normalization` hold, and a compiled environment."""
        held = (value for layer in self.layers for value in vars(layer).values())
        tensors = [value.ref() for value in held if isinstance(value, tf.Tensor)]
        env = self.maker.tensor_env and attributes_of(self.maker.tensor_env)
        return [*map(trainable_flags, self.models.values()), *tensors, env]
