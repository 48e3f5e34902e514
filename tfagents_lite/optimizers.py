"""Keras optimizers that Keras does not have."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.programs import internals
from tfagents_lite.settings import checks

__all__ = ["NaturalGradient", "RMSProp"]


@keras.saving.register_keras_serializable("tfagents_lite")
class RMSProp(keras.optimizers.Optimizer):
    """RMSProp as TensorFlow 1 had it: the mean square starts at 1.

    Keras starts it at 0, which makes the first steps up to hundreds of times larger.
    """

    def __init__(
        self,
        learning_rate: Any = 7e-4,
        rho: float = 0.99,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        centered: bool = False,
        **kwargs: Any,
    ) -> None:
        if "decay" in kwargs:
            raise TypeError(
                "TensorFlow 1's decay= is rho= here; for a falling rate use a schedule."
            )
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.rho = checks.checked("rho", rho, checks.number(0, 1))
        self.momentum = checks.checked("momentum", momentum, checks.number(0, 1))
        self.epsilon = checks.checked("epsilon", epsilon, checks.number())
        self.centered = checks.checked("centered", centered, checks.flag)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)

        def slots(name: str, initializer: str = "zeros") -> list[keras.Variable]:
            return [self.add_variable_from_reference(v, name, initializer) for v in variables]

        self._mean_squares = slots("mean_square", "ones")
        self._means = slots("mean") if self.centered else []
        self._velocities = slots("velocity") if self.momentum else []

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        gradient = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)
        spread = self._average(self._mean_squares[index], tf.square(gradient))
        if self.centered:
            spread -= tf.square(self._average(self._means[index], gradient))
        rate = tf.cast(learning_rate, variable.dtype)
        step = rate * gradient * tf.math.rsqrt(spread + self.epsilon)
        if self.momentum:
            step += self.momentum * self._velocities[index]
            self.assign(self._velocities[index], step)
        self.assign_sub(variable, step)

    def _average(self, slot: keras.Variable, sample: tf.Tensor) -> tf.Tensor:
        average = self.rho * slot + (1 - self.rho) * sample
        self.assign(slot, average)
        return average

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("rho", "momentum", "epsilon", "centered")}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("tfagents_lite")
class NaturalGradient(keras.optimizers.Optimizer):
    """Steps along `(F + damping·I)⁻¹ ∇L`, where F is the curvature of the agent's outputs.

    The agent (A2C or NStepQ) supplies the distance D whose Hessian is F, and solves for the
    direction; used on its own, this optimizer is plain gradient descent.

    Args:
        learning_rate: multiplies the direction when `target_distance` is None.
        target_distance: scale each step so that D is this; None uses `learning_rate`.
        damping: added to F's diagonal.
        solver_steps: conjugate-gradient iterations.
        kl_scale: A2C's weight on the policy's KL, beside the squared change of values.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        target_distance: float | None = 1e-2,
        damping: float = 1e-2,
        solver_steps: int = 10,
        kl_scale: float = 100.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        positive = checks.number(above=True)
        self.target_distance = checks.checked(
            "target_distance", target_distance, checks.optional(positive)
        )
        self.damping = checks.checked("damping", damping, checks.number())
        self.solver_steps = checks.checked("solver_steps", solver_steps, checks.integer())
        self.kl_scale = checks.checked("kl_scale", kl_scale, positive)

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: Any) -> None:
        scale = 1.0 if self.target_distance else tf.cast(learning_rate, variable.dtype)
        self.assign_sub(variable, scale * tf.convert_to_tensor(gradient))

    def get_config(self) -> dict[str, Any]:
        names = ("target_distance", "damping", "solver_steps", "kl_scale")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


_NAMED = {
    "adam": keras.optimizers.Adam,
    "adamw": keras.optimizers.AdamW,
    "natural": NaturalGradient,
    "rmsprop": RMSProp,
    "sgd": keras.optimizers.SGD,
}


def check(value: Any) -> Any:
    """The check of the `optimizer` setting."""
    if isinstance(value, keras.optimizers.Optimizer):
        return value
    if isinstance(value, str) and value.lower() in _NAMED:
        return value.lower()
    if type(value).__module__.startswith("tf_keras"):
        raise checks.Wanted("from keras.optimizers, which is Keras 3; tf_keras is Keras 2")
    raise checks.Wanted(f"a Keras 3 optimizer or one of {', '.join(map(repr, _NAMED))}")


def inner(optimizer: keras.optimizers.Optimizer) -> keras.optimizers.Optimizer:
    """The optimizer that takes the steps, within any `LossScaleOptimizer`."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def clips(optimizer: keras.optimizers.Optimizer) -> bool:
    return any(getattr(inner(optimizer), n) for n in ("clipnorm", "global_clipnorm", "clipvalue"))


def is_elementwise(optimizer: keras.optimizers.Optimizer) -> bool:
    """Whether each weight's change depends on that weight's gradients and nothing else."""
    is_known = type(optimizer) in _NAMED.values()
    return is_known and not (optimizer.weight_decay or optimizer.clipnorm or optimizer.use_ema)


def own_rate(optimizer: keras.optimizers.Optimizer) -> Any:
    """A variable, a Keras schedule or a function."""
    return internals.own_rate(inner(optimizer))


def rate_variable(optimizer: keras.optimizers.Optimizer) -> keras.Variable | None:
    """None if the rate is a Keras schedule or a function."""
    rate = own_rate(optimizer)
    return rate if isinstance(rate, keras.Variable) else None


def create(template: Any) -> keras.optimizers.Optimizer:
    """A fresh optimizer from a name or an instance, so that agents never share one.

    A copy by `get_config` would lose a function as the rate, exclusions from weight decay, and
    whatever a subclass does not list.
    """
    if isinstance(template, str):
        return _NAMED[template]()
    rate = internals.own_rate(template)
    copy = object.__new__(type(template))
    is_number = isinstance(rate, keras.Variable)
    keras.optimizers.Optimizer.__init__(copy, learning_rate=float(rate) if is_number else rate)
    bookkeeping = {"built", *(name for name in vars(copy) if name.startswith("_"))}
    for name, value in vars(template).items():
        if isinstance(value, keras.optimizers.Optimizer):
            setattr(copy, name, create(value))
        elif name not in bookkeeping and isinstance(value, keras.Variable) and not template.built:
            setattr(copy, name, keras.Variable(value.numpy(), trainable=False))
        elif name not in bookkeeping:
            vars(copy)[name] = value  # `build` replaces any slots
    return copy
