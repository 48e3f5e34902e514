"""Each private name is hidden from the package in turn, while its library goes on using it."""

import itertools
import pickle
import random
import re
import runpy
import sys
import types
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.programs import internals
from tfagents_lite.programs.compiling import Compiler
from tfagents_lite.programs.internals import MissingInternal

CONTEXT = "tensorflow.python.eager.context"
EXECUTE = "tensorflow.python.eager.execute"
CONSTANTS = "tensorflow.python.framework.constant_op"
CONFIG = "tensorflow.python.framework.config"
RANDOM = "keras.src.random"
PRIVATE = r"keras\.src\b|tensorflow\.(python|core|compiler)\b"
_numbers = itertools.count(2)


class Without:
    def __init__(self, real, hidden):
        self._real, self._hidden = real, hidden

    def __getattr__(self, name):
        if name == self._hidden:
            raise AttributeError(name)
        return getattr(self._real, name)


@pytest.fixture
def hide(monkeypatch):
    """A name in a module or, without one, in TensorFlow's context."""

    def hide(name, module=None):
        if module:
            monkeypatch.setitem(sys.modules, module, Without(sys.modules[module], name))
        else:
            lacking = Without(internals._context(), name)
            monkeypatch.setattr(internals, "_context", lambda: lacking)

    return hide


def run_a_new_program():
    factor = next(_numbers)
    call = Compiler().compile(None, lambda x: [factor * x], [tf.TensorSpec([2])], xla=False)
    return (call(np.float32([1, 2]))[0].numpy() / factor).tolist()


def seed_of_a_layer(seed):
    with internals.seeded_keras(seed):
        return keras.initializers.Orthogonal().seed


def test_no_other_module_imports_a_private_one():
    home = Path(internals.__file__)
    package = next(folder for folder in home.parents if folder.name == "tfagents_lite")
    imports = re.compile(rf"(from |import |import_module\(\"|_imported\(\")({PRIVATE})")
    assert [path for path in package.rglob("*.py") if imports.search(path.read_text())] == [home]


def test_importing_needs_none_of_them(monkeypatch):
    for name in filter(re.compile(PRIVATE).match, [*sys.modules]):
        monkeypatch.setitem(sys.modules, name, None)
    fresh = runpy.run_path(internals.__file__)
    with pytest.raises(fresh["MissingInternal"], match=CONTEXT):
        fresh["caller"]("name", 1, [])


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("context", CONTEXT),
        ("quick_execute", EXECUTE),
        ("has_function", None),
        ("add_function_def", None),
    ],
)
def test_what_compiling_needs_is_named(hide, name, module):
    hide(name, module)
    with pytest.raises(MissingInternal, match=rf"needs .*\.{name}, which TensorFlow") as caught:
        run_a_new_program()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("_flatten_layers", internals.layers_of),
        ("_learning_rate", internals.own_rate),
        ("_use_weight_decay", lambda optimizer: internals.decays(optimizer, None)),
    ],
)
def test_what_a_keras_object_lacks_is_named(name, use):
    real = keras.layers.Dense(1) if "layers" in name else keras.optimizers.SGD()
    assert hasattr(real, name)
    with pytest.raises(MissingInternal, match=name):
        use(Without(real, name))


def test_renaming_names_what_it_lacks(hide):
    hide("get_function_def")
    with pytest.raises(MissingInternal, match="get_function_def"):
        internals.rename("name")


def test_a_weight_that_would_stay_frozen_is_an_error():
    internals.let_tapes_watch(weight := keras.Variable(1.0, trainable=False))
    assert weight.value.trainable
    with pytest.raises(MissingInternal, match="_trainable"):
        internals.let_tapes_watch(types.SimpleNamespace(value=types.SimpleNamespace(trainable=0)))


def test_arrays_are_converted_in_the_public_way(hide):
    hide("convert_to_eager_tensor", CONSTANTS)
    assert run_a_new_program() == [1, 2]


def test_old_kernels_are_kept(hide, monkeypatch):
    hide("clear_kernel_cache")
    monkeypatch.setattr(internals, "_agents_built", counter := itertools.count(25))
    internals.forget_old_kernels()
    assert next(counter) == 26


def test_determinism_is_unknown(hide):
    assert internals.is_deterministic() is not None
    hide("is_op_determinism_enabled", CONFIG)
    assert internals.is_deterministic() is None


def test_a_tensor_shows_the_enclosing_device(hide, monkeypatch):
    hide("device_name")
    assert internals.enclosing_device() == ""
    placed = (types.SimpleNamespace(device=name) for name in ("CPU:0", "GPU:0"))
    monkeypatch.setattr(tf, "identity", lambda _: next(placed))
    assert internals.enclosing_device() == "CPU:0"


@pytest.mark.parametrize("name", ["seed_generator", "python_random"])
def test_a_seed_still_fixes_a_layer_or_else_it_is_an_error(hide, monkeypatch, name):
    expected, home, state = (
        seed_of_a_layer(3),
        sys.modules[RANDOM].seed_generator,
        random.getstate(),
    )
    if name == "seed_generator":
        hide(name, RANDOM)
    else:
        monkeypatch.setattr(sys.modules[RANDOM], "seed_generator", Without(home, name))
    assert seed_of_a_layer(3) == expected and random.getstate() == state
    monkeypatch.setattr(home, "python_random", random.Random(0))
    with pytest.raises(MissingInternal, match=name):
        seed_of_a_layer(3)
