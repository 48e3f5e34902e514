"""Turning Python functions of tensors into cheap calls."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import constant_op

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.system.quiet import quiet_stderr

Call = Callable[..., Sequence[tf.Tensor]]


class NotCompilable(SettingError):
    def __init__(self, error: Exception) -> None:
        _, found, detail = str(error).partition("Detected unsupported operations")
        self.reason = (
            f"unsupported operation {detail.partition(': ')[2].split()[0]}" if found else ""
        )
        self.reason = self.reason or first_line(error)
        super().__init__(
            f"XLA cannot compile this agent ({self.reason}). Replace that operation in the "
            "network or algorithm, or pass run_eagerly=True."
        )


def trace(function: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool = False) -> Any:
    return tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*specs)


def compile_call(
    function: Call, specs: Sequence[tf.TensorSpec], eager: bool, xla: bool = True
) -> Call:
    """A call from NumPy arrays of exactly these specs to a list of tensors. It never retraces."""
    if eager:
        return lambda *arrays: function(*map(tf.constant, arrays))
    concrete = trace(function, specs, xla)
    if xla and _trains_convolutions_in_a_loop(concrete):
        concrete, xla = trace(function, specs), False
    captured, count = concrete.captured_inputs, len(concrete.outputs)
    eager_context = context.context()
    has_run = False

    def call(*arrays: Any) -> Sequence[tf.Tensor]:
        nonlocal has_run
        # The Python layers of tf.constant and of calling a function cost half as much again as a
        # small update, so this goes straight to what they end in.
        inputs = [constant_op.convert_to_eager_tensor(array, eager_context) for array in arrays]
        try:
            outputs = execute.quick_execute(
                concrete.name, count, inputs + captured, None, eager_context
            )
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if has_run or not xla:
                raise
            raise NotCompilable(error) from error
        has_run = True
        return outputs

    return call


def _trains_convolutions_in_a_loop(concrete: Any) -> bool:
    """In a loop or a branch, XLA's convolution gradients are ten times slower than a graph's."""
    bodies = concrete.graph.as_graph_def().library.function
    return any("Conv" in n.op and "Backprop" in n.op for body in bodies for n in body.node_def)


@contextlib.contextmanager
def quiet_conversion() -> Iterator[None]:
    """The converter reports its routine steps as warnings."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("absl", "tensorflow"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with quiet_stderr():
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def to_litert(concrete: Any, owner: tf.Module | None = None) -> bytes:
    with quiet_conversion():
        return tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner).convert()
