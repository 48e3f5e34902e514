"""Every private name of TensorFlow and Keras that the package uses, each with its reason."""

from __future__ import annotations

import contextlib
import itertools
import random
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.random import seed_generator
from tensorflow.python.eager import context
from tensorflow.python.eager.execute import quick_execute
from tensorflow.python.framework.constant_op import convert_to_eager_tensor

# Attributes of Keras objects that hold addresses, serve only `build`, or record past calls.
BOOKKEEPING = frozenset({
    "_called", "_initial_seed", "_initializer", "_loss_ids", "_losses", "_nodes", "_np_random",
    "_outbound_nodes", "_parent_path", "_path", "_tracker", "_trainable_variables_indices", "seed",
    "_call_signature", "_call_spec", "_build_shapes_dict", "_saved_model_arg_spec", "_tracked",
    "_distribution_strategy", "build", "quantize", "output_names", "_weight_decay_by_var_key",
})  # fmt: skip
TRACKING_PREFIX = "_self_"  # TensorFlow's own record of a layer's attributes
_one_thread, _agents_built = threading.RLock(), itertools.count(1)
_renamed: dict[str, str] = {}


def register(definitions: Iterable[Any]) -> None:
    """XLA finds compiled code by a function's name, and no public call lets one choose that."""
    for definition in definitions:
        if not context.context().has_function(definition.signature.name):
            context.context().add_function_def(definition)


def rename(name: str) -> None:
    """XLA remembers a failure to load machine code, and compiles anew only under another name."""
    definition = context.context().get_function_def(_renamed.get(name, name))
    definition.signature.name += "_anew"
    register([definition])
    _renamed[name] = definition.signature.name


def caller(name: str, outputs: int, captured: list[tf.Tensor]) -> Callable[..., Sequence[Any]]:
    """The Python layers above these two functions cost half as much again as a small update."""
    ctx = context.context()

    def call(*arrays: Any) -> Sequence[Any]:
        inputs = [convert_to_eager_tensor(x, ctx) for x in arrays] + captured
        return quick_execute(_renamed.get(name, name), outputs, inputs, None, ctx)

    return call


def forget_old_kernels() -> None:
    """Called for each agent. TensorFlow keeps a kernel for every variable's name, and Keras numbers
    its layers, so each agent would leave 2 MB behind. Compiled programs stay."""
    if next(_agents_built) % 25 == 0:
        context.context().clear_kernel_cache()


def enclosing_device() -> str:
    """What a `tf.device` block names. A tensor's device would not tell that from a default."""
    return context.context().device_name


def layers_of(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer within it, outer ones first. Only a model lists its `layers`."""
    return model._flatten_layers()


def own_rate(optimizer: keras.Optimizer) -> Any:
    """A variable, a Keras schedule or a function. `learning_rate` would give only its value."""
    return optimizer._learning_rate


def decays(optimizer: keras.Optimizer, weight: keras.Variable) -> bool:
    """`exclude_from_weight_decay` leaves no trace in an optimizer's configuration."""
    return optimizer._use_weight_decay(weight)


def let_tapes_watch(weight: keras.Variable) -> None:
    """They would ignore a weight that was frozen as it was made."""
    weight.value._trainable = True


@contextlib.contextmanager
def seeded_keras(seed: int) -> Iterator[None]:
    """Keras seeds unseeded layers from Python's generator: borrow it, then put it back."""
    own, thread = random.Random(seed), threading.get_ident()

    def randint(low: int, high: int) -> int:
        """Other threads may draw meanwhile, so Keras gets a generator of its own in this one."""
        return (own if threading.get_ident() == thread else random).randint(low, high)

    with _one_thread, contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(setattr, seed_generator, "python_random", seed_generator.python_random)
        random.seed(seed)
        seed_generator.python_random = types.SimpleNamespace(randint=randint)
        yield
