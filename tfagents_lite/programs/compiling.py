"""Turning Python functions of tensors into cheap calls."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.programs import disk_cache, graphs, internals
from tfagents_lite.programs.sharing import Consulted, Shared
from tfagents_lite.system.quiet import quiet_stderr

Call = Callable[..., Sequence[tf.Tensor]]
_has_run: set[str] = set()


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


class _Program(NamedTuple):
    name: str
    xla: bool
    outputs: int
    captured: list[Any]  # tensors and, for the variables that were described, their places
    notes: list[Any]
    graph: Any  # where it calls Python, which it can only while this lives


def trace(function: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool = False) -> Any:
    """Numeric settings are tensors, unless the code turns out to need them as Python numbers."""

    def attempt() -> Any:
        return tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*specs)

    with contextlib.suppress(Exception):
        return attempt()
    with Consulted.constants():
        return attempt()


def compile_call(
    function: Call,
    specs: Sequence[tf.TensorSpec],
    eager: bool,
    xla: bool = True,
    notes: list[Any] | None = None,
) -> Call:
    """A call from NumPy arrays of exactly these specs to a list of tensors. It never retraces.

    An equal function of another agent's is not traced again, and an equal graph not compiled
    again. `notes` is a list that tracing adds to, which then gets what that other one got.
    """
    if eager:
        return lambda *arrays: function(*map(tf.constant, arrays))
    notes, shared = [] if notes is None else notes, Shared(function, specs, xla)
    found = shared.description.objects
    program = shared.get(
        lambda: _make(function, specs, xla, found, notes),
        keep=lambda p: not (p.graph or any(_is_handle(x) for x in p.captured)),
    )
    notes[:] = program.notes
    captured = [found[x].handle if isinstance(x, int) else x for x in program.captured]
    run, is_new = internals.caller(program.name, program.outputs, captured), True
    # A program runs where its variables are, whatever `tf.device` is in force when it is called.
    home = next((x.device for x in captured if _is_handle(x)), None)
    has_choice = home and len(tf.config.list_logical_devices()) > 1
    variables = [x for x in found if isinstance(x, tf.Variable)]

    def call(*arrays: Any, alive: Any = variables) -> Sequence[tf.Tensor]:
        nonlocal is_new
        with tf.device(home) if has_choice else contextlib.nullcontext():
            outputs = _run_first(program, run, arrays) if is_new else run(*arrays)
        is_new = False
        return outputs or []

    return call


def _make(function: Call, specs: Any, xla: bool, found: list[Any], notes: list[Any]) -> _Program:
    before, concrete = list(notes), trace(function, specs, xla)
    definitions = graphs.canonical(concrete)
    # In a CPU's loop or branch, XLA's convolution gradients are ten times slower than a graph's.
    is_slow = any("Conv" in op and "Backprop" in op for op in graphs.operations(definitions[:-1]))
    if xla and is_slow and all("CPU" in x.device for x in found if isinstance(x, tf.Variable)):
        return _make(function, specs, False, found, notes)
    internals.register(definitions)
    places = {id(x.handle): i for i, x in enumerate(found) if isinstance(x, tf.Variable)}
    captured = [places.get(id(x), x) for x in concrete.captured_inputs]
    calls_python = any("PyFunc" in op for op in graphs.operations(definitions))
    name, after, notes[:] = definitions[-1].signature.name, list(notes), before
    return _Program(name, xla, len(concrete.outputs), captured, after, calls_python and concrete)


def _run_first(program: _Program, run: Call, arrays: Any) -> Sequence[tf.Tensor]:
    if program.name in _has_run or not program.xla:
        return run(*arrays)
    try:
        outputs = disk_cache.compiling(program.name, lambda: run(*arrays))
    except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
        raise NotCompilable(error) from error
    _has_run.add(program.name)
    return outputs


def _is_handle(captured: Any) -> bool:
    return not isinstance(captured, int) and captured.dtype == tf.resource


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
