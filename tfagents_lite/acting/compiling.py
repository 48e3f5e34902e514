"""Turning Python functions of tensors into cheap calls."""

from __future__ import annotations

import contextlib
import functools
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfagents_lite.acting import xla_cache
from tfagents_lite.errors import SettingError, TrainingWarning, first_line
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
    run, has_run = _caller()(concrete, xla), False
    running = xla_cache.register() if xla else contextlib.nullcontext()
    # A program runs where its variables are, whatever `tf.device` is in force when it is called.
    home = next((x.device for x in concrete.captured_inputs if x.dtype == tf.resource), None)
    has_choice = home and len(tf.config.list_logical_devices()) > 1

    def call(*arrays: Any) -> Sequence[tf.Tensor]:
        nonlocal has_run
        try:
            with running, tf.device(home) if has_choice else contextlib.nullcontext():
                outputs = run(*arrays)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if has_run or not xla:
                raise
            raise NotCompilable(error) from error
        has_run = True
        return outputs

    return call


@functools.cache
def _caller() -> Callable[[Any, bool], Call]:
    """The Python layers of tf.constant and of calling a function cost half as much again as a
    small update, so this goes straight to the private functions that they end in."""
    try:
        from tensorflow.python.eager.context import context
        from tensorflow.python.eager.execute import quick_execute
        from tensorflow.python.framework.constant_op import convert_to_eager_tensor

        quick_execute("NoOp", 0, [], None, context())
    except (ImportError, TypeError) as error:
        warnings.warn(
            f"Training is slower with TensorFlow {tf.__version__}, whose private functions have "
            f"changed ({first_line(error)}). Results are the same. Try upgrading tfagents_lite.",
            TrainingWarning,
            stacklevel=2,
        )
        return lambda concrete, xla: lambda *arrays: concrete(*map(tf.constant, arrays))

    def direct(concrete: Any, xla: bool) -> Call:
        captured, count, ctx = concrete.captured_inputs, len(concrete.outputs), context()
        if xla:
            xla_cache.drop_stack_traces(concrete, ctx)

        def run(*arrays: Any) -> Sequence[tf.Tensor]:
            inputs = [convert_to_eager_tensor(array, ctx) for array in arrays]
            return quick_execute(concrete.name, count, inputs + captured, None, ctx)

        return run

    return direct


def _trains_convolutions_in_a_loop(concrete: Any) -> bool:
    """In a loop or a branch, XLA's convolution gradients are ten times slower than a graph's."""
    bodies = concrete.graph.as_graph_def().library.function
    return any("Conv" in n.op and "Backprop" in n.op for body in bodies for n in body.node_def)


@contextlib.contextmanager
def quiet_conversion() -> Iterator[None]:
    """The converter reports its routine steps as warnings."""
    with quiet_stderr(), contextlib.ExitStack() as undo:  # which admits one thread at a time
        for logger in map(logging.getLogger, ("absl", "tensorflow")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def to_litert(concrete: Any, owner: tf.Module | None = None) -> bytes:
    with quiet_conversion():
        return tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner).convert()
