"""The bare gradient steps of a case of the speed benchmark, for the limit that arithmetic sets.

They are written apart from the package, on plain variables and one fixed batch: the algorithm's
forward and backward passes and Adam, with no acting, sampling, clipping or metrics.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

# (filters, kernel, stride)
CONVOLUTIONS = {10: ((16, 3, 1), (32, 3, 1)), 84: ((32, 8, 4), (64, 4, 2), (64, 3, 1))}
Step = Callable[[], None]


class Network:
    def __init__(self, shape: Sequence[int], widths: Sequence[int], patches: bool) -> None:
        self._convolutions = CONVOLUTIONS[shape[0]] if len(shape) == 3 else ()
        self._patches, shapes = patches, []
        for filters, size, stride in self._convolutions:
            shapes.append((size, size, shape[-1], filters))
            shape = (*[(shape[0] - size) // stride + 1] * 2, filters)
        shapes += itertools.pairwise([math.prod(shape), *widths])
        self._kernels = [tf.Variable(tf.random.normal(shape, stddev=0.05)) for shape in shapes]
        self._biases = [tf.Variable(tf.zeros(shape[-1])) for shape in shapes]
        self.weights = self._kernels + self._biases
        self._moments = [(tf.Variable(0 * w), tf.Variable(0 * w + 1)) for w in self.weights]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        for i, (kernel, bias) in enumerate(zip(self._kernels, self._biases, strict=True)):
            x = tf.nn.relu(x) if i else x
            if i >= len(self._convolutions):
                x = tf.reshape(x, [x.shape[0], -1]) @ kernel + bias
            elif self._patches:
                side, x = x.shape[1] - 2, _patches(x)
                rows = tf.reshape(x, [-1, x.shape[-1]]) @ tf.reshape(kernel, [x.shape[-1], -1])
                x = tf.reshape(rows + bias, [x.shape[0], side, side, -1])
            else:
                x = tf.nn.conv2d(x, kernel, self._convolutions[i][2], "VALID") + bias
        return x

    def descend(self, loss: Callable[[], tf.Tensor]) -> None:
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss())
        gradients = tape.gradient(value, self.weights)
        for weight, gradient, (m, v) in zip(self.weights, gradients, self._moments, strict=True):
            mean, square = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
            m.assign(mean)
            v.assign(square)
            weight.assign_sub(1e-5 * mean / (tf.sqrt(square) + 1e-7))


def _patches(images: tf.Tensor) -> tf.Tensor:
    """Each 3×3 neighbourhood as one row."""
    count, side, _, channels = images.shape
    corners, inner = [*itertools.product(range(3), repeat=2)], side - 2
    cells = [(y + r) * side + x + c for y in range(inner) for x in range(inner) for r, c in corners]

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        pieces = zip(tf.split(upstream, 9, -1), corners, strict=True)
        return sum(tf.pad(x, [[0, 0], [r, 2 - r], [c, 2 - c], [0, 0]]) for x, (r, c) in pieces)

    @tf.custom_gradient
    def forward(x: tf.Tensor) -> Any:
        found = tf.gather(tf.reshape(x, [count, -1, channels]), cells, axis=1)
        return tf.reshape(found, [count, inner, inner, -1]), backward

    return forward(images)


def make_step(case: dict[str, Any], env: Any, patches: bool) -> Step:
    shape, hidden = env.observation_space.shape, case["hidden"]
    shape = (*shape[1:], shape[0]) if case["env"] == "pong" else shape
    actions = int(getattr(env.action_space, "n", None) or env.action_space.shape[0])
    now, then = (tf.Variable(tf.random.uniform([case["batch_size"], *shape])) for _ in range(2))

    def network(outputs: int, inputs: Sequence[int] = shape) -> Network:
        return Network(inputs, [*hidden, outputs], patches)

    if case["agent"] == "DQN":
        online, target = network(actions), network(actions)
        return lambda: online.descend(lambda: (online(now) - tf.stop_gradient(target(then))) ** 2)
    if case["agent"] == "PPO":
        towers = [network(actions + 1)] if len(shape) == 3 else [network(actions), network(1)]
        return lambda: [tower.descend(lambda t=tower: (t(now) - 1) ** 2) for tower in towers]
    policy = network(2 * actions)
    critics, targets = ([network(1, [shape[0] + actions]) for _ in range(2)] for _ in range(2))

    def value(pair: Sequence[Network], states: tf.Tensor) -> tf.Tensor:
        inputs = tf.concat([states, tf.tanh(policy(states)[:, :actions])], -1)
        return tf.minimum(*(critic(inputs) for critic in pair))

    def step() -> None:
        wanted, inputs = value(targets, then), tf.concat([now, then[:, :actions]], -1)
        for critic in critics:
            critic.descend(lambda c=critic: (c(inputs) - wanted) ** 2)
        policy.descend(lambda: -value(critics, now))

    return step


def fastest(case: dict[str, Any], env: Any) -> Callable[[int], int]:
    """Does the updates of about so many environment steps, in the fastest form that we know."""
    per_update = case["batch_size"] / case["epochs"] if "epochs" in case else case["train_every"]
    forms = []
    if case["env"] != "pong":
        looped = make_step(case, env, patches=True)

        @tf.function(
            input_signature=[tf.TensorSpec([], tf.int32)], jit_compile=True, autograph=False
        )
        def in_a_loop(count: tf.Tensor) -> None:
            tf.while_loop(lambda i: i < count, lambda i: (looped(), [i + 1])[1], [0])

        forms.append(in_a_loop)
    for xla in (True, False):
        step = make_step(case, env, patches=False)
        call = tf.function(lambda step=step: step() and None, jit_compile=xla, autograph=False)
        forms.append(lambda count, call=call: [call() for _ in range(count)])

    def seconds(form: Callable[[int], Any]) -> float:
        form(2)
        start = time.perf_counter()
        form(8)
        return time.perf_counter() - start

    best = min(forms, key=seconds)

    def run(steps: int) -> int:
        best(updates := math.ceil(steps / per_update))
        return round(updates * per_update)

    return run
