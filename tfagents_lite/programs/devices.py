"""Starting TensorFlow's devices, and saying what they are."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import re
import threading
from pathlib import Path

import numpy as np
import tensorflow as tf

_FLAGS = "TF_XLA_FLAGS"
_CODE_VARIABLES = (_FLAGS, "XLA_FLAGS", "TF_NUM_INTRAOP_THREADS", "TF_ENABLE_ONEDNN_OPTS")
_one_thread = threading.Lock()


def start(xla_flags: str) -> None:
    """TensorFlow reads its flags once, as it first looks for devices. Children do not get these."""
    with _one_thread:
        own = os.environ.get(_FLAGS, "")
        names_a_file = own.strip() and not own.strip().startswith("-")
        if not names_a_file:
            os.environ[_FLAGS] = f"{xla_flags} {own}".strip()  # the user's come later, and so win
        try:
            _take_gpu_memory_as_needed()
            tf.config.list_logical_devices()
        finally:
            del os.environ[_FLAGS]
            os.environ.update({_FLAGS: own} if own else {})


def _take_gpu_memory_as_needed() -> None:
    """TensorFlow would reserve all of it. To hide the GPUs would deny them to later agents too."""
    config, gpus = tf.config.experimental, tf.config.get_visible_devices("GPU")
    choices = (config.get_memory_growth, tf.config.get_logical_device_configuration)
    if all(chosen(gpu) is None for gpu in gpus for chosen in choices):
        with contextlib.suppress(RuntimeError):  # it has already started
            for gpu in gpus:
                config.set_memory_growth(gpu, True)


@functools.cache
def describe() -> str:
    """All but the graph that machine code depends on."""
    processor = [platform.platform(), str(np.show_config("dicts").get("SIMD Extensions"))]
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text()
        processor += sorted(set(re.findall(r"^(?:model name|flags|Features).*", lines, re.M)))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = cores, tf.config.threading.get_intra_op_parallelism_threads()
    flags = [os.environ.get(name) for name in _CODE_VARIABLES]
    build = (
        tf.version.VERSION,
        tf.version.GIT_VERSION,
        sorted(tf.sysconfig.get_build_info().items()),
    )
    models = [
        (device.name, sorted(tf.config.experimental.get_device_details(device).items()))
        for device in tf.config.get_visible_devices()
    ]
    return repr([processor, threads, flags, build, models])
