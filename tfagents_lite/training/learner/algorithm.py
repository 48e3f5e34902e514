"""The tensor side of an agent: the methods that an algorithm writes, and those it may call."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import Noise, Random
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.parts.replay.batch import Batch
from tfagents_lite.schedules import Schedule
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.tensors import Observations
from tfagents_lite.training.learner.common_settings import AgentSettings
from tfagents_lite.training.learner.holdings import LearnerContext


class Algorithm(AgentSettings):
    settings: ClassVar[Mapping[str, Any]]
    part_context: ClassVar[LearnerContext]
    stop_training = False
    supports_natural_gradient = False
    """Set it in a class that gives `minimize` a `distance`."""

    @property
    def state_size(self) -> int:
        """The width of the state that `choose` carries. It is all zeros as an episode starts."""
        return self.part_context.blueprint.state_size

    @state_size.setter
    def state_size(self, size: int) -> None:
        self.part_context.blueprint.state_size = size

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

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """Optional, for `imitate`: a scalar that falls as the policy takes `rollout.actions`.

        Each column lies within one episode, and has no rewards or next observations. Values should
        move to the discounted `returns`, unless those are None.
        """
        raise NotImplementedError(f"{type(self).__name__} must define imitation_loss.")

    def learn_offline(self, batch: Any, conservatism: float) -> Metrics:
        """Optional, for `fit_offline`: one update, kept near the data, from what the agent's
        `Replay` or `LearntModel` samples."""
        raise NotImplementedError(f"{type(self).__name__} must define learn_offline.")

    def offline_values(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """Optional, for `fit_offline` to choose weights by: Q(s, a) and its target, as `[N]`, in
        the units of `batch.rewards`."""
        raise NotImplementedError(f"{type(self).__name__} must define offline_values.")

    def check_settings(self, given: Collection[str]) -> None:
        """Optional: raise `SettingError` for what cannot work, after `build` or `configure`."""

    def named_state(self) -> Mapping[str, Any]:
        """Optional: names in saved files for what `build` made, in place of the attributes'."""
        return {}

    @property
    def actions(self) -> ActionCodec:
        """The action `space`, its codes' `width`, the `sizes` of its discrete choices, its number
        of `continuous` values, and whether those are `bounded`."""
        return self.part_context.codec.actions

    @property
    def policy_size(self) -> int:
        """The width of the parameters that `distribution` takes."""
        return sum(self.actions.sizes) + 2 * self.actions.continuous

    def make_network(self, *, layer_norm: bool | None = None, **heads: int) -> keras.Model:
        """A model that fits the observations and settings, and returns a dict of linear heads.

        The layer of the head `q` is named "q_head". `layer_norm` replaces the setting.
        """
        trunks = self.part_context.trunks()
        trunks.layer_norm = trunks.layer_norm if layer_norm is None else layer_norm
        return trunks.model(heads)

    def make_critics(
        self, count: int = 1, outputs: int = 1, width: int = 0, batch_norm: bool = False
    ) -> keras.Model:
        """Separate networks of observations and action codes, as one model of `count * outputs`
        values. Their last layers are named "0_head", "1_head" and so on. `width` is that of
        actions in another form. For `[B]` observations they take `[M, B]` actions too, and then
        give `[M * B]` rows. `batch_norm` is as SAC's setting."""
        return self.part_context.trunks().critics(
            count, outputs, width or self.actions.width, batch_norm
        )

    def forward(
        self,
        model: Callable[..., Any],
        observations: Observations,
        *codes: tf.Tensor,
        **options: Any,
    ) -> Any:
        """Call a model on encoded observations, and critics on action codes too.

        The outputs keep their `[B]` or `[T, B]` axes. With `training=True`, the layers' own losses
        join the next optimizer step.
        """
        return self.part_context.forward(model, observations, *codes, **options)

    def action_mask(self, observations: Observations) -> tf.Tensor | None:
        """1 for each legal option, or None if the environment has no masks."""
        return self.part_context.encoder.mask(observations)

    def distribution(
        self, parameters: tf.Tensor, observations: Observations, floor: Any = None
    ) -> ActionDistribution:
        """A masked policy over the action space, with `sample`, `log_prob`, `entropy` and `kl`.

        `floor` is the share of each discrete choice that is uniform.
        """
        return self.part_context.distribution(parameters, observations, floor)

    def with_prior(self, parameters: tf.Tensor, observations: Observations) -> tf.Tensor:
        """Parameters that begin with logits, in which a `baseline`'s options get a head start.

        `distribution` does this itself.
        """
        return self.part_context.with_prior(parameters, observations)

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, **options: Any) -> tf.Tensor:
        """One optimizer step on `self.network`. Returns the gradient's norm before clipping.

        `options` are those of `Updater.minimize`. For a while after learning from a data set, it
        adds a fading share of `imitation_loss`.
        """
        # A natural gradient would blow up that share, which its curvature does not cover.
        is_natural = isinstance(optimizers.inner(self.optimizer), optimizers.NaturalGradient)
        if self.part_context.rehearsal and not is_natural:
            with tape:
                loss += self.part_context.rehearsal.loss(self.imitation_loss)
        return self.part_context.updater.minimize(tape, loss, **options)

    def current(self, rate: float | Schedule) -> tf.Tensor:
        """A number, or a schedule's value at the agent's step count."""
        return self.part_context.current(rate)

    def random(self) -> Random:
        """New random numbers for `learn`, reproducible from the seed."""
        return self.part_context.random()

    def resolved(self, name: str, meaning: Any) -> Any:
        """A setting's value or, if that is None, `meaning`, which saved files then keep."""
        return self.part_context.settings.resolved(name, meaning)

    def histogram(self, name: str, values: tf.Tensor) -> None:
        """With `histograms`, log the distribution of a tensor in `learn`."""
        self.part_context.record(name, values)
