"""From a loss to new weights: penalties, accumulation, clipping and the optimizer."""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.ops import natural
from tfagents_lite.ops.shapes import flatten, unflatten
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.parts.state import variable
from tfagents_lite.programs import graphs, internals

MOST_JOINED = 40_000  # beyond this many weights, joining them costs more than it saves


class Updater(Part):
    """Trains some models and variables with one optimizer, clipped by `max_grad_norm`.

    Args:
        trained: a model, a Keras variable, or a list of them.
        optimizer: by default a new one of the agent's kind, at the agent's rate. `agent.optimizer`
            makes this the updater behind `agent.minimize`. Any other keeps its own rate.
        accumulate: how many gradients are summed for each step.
    """

    def __init__(
        self, agent: Owner, trained: Any, *, optimizer: Any = None, accumulate: int = 1
    ) -> None:
        super().__init__(agent)
        context, self.is_main = self.part_context, optimizer is agent.optimizer
        self.shares_rate = optimizer is None or self.is_main
        own = context.new_optimizer() if optimizer is None else optimizers.check(optimizer)
        self.template = optimizers.create(own)
        self.optimizer = optimizer if self.is_main else optimizers.create(own)
        self._holders, self._accumulate = tf.nest.flatten(trained), accumulate
        self._pending = variable(dtype=tf.int64) if accumulate > 1 else None
        self._build()

    def named_state(self) -> Mapping[str, Any]:
        return {"optimizer": self.optimizer, "sums": self._sums, "pending": self._pending}

    def minimize(
        self,
        tape: tf.GradientTape,
        loss: tf.Tensor,
        *,
        distance: Callable[[], tf.Tensor] | None = None,
        only_if: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Take one step, and return the gradient's norm before clipping.

        Args:
            distance: for `NaturalGradient`, how far the outputs have moved from where they stand.
            only_if: a condition without which the gradient is dropped.
        """
        if loss.shape.rank != 0:
            raise ValueError(f"The loss must be a scalar, not of shape {loss.shape}.")
        context, weights = self.part_context, [weight.value for weight in self.trained]
        graph = getattr(loss, "graph", None)
        penalties = [p for p in context.penalties if getattr(p, "graph", None) is graph]
        context.penalties.clear()
        with tape:
            penalties += [w.regularizer(w.value) for w in self.trained if w.regularizer]
            loss += sum(tf.reduce_sum(tf.cast(penalty, loss.dtype)) for penalty in penalties)
        scale = self.optimizer.scale_loss(1.0)
        found = tape.gradient(
            loss, weights, tf.cast(scale, loss.dtype), tf.UnconnectedGradients.ZERO
        )
        gradients = [g / scale for g in self._join([*map(tf.convert_to_tensor, found)])]
        if self._pending is not None:
            counts = True if only_if is None else only_if
            pairs = zip(self._join(self._sums), gradients, strict=True)
            gradients = [total + tf.where(counts, g, 0.0) for total, g in pairs]
            self._pending.assign((self._pending + tf.cast(counts, tf.int64)) % self._accumulate)
            only_if = (tf.equal(self._pending, 0) & counts) | ~tf.math.is_finite(_norm(gradients))
            for total, part in zip(self._sums, self._split(gradients), strict=True):
                total.assign(tf.where(only_if, 0.0, tf.cast(part, total.dtype)))
        if self.trained and context.settings["histograms"]:
            number = "" if self.is_main else f"/{updaters_in(context).index(self)}"
            context.record(f"gradients{number}", flatten(gradients))
        norm = _norm(gradients)
        if only_if is None:
            self._apply(gradients, norm, scale, distance)
        else:
            tf.cond(only_if, lambda: self._apply(gradients, norm, scale, distance), lambda: None)
        # An overflow under loss scaling is no fault: the optimizer skips it and lowers the scale.
        is_scaled = optimizers.inner(self.optimizer) is not self.optimizer
        return tf.where(tf.math.is_finite(norm), norm, 0.0) if is_scaled else norm

    def count(self) -> tf.Tensor:
        """The steps that the optimizer has applied."""
        return tf.identity(tf.convert_to_tensor(self.optimizer.iterations))

    def just_applied(self) -> Any:
        """False while gradients are only being accumulated."""
        inner = optimizers.inner(self.optimizer)
        applied = True if self._pending is None else tf.equal(self._pending, 0)
        if inner.gradient_accumulation_steps:
            applied &= tf.equal(inner.variables[0] % inner.gradient_accumulation_steps, 0)
        return applied

    def retarget(self, always: bool = False) -> None:
        """Follow freezing and unfreezing. The weights that stay keep their optimizer state."""
        if not always and [*map(id, self._trainable())] == [*map(id, self.trained)]:
            return
        before, was_flat, slots = (
            self.trained,
            self.change is not None,
            collections.defaultdict(list),
        )
        for slot in self.optimizer.variables:
            slots[slot.name].append(slot)
        is_adam = isinstance(optimizers.inner(self.optimizer), keras.optimizers.Adam)
        squares = [np.mean(s[0]) for name, s in slots.items() if is_adam and "_velocity" in name]
        self.optimizer = optimizers.create(self.template)
        self._build()
        for slot in self.optimizer.variables:
            old = slots[slot.name].pop(0) if slots[slot.name] else None
            if old is not None and was_flat and slot.ndim == 1 and before:
                kept = dict(zip(map(id, before), unflatten(old.value, before), strict=True))
                # A second moment of 0, this late, would make Adam's first steps six times too long.
                fresh = slot.value + (np.mean(old) if np.min(old) >= 0 else 0.0)
                pairs = zip(self.trained, unflatten(fresh, self.trained), strict=True)
                slot.assign(flatten([kept.get(id(weight), part) for weight, part in pairs]))
            elif old is not None and old.shape == slot.shape:
                slot.assign(old)
            elif squares and slot.name.endswith("_velocity"):
                slot.assign(slot.value + np.mean(squares))

    def undecayed(self) -> list[int]:
        """Which trained weights `exclude_from_weight_decay` named; no configuration holds that."""
        inner = optimizers.inner(self.optimizer)
        weights = self.trained if inner.weight_decay and self.change is None else ()
        return [i for i, weight in enumerate(weights) if not internals.decays(inner, weight)]

    def exclude_from_decay(self, indices: list[int]) -> None:
        """The inverse of `undecayed`."""
        if indices:
            excluded = [self.trained[index] for index in indices]
            optimizers.inner(self.template).exclude_from_weight_decay(excluded)
            self.retarget(always=True)

    def averages(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """With `use_ema`, each weight and its average."""
        if not optimizers.inner(self.optimizer).use_ema:
            return []
        averages = [v for v in self.optimizer.variables if v.name.endswith("_average")]
        return [*zip(self.trained, averages, strict=False)]

    def start_averages(self) -> None:
        """Keras starts `use_ema`'s averages at 0, which only its very first step forgets."""
        for weight, average in self.averages():
            average.assign(weight)

    def finish(self) -> None:
        """As at the end of Keras's `fit`, `use_ema` puts its averages in the weights' place."""
        if self.averages() and int(self.count()):
            self.optimizer.finalize_variable_values(self.trained)

    def _trainable(self) -> list[keras.Variable]:
        groups = (getattr(holder, "trainable_variables", [holder]) for holder in self._holders)
        return list({id(w): w for group in groups for w in group if w.trainable}.values())

    def _build(self) -> None:
        self.trained, self.change = self._trainable(), None
        for weight in self.trained:
            internals.let_tapes_watch(weight)
        # A call into XLA pays for each variable, so where it makes no difference the optimizer
        # sees a single one: the change to all weights, as a vector.
        is_plain = all(w.dtype == "float32" and not w.constraint for w in self.trained)
        # Frozen weights count too, so that freezing leaves the optimizer's state in its form.
        held = [w for holder in self._holders for w in getattr(holder, "weights", [holder])]
        is_plain &= _count(held) <= self.part_context.blueprint.facts.setdefault(
            "most_joined", MOST_JOINED
        )
        if not self.trained or (optimizers.is_elementwise(self.optimizer) and is_plain):
            zeros = np.zeros(_count(self.trained), np.float32)
            self.change = keras.Variable(zeros, dtype="float32", name="change")
        self.optimizer.build(self.trained if self.change is None else [self.change])
        self._sums = [variable(w.shape) for w in self.trained if self._pending is not None]
        self.start_averages()

    def _join(self, tensors: Sequence[Any]) -> list[tf.Tensor]:
        """A tensor per weight, as a float32 one for each variable that the optimizer sees."""
        is_apart = self.change is None
        return [tf.cast(t, tf.float32) for t in tensors] if is_apart else [flatten(tensors)]

    def _split(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return tensors if self.change is None else unflatten(tensors[0], self.trained)

    def _apply(self, gradients: list[tf.Tensor], norm: Any, scale: Any, distance: Any) -> None:
        inner, settings = optimizers.inner(self.optimizer), self.part_context.settings
        limit = settings.read("max_grad_norm")
        if limit is not None and settings["grad_clipping"] == "per_variable":
            parts = self._split(gradients)
            gradients = self._join([g * (limit / tf.maximum(tf.norm(g), limit)) for g in parts])
        elif limit is not None:
            gradients = [g * (limit / tf.maximum(norm, limit)) for g in gradients]
        if distance and isinstance(inner, optimizers.NaturalGradient) and self.trained:
            product = natural.curvature_product(distance, [w.value for w in self.trained])
            options = inner.damping, inner.solver_steps, inner.target_distance
            (direction,) = natural.natural_direction([flatten(gradients)], product, *options)
            gradients = unflatten(direction, gradients)
        gradients = [g * scale for g in gradients]  # which the optimizer takes out again
        if self.change is None:
            pairs = zip(gradients, self.trained, strict=True)
            self.optimizer.apply([tf.cast(g, weight.dtype) for g, weight in pairs], self.trained)
            return
        with tf.name_scope(graphs.VOUCHED):  # by `change`
            self.change.assign(tf.zeros_like(gradients[0]))
            self.optimizer.apply(gradients, [self.change])
            for weight, change in zip(self.trained, self._split([self.change.value]), strict=True):
                weight.assign_add(change)


class PolicyScale(Part):
    """A factor κ on the policy's step that keeps the KL between updates near a target.

    κ scales the step itself. On the loss it would do almost nothing, because Adam and RMSProp
    divide the gradient by its own size.
    """

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        self.scale = variable(value=1)
        self._scaled = list(variables)

    def named_state(self) -> Mapping[str, Any]:
        return {"scale": self.scale}

    @contextlib.contextmanager
    def scaling(self) -> Iterator[None]:
        """Multiplies by κ whatever change the block makes to the policy's variables."""
        starts = [(w, w.value.read_value()) for w in self._scaled if w.trainable]
        yield
        for weight, start in starts:
            weight.assign(start + self.scale * (weight.value - start))

    def adapt(self, kl: tf.Tensor, target: Any, just_updated: Any = True) -> None:
        """Shrink κ by a third above twice the target, and grow it by half below half of it."""
        factor = tf.where(kl > 2 * target, 1 / 1.5, tf.where(kl < target / 2, 1.5, 1.0))
        self.scale.assign(
            tf.clip_by_value(self.scale * tf.where(just_updated, factor, 1.0), 1e-8, 100)
        )


def updaters_in(context: Context) -> list[Updater]:
    return [part for part in context.parts if isinstance(part, Updater)]


def main_updater(context: Context) -> Updater:
    """The one with `agent.optimizer`."""
    return next(updater for updater in updaters_in(context) if updater.is_main)


def _count(weights: Sequence[keras.Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)


def _norm(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(tensor)) for tensor in tensors]))
