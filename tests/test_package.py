import subprocess
import sys

import pytest

import tfagents_lite as tfl
from tfagents_lite import errors

IMPORT_AND_COMPARE = """
import logging, os, random, signal, sys, warnings
import numpy

def global_state():
    return (
        dict(os.environ), list(sys.path), list(warnings.filters), random.getstate(),
        numpy.random.get_state()[1].tolist(), numpy.geterr(), list(logging.root.handlers),
        logging.root.level, signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM),
    )

before = global_state()
import tfagents_lite as tfl
tfl.schedules, tfl.errors, dir(tfl)
assert global_state() == before
assert "gymnasium" not in sys.modules
tfl.load_policy, tfl.History, tfl.spaces, tfl.envs, tfl.TensorFlowEnv
import tfagents_lite.experiments.running.job_runner
heavy = {"tensorflow", "keras", "matplotlib", "ray", "tensorboard"} & set(sys.modules)
assert not heavy, heavy

# What these libraries do as they load is their affair; the rest of the package must add nothing.
import tensorflow, keras, absl.flags
before, flags = global_state(), set(absl.flags.FLAGS)
for name in tfl.__all__:
    getattr(tfl, name)
assert global_state() == before
assert set(absl.flags.FLAGS) == flags and not absl.flags.FLAGS.is_parsed()
tensorflow.config.threading.set_intra_op_parallelism_threads(3)  # raises if TensorFlow has started
"""


def test_importing_is_lazy_and_changes_no_global_state():
    command = [sys.executable, "-c", IMPORT_AND_COMPARE]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'A3C'"):
        _ = tfl.A3C


def test_one_base_class_catches_every_error():
    kinds = [getattr(errors, name) for name in errors.__all__ if name != "TrainingWarning"]
    assert all(issubclass(kind, errors.Error) for kind in kinds)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'needs matplotlib.*pip install ".\[plot\]"'):
        errors.import_extra("matplotlib.pyplot", "plot")
