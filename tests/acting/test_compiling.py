import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.acting import xla_cache
from tfagents_lite.acting.compiling import compile_call
from tfagents_lite.errors import SettingError, TrainingWarning

SPECS = [tf.TensorSpec([2], tf.float32)]


@pytest.mark.parametrize(("eager", "xla"), [(True, False), (False, False), (False, True)])
def test_a_call_reads_and_writes_live_variables_and_keeps_no_view_of_its_input(eager, xla):
    total, last = tf.Variable([1.0, 2.0]), tf.Variable([0.0, 0.0])
    call = compile_call(lambda x: [total.assign_add(x) + 0, last.assign(x) + 0], SPECS, eager, xla)
    array = np.float32([10, 20])
    assert call(array)[0].numpy().tolist() == [11, 22]
    total.assign([0.0, 1.0])
    assert call(array)[0].numpy().tolist() == [10, 21]
    array[:] = 0
    assert last.numpy().tolist() == [10, 20]


def test_an_operation_that_xla_lacks_is_named_with_a_way_out():
    def function(x):
        return [tf.strings.to_number(tf.strings.as_string(x))]

    with pytest.raises(SettingError, match=r"AsString.*run_eagerly=True"):
        compile_call(function, SPECS, eager=False)(np.float32([1, 2]))


@pytest.fixture
def program(monkeypatch):
    """Compiles and runs a new program, with those of other tests left out of the count."""
    monkeypatch.setattr(xla_cache, "_in_use", weakref.WeakSet())
    monkeypatch.setattr(xla_cache, "_held", 0)
    monkeypatch.setattr(xla_cache, "MIN_DROPPED", 3)

    def make():
        total = tf.Variable([0.0, 0.0])
        call = compile_call(lambda x: [total.assign_add(x * x) + 0], SPECS, eager=False)
        call(np.float32([1, 2]))
        return call

    return make


def code_maps():
    rows = map(str.split, Path("/proc/self/maps").read_text().splitlines())
    return sum("x" in row[1] and ".so" not in row[-1] for row in rows)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropped_programs_are_freed_and_the_rest_go_on(program):
    kept, counts = program(), []
    for _ in range(4):
        program()
        counts.append(code_maps())
    assert counts[0] < counts[1] < counts[2]
    assert counts[3] < counts[0]
    assert kept(np.float32([1, 2]))[0].numpy().tolist() == [2, 8]


def test_nothing_is_freed_while_the_users_code_runs_and_a_warning_says_so(program, monkeypatch):
    monkeypatch.setattr(xla_cache, "TOO_MANY", 5)
    queue = tf.queue.FIFOQueue(1, tf.int32)
    thread = threading.Thread(target=tf.function(queue.dequeue).get_concrete_function())
    thread.start()
    try:
        with pytest.warns(TrainingWarning, match="5 compiled programs.*Drop the agents"):
            for _ in range(5):
                program()
    finally:
        queue.enqueue(0)
        thread.join()
