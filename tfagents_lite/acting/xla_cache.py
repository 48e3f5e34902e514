"""Freeing compiled code, which TensorFlow keeps even after its function is gone.

A program takes megabytes and hundreds of the 65,530 memory maps that Linux allows a process. Each
device holds its programs in one resource, which can only be destroyed whole. Those that are still
in use are then compiled again at their next call.
"""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
import warnings
import weakref
from typing import Any

import tensorflow as tf

from tfagents_lite.errors import TrainingWarning
from tfagents_lite.system.quiet import quiet_stderr

MIN_DROPPED, TOO_MANY = 12, 64
# TensorFlow's Hash64 of the mangled C++ name of DeviceCompiler<LocalExecutable, LocalClient>.
_CACHE_TYPE = 0x6B406BD7CBE180FF

_guard = threading.Lock()
_in_use: weakref.WeakSet[threading.Lock] = weakref.WeakSet()
_held = 0


def register() -> threading.Lock:
    """For a new program: the lock to hold while it runs. Dropping the lock drops the program."""
    global _held
    with _guard:
        if _held and not _held % MIN_DROPPED:
            gc.collect()  # an agent is a reference cycle
        if _held - len(_in_use) >= max(MIN_DROPPED, len(_in_use) // 2) and _empty():
            _held = len(_in_use)
        _held += 1
        if _held == TOO_MANY:
            warnings.warn(
                f"This process holds {TOO_MANY} compiled programs, and can run out of memory maps "
                "at a few hundred or fewer. Drop the agents that you no longer need (save them "
                "first), or train them in separate processes.",
                TrainingWarning,
                stacklevel=2,
            )
        _in_use.add(lock := threading.Lock())
    return lock


def drop_stack_traces(concrete: Any, context: Any) -> None:
    """XLA never frees a function's graph, which is mostly stack traces. A definition has none."""
    called = concrete.graph.as_graph_def().library.function
    bodies = [f for f in called if not f.signature.name.startswith("__")]  # no shared tf.function
    for definition in (*bodies, concrete.function_def):
        context.remove_function(definition.signature.name)
        context.add_function_def(definition)


def _empty() -> bool:
    emptied = False
    with contextlib.ExitStack() as paused:
        for lock in list(_in_use):
            paused.enter_context(lock)
        # The user's own programs are in the same cache, and must not go while they run.
        places = [frame.f_globals.get("__name__", "") for frame in sys._current_frames().values()]
        if any(place.startswith("tensorflow.") for place in places):
            return False
        for device in tf.config.list_logical_devices():
            name = f"/job:localhost/replica:0/task:0{device.name}"
            proto = tf.make_tensor_proto(0)
            proto.dtype = tf.resource.as_datatype_enum
            proto.resource_handle_val.add(
                device=name,
                container="localhost",
                name="xla_device_compiler",
                hash_code=_CACHE_TYPE,
            )
            # A device that has compiled nothing has no cache, and says so on stderr.
            with tf.device(name), quiet_stderr(), contextlib.suppress(tf.errors.OpError):
                handle = tf.io.parse_tensor(proto.SerializeToString(), tf.resource)
                tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=False)
                emptied = True
    return emptied
