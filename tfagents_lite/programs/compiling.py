"""Turning Python functions of tensors into cheap calls."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.programs import disk_cache, graphs, internals
from tfagents_lite.programs.keys import key_of
from tfagents_lite.programs.litert import pack_model, unpack_model
from tfagents_lite.programs.sharing import Consulted, one_trace, shared
from tfagents_lite.system.quiet import quiet_stderr

Call = Callable[..., Sequence[tf.Tensor]]
T = TypeVar("T")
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


class _Traced(NamedTuple):
    definitions: list[Any]  # as `graphs.canonical` gives them
    xla: bool
    outputs: int
    captured: list[Any]  # tensors and, for the variables that were listed, their places
    notes: list[Any]
    graph: Any  # where it calls Python, which it can only while this lives

    @property
    def name(self) -> str:
        return self.definitions[-1].signature.name


@dataclasses.dataclass(frozen=True)
class Compiler:
    """Makes an agent's programs. Equal graphs are compiled once, whoever traced them.

    `key` says all that traced code depends on, but for the `settings` that it asks for. An agent
    with an equal one, other than None, skips tracing too: its `variables` take the place of ours.
    """

    eager: bool = False
    device: str = "CPU:0"
    key: Callable[[], Hashable] = lambda: None
    variables: Sequence[tf.Variable] = ()
    settings: Consulted | None = None

    def including(self, key: Hashable, variables: Sequence[tf.Variable] = ()) -> Compiler:
        """For code that depends on more. A `key` of None says that it is the user's."""

        def both() -> Hashable:
            own = None if key is None else self.key()
            return None if own is None else (own, key)

        return dataclasses.replace(self, key=both, variables=[*self.variables, *variables])

    def shared(self, name: Hashable, make: Callable[[], T]) -> T:
        """`make()`, which may have been worked out for another agent."""
        return shared(self.including(name).key(), make, self.settings)

    def compile(
        self,
        name: Hashable,
        function: Call,
        specs: Sequence[tf.TensorSpec],
        xla: bool = True,
        notes: list[Any] | None = None,
    ) -> Call:
        """A call from NumPy arrays of exactly these specs to a list of tensors. It never retraces.

        `name` tells the agent's functions apart. `notes` is a list that tracing adds to, and that
        gets the same where tracing is skipped.
        """
        if self.eager:
            return lambda *arrays: function(*map(tf.constant, arrays))
        notes = [] if notes is None else notes
        traced = shared(
            self.including(name).including((*specs, xla, *notes)).key(),
            lambda: self._trace(function, specs, xla, notes),
            self.settings,
            keep=lambda made: not (made.graph or any(map(_is_handle, made.captured))),
        )
        notes[:] = traced.notes
        internals.register(traced.definitions)
        captured = [self.variables[x].handle if isinstance(x, int) else x for x in traced.captured]
        run, is_new = internals.caller(traced.name, traced.outputs, captured), True
        # A program runs at home, whatever `tf.device` is in force when it is called.
        has_choice = len(tf.config.list_logical_devices()) > 1

        def call(*arrays: Any, alive: Any = (function, traced)) -> Sequence[tf.Tensor]:
            nonlocal is_new
            with tf.device(self.device) if has_choice else contextlib.nullcontext():
                outputs = _run_first(traced, run, arrays) if is_new else run(*arrays)
            is_new = False
            return outputs or []

        return call

    def _trace(self, function: Call, specs: Any, xla: bool, notes: list[Any]) -> _Traced:
        before, concrete = list(notes), trace(function, specs, xla)
        definitions = graphs.canonical(concrete)
        # In a CPU's loop or branch, XLA's convolution gradients are ten times a graph's cost.
        within = graphs.operations(definitions[:-1])
        if xla and "CPU" in self.device and any("Conv" in x and "Backprop" in x for x in within):
            return self._trace(function, specs, False, notes)
        places = {id(variable.handle): place for place, variable in enumerate(self.variables)}
        captured = [places.get(id(x), x) for x in concrete.captured_inputs]
        calls_python = any("PyFunc" in op for op in graphs.operations(definitions))
        after, notes[:], graph = list(notes), before, calls_python and concrete
        return _Traced(definitions, xla, len(concrete.outputs), captured, after, graph)


def trace(function: Callable[..., Any], specs: Sequence[tf.TensorSpec], xla: bool = False) -> Any:
    """Numeric settings are tensors, unless the code turns out to need them as Python numbers."""

    def attempt() -> Any:
        return tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*specs)

    with one_trace:
        with contextlib.suppress(Exception):
            return attempt()
        with Consulted.constants():
            return attempt()


def _run_first(program: _Traced, run: Call, arrays: Any) -> Sequence[tf.Tensor]:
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
    try:
        with quiet_conversion():
            return tf.lite.TFLiteConverter.from_concrete_functions([concrete], owner).convert()
    except Exception as error:
        if "xf64>" not in str(error):
            raise
        raise ValueError("it computes in float64: give NumPy constants dtype=np.float32") from error


def shared_litert(concrete: Any, specs: Sequence[tf.TensorSpec]) -> bytes:
    """`to_litert` of a function that reads no variables. An equal graph is converted once."""
    name = graphs.canonical(concrete)[-1].signature.name
    inputs = tuple(spec.name for spec in specs)
    key = name, inputs, key_of(concrete.captured_inputs)
    # Packed anew, as the converter leaves int64 constants unaligned, and LiteRT then warns.
    return shared(key, lambda: pack_model(unpack_model(to_litert(concrete)), []))
