"""What an agent's parts share: its blueprint, settings and counters, and its view of the task."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.envs.tensor_batch import Departure, TensorBatch
from tfagents_lite.networks.trunks import Trunks
from tfagents_lite.ops import Random
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.ops.shapes import leading, to_rows
from tfagents_lite.parts.blueprint import Blueprint
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.parts.normalizers import RewardScaler
from tfagents_lite.parts.settings import Settings
from tfagents_lite.parts.state import Stateful, variable
from tfagents_lite.schedules import Schedule
from tfagents_lite.spaces import tensors
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.tensors import Observations
from tfagents_lite.system import seeding

HISTOGRAM_SIZE = 1024
HEAD_START = 3.0  # of the logit of a baseline's option

# (observations, state=, ends=) -> outputs, among them the "state" after each step
Step = Callable[..., dict[str, tf.Tensor]]


class Remembered(tuple[tf.Tensor, ...]):
    """Observations for which `forward` asks `run`, which leads a model through their past."""

    run: Callable[[Step], dict[str, tf.Tensor]]


class Context:
    def __init__(
        self, blueprint: Blueprint, settings: Settings, make_env: Callable[[], Any]
    ) -> None:
        self.blueprint, self.settings, self.make_env = blueprint, settings, make_env
        self.is_skilled = False  # whether it has learnt from a data set
        self.steps = keras.Variable(np.int64(0), dtype="int64", trainable=False)
        self.draws = variable(dtype=tf.int64)
        keys = [seeding.derive(settings["seed"], stream) for stream in seeding.Stream]
        self.keys = tf.Variable(np.array(keys, np.int64), trainable=False)
        n_envs, images = settings["n_envs"], settings["normalize_images"]
        self.encoder = Encoder(blueprint.codec, settings["normalize_observations"], n_envs, images)
        self.reward_scaler = RewardScaler(n_envs) if settings["normalize_rewards"] else None
        self.cost_keys = tuple(settings.get("limits") or ())
        # What a unit of each cost takes off the reward.
        self.prices = variable([len(self.cost_keys)])
        self.parts: list[Stateful] = [self.encoder, *filter(None, [self.reward_scaler])]
        self.samples: dict[str, tf.Variable] = {}
        self.tensor_batch: TensorBatch | None = None  # the environments, if they are tensors
        # These three last for one trace of `learn`.
        self.penalties: list[tf.Tensor] = []  # from layers, for the next optimizer step
        self.as_acted: Any = None  # if the rollout was acted with older weights, a scope with those
        self.departure: Departure | None = None  # of the rollout, if `tensor_batch` made it

    @property
    def codec(self) -> Codec:
        return self.encoder.codec

    def trunks(self, extra: Mapping[str, int] | None = None) -> Trunks:
        return self.blueprint.trunks(self.settings, self.encoder, extra or {})

    def new_optimizer(self) -> keras.Optimizer:
        optimizer = optimizers.create(self.settings["optimizer"])
        is_bare = optimizers.inner(optimizer) is optimizer and not optimizer.loss_scale_factor
        if is_bare and self.blueprint.facts["dtype_policy"] == "mixed_float16":
            return keras.optimizers.LossScaleOptimizer(optimizer)  # as Keras's `compile` does
        return optimizer

    def forward(self, model: Any, observations: Observations, *codes: Any, **options: Any) -> Any:
        if isinstance(observations, Remembered):
            return observations.run(lambda x, **past: self.forward(model, x, **options | past))
        inputs = self.encoder(observations, options.pop("extra_inputs", {}))
        outputs = model([inputs, *map(to_rows, codes)] if codes else inputs, **options)
        if options.get("training") and isinstance(model, keras.Layer):
            # Keras lists the weights' regularizers last, and the updater adds those itself.
            losses, regularized = (
                model.losses,
                [w for w in model.trainable_weights if w.regularizer],
            )
            self.penalties += losses[: len(losses) - len(regularized)]
        if len(axes := leading(observations[0])) == 1:
            return outputs
        return tf.nest.map_structure(lambda x: tf.reshape(x, [*axes, *x.shape[1:]]), outputs)

    def distribution(
        self, parameters: tf.Tensor, observations: Observations, floor: Any = None
    ) -> ActionDistribution:
        actions, mask = self.codec.actions, self.encoder.mask(observations)
        shape = actions.sizes, actions.continuous
        return ActionDistribution(
            self.with_prior(parameters, observations),
            *shape,
            mask=mask,
            usage=actions.usage,
            floor=floor,
            varying=any(actions.picks),
        )

    def with_prior(self, parameters: tf.Tensor, observations: Observations) -> tf.Tensor:
        """Parameters that begin with logits, which under a baseline lean to its options."""
        if not (self.codec.advice and self.codec.actions.sizes):
            return parameters
        flags = tensors.advised(self.codec, observations[0])
        rest = 0.0 * tf.stop_gradient(parameters[..., sum(self.codec.actions.sizes) :])
        return parameters + HEAD_START * tf.concat([*flags, *[rest] * bool(rest.shape[-1])], -1)

    def current(self, rate: Any) -> tf.Tensor:
        if isinstance(rate, Schedule):
            rate = rate(tf.cast(self.steps.value, tf.float32))
        return tf.cast(rate, tf.float32)

    def random(self) -> Random:
        return Random(self.keys[int(seeding.Stream.LEARNING)], self.draws.assign_add(1))

    def reward_scale(self) -> tf.Tensor | float:
        return self.reward_scaler.scale() if self.reward_scaler else 1.0

    @property
    def has_bonus(self) -> bool:
        """Whether `shaped` needs the observations that were `seen`."""
        return False

    @property
    def has_rehearsal(self) -> bool:
        """Whether each update also imitates a data set."""
        return False

    def shaped(self, rewards: tf.Tensor, costs: Any, seen: Any, valid: tf.Tensor) -> tf.Tensor:
        """What is learnt from in the place of the environment's rewards, fresh or replayed."""
        return self._adjusted(rewards, costs, seen, valid) / self.reward_scale()

    def _adjusted(self, rewards: tf.Tensor, costs: Any, seen: Any, valid: tf.Tensor) -> tf.Tensor:
        return rewards - tf.reduce_sum(costs * self.prices, -1) if self.cost_keys else rewards

    def record(self, name: str, values: tf.Tensor) -> None:
        """Keep a sample of a tensor for its histogram."""
        if self.settings["histograms"]:
            every = math.ceil(math.prod(values.shape) / HISTOGRAM_SIZE)
            spread = tf.reshape(values, [-1])[::every]
            if name not in self.samples or self.samples[name].shape != spread.shape:
                with tf.init_scope():
                    self.samples[name] = variable(spread.shape)
            self.samples[name].assign(spread)
