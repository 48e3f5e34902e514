"""Trains one small Keras A2C on CartPole with each of the usual suspects.

The agent is written out here, so that each fault is a line or two that can be read in place. A
variant compiles once; the seed is an input that fixes its weights, episodes and exploration.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfagents_lite as tfl
from benchmarks.runner.tables import table
from tfagents_lite.envs.tasks.classic import CartPole

ENVS, LENGTH, GAMMA, RATE, MAX_NORM = 8, 5, 0.99, 7e-4, 0.5
EVALUATIONS, EPISODES, FULL_SCORE, SOLVED = 15, 20, 500, 475


def tensorflow_rmsprop() -> keras.Optimizer:
    return tfl.optimizers.RMSProp(RATE, rho=0.99, epsilon=1e-5)


def keras_rmsprop() -> keras.Optimizer:
    return keras.optimizers.RMSprop(RATE, rho=0.99, epsilon=1e-5)


def keras_default_rmsprop() -> keras.Optimizer:
    return keras.optimizers.RMSprop(RATE)


def decay_as_rate_decay() -> keras.Optimizer:
    """What `RMSprop(lr, decay=0.99)` meant in older Keras: lr / (1 + 0.99 * updates)."""
    return keras.optimizers.RMSprop(keras.optimizers.schedules.InverseTimeDecay(RATE, 1, 0.99))


def by_split(inputs: Any) -> list[Any]:
    return keras.layers.Lambda(lambda x: tf.split(x, 4, axis=1))(inputs)


def by_slicing(inputs: Any) -> list[Any]:
    return [keras.layers.Lambda(lambda x, i=i: x[:, i : i + 1])(inputs) for i in range(4)]


def by_late_binding(inputs: Any) -> list[Any]:
    """Each lambda looks `i` up when the model runs, and by then it is 3."""
    return [keras.layers.Lambda(lambda x: x[:, i : i + 1])(inputs) for i in range(4)]  # noqa: B023


def sparse_cross_entropy(logits: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(actions, logits)


def one_hot_times_log(logits: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    taken = tf.one_hot(actions, logits.shape[-1])
    return -tf.reduce_sum(taken * tf.math.log(tf.nn.softmax(logits)), -1)


@dataclasses.dataclass(frozen=True)
class Variant:
    label: str
    optimizer: Callable[[], keras.Optimizer] = tensorflow_rmsprop
    features: Callable[[Any], list[Any]] = by_split
    cross_entropy: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = sparse_cross_entropy
    masked_action: bool = False  # a third action that is never legal
    column_values: bool = False
    time_limit: int = FULL_SCORE  # in training; evaluation always runs to FULL_SCORE
    limit_terminates: bool = False


VARIANTS = {
    "reference": Variant("Reference"),
    "keras_rmsprop": Variant("Keras RMSprop, same ρ and ε", keras_rmsprop),
    "keras_defaults": Variant("Keras RMSprop, its own ρ and ε", keras_default_rmsprop),
    "rate_decay": Variant("`decay=0.99` as learning-rate decay", decay_as_rate_decay),
    "slicing": Variant("Slicing", features=by_slicing),
    "late_binding": Variant("Slicing in a late-binding lambda", features=by_late_binding),
    "one_hot": Variant("One-hot × log", cross_entropy=one_hot_times_log),
    "masked": Variant("A masked action, sparse cross-entropy", masked_action=True),
    "masked_one_hot": Variant(
        "A masked action, one-hot × log", cross_entropy=one_hot_times_log, masked_action=True
    ),
    "column_values": Variant("`[B,1]` values", column_values=True),
    "terminated": Variant("Limit of 500 as termination", limit_terminates=True),
    "short": Variant("Limit of 50, bootstrapped", time_limit=50),
    "short_terminated": Variant("Limit of 50 as termination", time_limit=50, limit_terminates=True),
}


def make_model(variant: Variant, seed: int) -> keras.Model:
    """Separate 64×64 tanh networks from observations to logits and to `[B,1]` values."""
    seeds = iter(np.random.SeedSequence(seed).generate_state(6).tolist())

    def dense(units: int, gain: float, activation: str | None = None) -> keras.Layer:
        initializer = keras.initializers.Orthogonal(gain, next(seeds) // 2)
        return keras.layers.Dense(units, activation, kernel_initializer=initializer)

    inputs = keras.Input((4,))
    features = keras.layers.Concatenate()(variant.features(inputs))
    outputs = []
    for units, gain in ((2 + variant.masked_action, 0.01), (1, 1.0)):
        x = features
        for _ in range(2):
            x = dense(64, 2**0.5, "tanh")(x)
        outputs.append(dense(units, gain)(x))
    if variant.masked_action:
        outputs[0] += np.float32([0, 0, -1e9])
    return keras.Model(inputs, outputs)


def loss(
    variant: Variant, logits: tf.Tensor, values: tf.Tensor, actions: tf.Tensor, returns: tf.Tensor
) -> tf.Tensor:
    # Left as a column, the values broadcast: [B] - [B,1] is [B,B].
    errors = returns - (values if variant.column_values else values[:, 0])
    policy_loss = tf.stop_gradient(errors) * variant.cross_entropy(logits, actions)
    return tf.reduce_mean(policy_loss) + 0.5 * tf.reduce_mean(tf.square(errors))


class Trainer:
    def __init__(self, variant: Variant) -> None:
        self._variant, self._env = variant, CartPole()
        self._model, self._optimizer = make_model(variant, 0), variant.optimizer()
        self._optimizer.build(self._model.trainable_variables)
        self._fresh_slots = [slot.numpy() for slot in self._optimizer.variables]

    def run(self, seed: int, steps: int) -> np.ndarray:
        """Greedy scores at even intervals of training. They are NaN once the weights are."""
        self._model.set_weights(make_model(self._variant, seed).get_weights())
        self._optimizer.set_weights(self._fresh_slots)
        updates = tf.constant(max(1, steps // (EVALUATIONS * ENVS * LENGTH)))
        clock = tf.constant(seed << 40, tf.int64)
        carried = [clock, self._env.reset(ENVS, tfl.ops.Random(1, clock)), tf.zeros(ENVS)]
        scores = []
        for _ in range(EVALUATIONS):
            carried = self._train(updates, carried)
            finite = all(np.isfinite(weight).all() for weight in self._model.get_weights())
            scores.append(float(self._evaluate(carried[0])) if finite else np.nan)
        return np.array(scores)

    @tf.function(jit_compile=True, autograph=False)
    def _train(self, updates: tf.Tensor, carried: list[tf.Tensor]) -> list[tf.Tensor]:
        def advance(i: tf.Tensor, carried: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            clock, state, elapsed = carried
            random, rows = tfl.ops.Random(0, clock), []
            for _ in range(LENGTH):
                row, state, elapsed = self._step(state, elapsed, random)
                rows.append(row)
            self._learn(*map(tf.stack, zip(*rows, strict=True)))
            return i + 1, [clock + 1, state, elapsed]

        return tf.while_loop(lambda i, _: i < updates, advance, (0, carried))[1]

    def _step(self, state: tf.Tensor, elapsed: tf.Tensor, random: tfl.ops.Random) -> Any:
        logits = self._model(state)[0]
        gumbel = -tf.math.log(-tf.math.log(random.uniform(logits.shape)))
        action = tf.argmax(logits + gumbel, -1, tf.int32)
        following, reward, fell = self._env.step(state, action, random)
        cut = elapsed + 1 >= self._variant.time_limit
        ended = fell | cut
        flags = tf.cast([ended if self._variant.limit_terminates else fell, cut], tf.float32)
        restarted = tf.where(ended[:, None], self._env.reset(ENVS, random), following)
        row = (state, action, reward, following, flags[0], flags[1])
        return row, restarted, tf.where(ended, 0.0, elapsed + 1)

    def _learn(self, *rollout: tf.Tensor) -> None:
        states, actions, rewards, following, terminated, truncated = rollout
        next_values = tf.reshape(self._model(tf.reshape(following, [-1, 4]))[1], rewards.shape)
        returns = tfl.ops.discounted_returns(rewards, terminated, truncated, next_values, GAMMA)
        with tf.GradientTape() as tape:
            outputs = self._model(tf.reshape(states, [-1, 4]))
            total = loss(
                self._variant, *outputs, tf.reshape(actions, [-1]), tf.reshape(returns, [-1])
            )
        weights = self._model.trainable_variables
        gradients, _ = tf.clip_by_global_norm(tape.gradient(total, weights), MAX_NORM)
        self._optimizer.apply(gradients, weights)

    @tf.function(jit_compile=True, autograph=False)
    def _evaluate(self, clock: tf.Tensor) -> tf.Tensor:
        random = tfl.ops.Random(2, clock)

        def advance(state: tf.Tensor, alive: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, ...]:
            action = tf.argmax(self._model(state)[0], -1, tf.int32)
            state, reward, fell = self._env.step(state, action, random)
            return state, alive & ~fell, total + tf.where(alive, reward, 0.0)

        start = (self._env.reset(EPISODES, random), tf.ones(EPISODES, tf.bool), tf.zeros(EPISODES))
        end = tf.while_loop(
            lambda _, alive, __: tf.reduce_any(alive), advance, start, maximum_iterations=FULL_SCORE
        )
        return tf.reduce_mean(end[2])


def runs(seeds: int = 10, first_seed: int = 0, steps: int = 300_000) -> list[dict[str, Any]]:
    shared = {"seeds": list(range(first_seed, first_seed + seeds)), "steps": steps}
    return [{"variant": name, **shared} for name in VARIANTS]


def measure(variant: str, seeds: list[int], steps: int) -> dict[str, Any]:
    trainer = Trainer(VARIANTS[variant])
    return {"scores": [trainer.run(seed, steps).round(1).tolist() for seed in seeds]}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    rows = [table_row(VARIANTS[r["variant"]].label, np.array(r["scores"])) for r in records]
    return {"why_not_learning": table(rows)}


def table_row(label: str, scores: np.ndarray) -> dict[str, Any]:
    """`scores` is `[seeds, evaluations]`. A run that has become NaN scores 0."""
    broken, scores = np.isnan(scores[:, -1]).sum(), np.nan_to_num(scores)
    means, final = scores.mean(1), scores[:, -1]
    error = means.std(ddof=1) / len(means) ** 0.5
    return {
        "Variant": label,
        "Mean over training": f"{means.mean():.0f} ± {error:.0f}",
        "Final median": round(np.median(final)),
        "Solved": int((final >= SOLVED).sum()),
        "NaN": int(broken),
    }
