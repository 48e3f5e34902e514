"""The tensor side of an agent: the methods that an algorithm writes, and those it may call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers, seeding
from tfagents_lite.common_settings import AgentSettings
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.networks.trunks import Trunks
from tfagents_lite.ops import Noise, Random
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.ops.shapes import flatten, leading
from tfagents_lite.parts.encoder import Encoder
from tfagents_lite.parts.normalizers import RewardScaler
from tfagents_lite.parts.samples import Samples
from tfagents_lite.parts.state import variable
from tfagents_lite.parts.updater import Updater
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.tensors import Observations

Metrics = dict[str, tf.Tensor]


class Algorithm(AgentSettings):
    _has_output_distance: ClassVar[bool] = False  # whether `minimize` is given a `distance`
    settings: ClassVar[Mapping[str, Any]]
    state_size = 0
    """The width of the state that `choose` carries. It is all zeros as an episode starts."""

    def build(self) -> None:
        """Set `self.network`. Keras models and variables in attributes are saved for you."""
        raise NotImplementedError(f"{type(self).__name__} must define build, choose and learn.")

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Action codes `[B, width]` and the next state. `noise` is None for greedy actions."""
        raise NotImplementedError(f"{type(self).__name__} must define choose.")

    def learn(self, rollout: Rollout) -> Metrics:
        """Update from one rollout, and return scalars for the history."""
        raise NotImplementedError(f"{type(self).__name__} must define learn.")

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """Optional: tensors for `value`, `q_values` and `action_probabilities`, by those names."""
        return {}

    @property
    def policy_size(self) -> int:
        """The width of the parameters that `distribution` takes."""
        return sum(self._codec.actions.sizes) + 2 * self._codec.actions.continuous

    def make_network(self, **heads: int) -> keras.Model:
        """A model that fits the observations and settings, and returns a dict of linear heads."""
        return self._trunks.model(heads, gain=0.1)

    def forward(self, model: Callable[..., Any], observations: Observations, **options: Any) -> Any:
        """Call a model on encoded observations. The outputs keep their `[B]` or `[T, B]` axes."""
        return self._unmerge(model(self._encoder(observations, {}), **options), observations)

    def action_mask(self, observations: Observations) -> tf.Tensor | None:
        """1 for each legal option, or None if the environment has no masks."""
        return self._encoder.mask(observations)

    def distribution(self, parameters: tf.Tensor, observations: Observations) -> ActionDistribution:
        """A masked policy over the action space, with `sample`, `log_prob`, `entropy` and `kl`."""
        actions = self._codec.actions
        return ActionDistribution(
            parameters,
            actions.sizes,
            actions.continuous,
            mask=self.action_mask(observations),
            usage=actions.usage,
            floor=self._policy_floor(),
        )

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor) -> tf.Tensor:
        """One optimizer step on `self.network`. Returns the gradient's norm before clipping."""
        return self._updater.minimize(tape, loss)

    def current(self, rate: float | Schedule) -> tf.Tensor:
        """A number, or a schedule's value at the agent's step count."""
        if isinstance(rate, Schedule):
            return rate(tf.cast(self._steps.value, tf.float32))
        return tf.constant(rate, tf.float32)

    def random(self) -> Random:
        """New random numbers for `learn`, reproducible from the seed."""
        return Random(seeding.derive(self.seed, seeding.Stream.LEARNING), self._draws.assign_add(1))

    def _assemble(self, values: Mapping[str, Any], codec: Codec) -> None:
        vars(self).update(values)
        self._codec = codec
        self._steps = keras.Variable(np.int64(0), dtype="int64", trainable=False)
        self._draws = variable(dtype=tf.int64)
        self._samples = Samples(self.histograms)
        self._encoder = Encoder(codec, self.normalize_observations)
        self._reward_scaler = (
            RewardScaler(self.n_envs, self.gamma) if self.normalize_rewards else None
        )
        head_widths = {1, sum(codec.actions.sizes), codec.actions.continuous}
        custom = None if self.network is None else CustomNetwork(self.network, head_widths)
        inputs = self._encoder.inputs(self._extra_inputs())
        self._trunks = Trunks(inputs, self.hidden, self.activation, self.layer_norm, custom)
        self._optimizer_template, self.network = self.optimizer, None
        self.optimizer = optimizers.create(self.optimizer)
        if isinstance(self.optimizer, optimizers.NaturalGradient) and not self._has_output_distance:
            raise SettingError("NaturalGradient works with A2C and NStepQ only; use 'adam'.")
        self.build()
        if not isinstance(self.network, keras.Layer):
            raise SettingError(f"{type(self).__name__}.build must set self.network.")
        if not self.optimizer.built:
            self._updater = self._make_updater(self.network.trainable_variables)
        del self._optimizer_template

    def _make_updater(self, variables: Sequence[keras.Variable], accumulate: int = 1) -> Updater:
        """The first one takes `self.optimizer`; further ones get their own of the same kind."""
        optimizer = self.optimizer
        if optimizer.built:
            optimizer = optimizers.create(self._optimizer_template)
        rate = None if self.learning_rate is None else lambda: self.current(self.learning_rate)
        name = "gradients" if optimizer is self.optimizer else f"gradients/{optimizer.name}"
        return Updater(
            variables,
            optimizer,
            rate,
            self.max_grad_norm,
            self.grad_clipping == "per_variable",
            accumulate,
            (lambda found: self._samples.record(name, flatten(found))) if self.histograms else None,
        )

    def _learn_from(self, rollout: Rollout) -> Metrics:
        if self._reward_scaler:
            self._reward_scaler.update(rollout)
            rollout = rollout._replace(rewards=rollout.rewards / self._reward_scale())
        metrics = dict(self.learn(rollout))
        metrics.setdefault("learning_rate", tf.convert_to_tensor(self.optimizer.learning_rate))
        # Afterwards, so that learning saw observations scaled as they were when acting.
        self._encoder.update(rollout.observations, rollout.valid)
        self._steps.assign_add(rollout.valid.shape.num_elements())
        return metrics

    def _differs(self, *names: str) -> bool:
        """Whether any of these settings is not at its default."""
        return any(getattr(self, name) != self.declared[name].default for name in names)

    def _reward_scale(self) -> tf.Tensor | float:
        return self._reward_scaler.scale() if self._reward_scaler else 1.0

    @staticmethod
    def _unmerge(outputs: Any, observations: Observations) -> Any:
        if len(axes := leading(observations[0])) == 1:
            return outputs
        return tf.nest.map_structure(lambda x: tf.reshape(x, [*axes, *x.shape[1:]]), outputs)

    def _steps_per_env(self) -> int:
        """T: a subclass sets it by declaring `rollout_length`."""
        return checks.checked(
            "rollout_length", getattr(self, "rollout_length", 32), checks.integer()
        )

    def _steps_until_learning(self) -> int:
        return 0

    def _extra_inputs(self) -> dict[str, int]:
        return {}

    def _policy_floor(self) -> tf.Tensor | None:
        return None
