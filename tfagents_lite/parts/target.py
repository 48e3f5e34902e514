"""A slowly moving copy of a model's weights."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.parts.updater import main_updater
from tfagents_lite.programs import graphs
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class Target(Part):
    """A target network. Pass it to `forward` in the model's place.

    It runs the model itself on its own copy of the weights, so any model works, clonable or not.
    The copy includes non-trainable weights, such as BatchNormalization's statistics. `soft_tau`
    is the small step that `tau=None` stands for.
    """

    target_update_every: int | None = setting(
        default=1,
        help="updates between moves of the target network; None or 0 switches it off",
        check=checks.optional(checks.integer(0)),
        live="value",
        count=True,
    )
    tau: float | None = setting(
        default=None,
        help="how far the target moves; None is a small step if it moves every update, else a copy",
        check=checks.optional(checks.number(0, 1, above=True)),
        needs="target_update_every",
        follows="target_update_every",
    )

    def __init__(
        self, agent: Owner, model: keras.Model, soft_tau: float = 0.005, **settings: Any
    ) -> None:
        super().__init__(agent, **settings)
        self._call, self._soft_tau = model.__call__, soft_tau
        self._sources = [weight for weight in model.weights if "float" in weight.dtype]
        self._copies = [tf.Variable(weight.value, trainable=False) for weight in self._sources]

    def named_state(self) -> Mapping[str, Any]:
        return {"weights": self._copies}

    def __call__(self, inputs: Any, batch_statistics: bool = False, **options: Any) -> Any:
        """`training` is ignored. Only `batch_statistics` runs the layers as in training."""
        copies = [copy.read_value() for copy in self._copies]
        with keras.StatelessScope(list(zip(self._sources, copies, strict=True))):
            return self._call(inputs, **{**options, "training": batch_statistics})

    def copy_of(self, weight: keras.Variable) -> tf.Variable:
        return next(c for s, c in zip(self._sources, self._copies, strict=True) if s is weight)

    def check_settings(self, given: Collection[str]) -> None:
        self.step_size()  # so that a file holds it even before the first update

    def step_size(self) -> Any:
        """τ."""
        settings = self.part_context.settings
        is_agents = "tau" in settings and "tau" not in vars(self)
        if is_agents and (settings.given["tau"] or "tau" in settings.meanings):
            return settings.resolved("tau", None)
        meaning = self._soft_tau if self._equals("target_update_every", 1) else 1.0
        return settings.resolved("tau", meaning) if is_agents else self.tau or meaning

    def _catch_up(self) -> None:
        for source, copy in zip(self._sources, self._copies, strict=True):
            copy.assign(source.value)

    def follow(self) -> None:
        """θ⁻ ← τθ + (1 − τ)θ⁻, at every `target_update_every`-th step that `minimize` applies."""
        updater, every = main_updater(self.part_context), self.target_update_every
        every = 1 if every is None else tf.maximum(tf.cast(every, tf.int64), 1)
        is_due = tf.equal(tf.cast(updater.count(), tf.int64) % every, 0) & updater.just_applied()
        tau = tf.where(is_due, self.step_size(), 0.0)
        with tf.name_scope(graphs.VOUCHED):  # by the weights that it follows
            for source, copy in zip(self._sources, self._copies, strict=True):
                share = tf.cast(tau, copy.dtype)
                copy.assign(share * source.value + (1.0 - share) * copy)
