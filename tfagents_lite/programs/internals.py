"""Every private name of TensorFlow and Keras that the package uses, each with its reason.

Any release may move them. So each is looked up when it is needed, and one that is missing leads to
a slower path or to an error that names it.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import random
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.errors import Error

_one_thread, _agents_built = threading.RLock(), itertools.count(1)
_renamed: dict[str, str] = {}


class MissingInternal(Error, RuntimeError):
    """Its argument is the name."""

    def __str__(self) -> str:
        return (
            f"tfagents_lite needs {self.args[0]}, which TensorFlow {tf.__version__} with Keras "
            f"{keras.__version__} lacks. Upgrade tfagents_lite, or install an earlier TensorFlow "
            "and Keras."
        )


def register(definitions: Iterable[Any]) -> None:
    """XLA finds compiled code by a function's name, and no public call lets one choose that."""
    for definition in definitions:
        if not _member(_context(), "has_function")(definition.signature.name):
            _member(_context(), "add_function_def")(definition)


def rename(name: str) -> None:
    """XLA remembers a failure to load machine code, and compiles anew only under another name."""
    definition = _member(_context(), "get_function_def")(_renamed.get(name, name))
    definition.signature.name += "_anew"
    register([definition])
    _renamed[name] = definition.signature.name


def caller(name: str, outputs: int, captured: list[tf.Tensor]) -> Callable[..., Sequence[Any]]:
    """The Python layers above these two functions cost half as much again as a small update."""
    context, execute = _context(), _imported("tensorflow.python.eager.execute", "quick_execute")
    try:
        convert = _imported("tensorflow.python.framework.constant_op", "convert_to_eager_tensor")
    except MissingInternal:

        def convert(array: Any, context: Any) -> tf.Tensor:
            return tf.convert_to_tensor(array)

    def call(*arrays: Any) -> Sequence[Any]:
        inputs = [convert(x, context) for x in arrays] + captured
        return execute(_renamed.get(name, name), outputs, inputs, None, context)

    return call


def forget_old_kernels() -> None:
    """Called for each agent. TensorFlow keeps a kernel for every variable's name, and Keras numbers
    its layers, so each agent would leave 2 MB behind. Compiled programs stay."""
    if next(_agents_built) % 25 == 0:
        with contextlib.suppress(MissingInternal):
            _member(_context(), "clear_kernel_cache")()


def enclosing_device() -> str:
    """What a `tf.device` block names. A tensor's device shows that unless it is the default."""
    with contextlib.suppress(MissingInternal):
        return _member(_context(), "device_name")
    here = tf.identity(0.0).device
    with tf.device(None):
        return "" if here == tf.identity(0.0).device else here


def is_deterministic() -> bool | None:
    """Whether `enable_op_determinism` was called, which changes a GPU's machine code."""
    with contextlib.suppress(MissingInternal):
        return _imported("tensorflow.python.framework.config", "is_op_determinism_enabled")()
    return None


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer within it, outer ones first. Only a model lists its `layers`."""
    return _member(model, "_flatten_layers")()


def own_rate(optimizer: keras.Optimizer) -> Any:
    """A variable, a Keras schedule or a function. `learning_rate` would give only its value."""
    return _member(optimizer, "_learning_rate")


def decays(optimizer: keras.Optimizer, weight: keras.Variable) -> bool:
    """`exclude_from_weight_decay` leaves no trace in an optimizer's configuration."""
    return _member(optimizer, "_use_weight_decay")(weight)


def let_tapes_watch(weight: keras.Variable) -> None:
    """They would ignore a weight that was frozen as it was made."""
    weight.value._trainable = True
    if not weight.value.trainable:
        raise MissingInternal("Variable._trainable")


@contextlib.contextmanager
def seeded_keras(seed: int) -> Iterator[None]:
    """Keras seeds unseeded layers from Python's generator: borrow it, then put it back."""
    own, thread = random.Random(seed), threading.get_ident()

    def randint(low: int, high: int) -> int:
        """Other threads may draw meanwhile, so Keras gets a generator of its own in this one."""
        return (own if threading.get_ident() == thread else random).randint(low, high)

    with _one_thread, contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        try:
            home = _imported("keras.src.random", "seed_generator")
            undo.callback(setattr, home, "python_random", _member(home, "python_random"))
            home.python_random = types.SimpleNamespace(randint=randint)
        except MissingInternal:
            if _first_seed(seed) != _first_seed(seed):  # a seed would no longer fix a run
                raise
        random.seed(seed)
        yield


def _first_seed(seed: int) -> Any:
    random.seed(seed)
    return keras.initializers.Orthogonal().seed


def _context() -> Any:
    return _imported("tensorflow.python.eager.context", "context")()


def _imported(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        raise MissingInternal(f"{module}.{name}") from None


def _member(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise MissingInternal(f"{type(owner).__name__}.{name}") from None
