"""TensorFlow's own configuration, with stand-ins for the GPUs that it finds."""

import os

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tfagents_lite.programs import devices

GPUS = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in range(2)]


@pytest.fixture
def unstarted(monkeypatch):
    """Gives what TensorFlow would have started with: its GPU options, and its XLA flags."""
    fresh, started = context.Context(), []
    fresh.list_physical_devices()
    fresh._physical_devices += GPUS
    fresh._visible_device_list += GPUS
    fresh._memory_growth_map = dict.fromkeys(GPUS)
    fresh.list_logical_devices = lambda device_type: started.extend(
        [fresh.config.gpu_options, os.environ.get("TF_XLA_FLAGS")]
    )
    monkeypatch.setattr(context, "context", lambda: fresh)
    return started


def test_gpu_memory_is_taken_as_it_is_needed(unstarted):
    devices.start("")
    assert unstarted[0].allow_growth and unstarted[0].visible_device_list == "0,1"


def test_the_users_own_choice_of_growth_stands(unstarted):
    for gpu in GPUS:
        tf.config.experimental.set_memory_growth(gpu, False)
    devices.start("")
    assert not unstarted[0].allow_growth


def test_the_users_own_limit_stands(unstarted):
    tf.config.set_logical_device_configuration(GPUS[1], [tf.config.LogicalDeviceConfiguration(64)])
    devices.start("")
    assert unstarted[0].experimental.virtual_devices[1].memory_limit_mb == [64]


def test_it_is_no_error_that_tensorflow_has_started(unstarted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(context.context(), "_context_handle", object())
        devices.start("")
    assert not unstarted[0].allow_growth


@pytest.mark.parametrize(
    ("own", "read"), [(None, "--ours"), ("--own", "--ours --own"), ("flags.txt", "flags.txt")]
)
def test_the_users_own_flags_are_kept(unstarted, monkeypatch, own, read):
    monkeypatch.setattr(os, "environ", {"TF_XLA_FLAGS": own} if own else {})
    devices.start("--ours")
    assert unstarted[1] == read and os.environ.get("TF_XLA_FLAGS") == own


def test_machine_code_depends_on_the_model_of_gpu(unstarted, monkeypatch):
    def described(**details):
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
        return devices.describe.__wrapped__()

    one = described(device_name="T4", compute_capability=(7, 5))
    assert one == described(compute_capability=(7, 5), device_name="T4")
    assert one != described(device_name="A100", compute_capability=(8, 0))
