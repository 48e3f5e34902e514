import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.programs import graphs
from tfagents_lite.programs.compiling import Compiler, shared_litert, trace
from tfagents_lite.programs.litert import open_model

SPECS = [tf.TensorSpec([2], tf.float32)]


@pytest.mark.parametrize(("eager", "xla"), [(True, False), (False, False), (False, True)])
def test_a_call_reads_and_writes_live_variables_and_keeps_no_view_of_its_input(eager, xla):
    total, last = tf.Variable([1.0, 2.0]), tf.Variable([0.0, 0.0])
    call = Compiler(eager).compile(
        None, lambda x: [total.assign_add(x) + 0, last.assign(x) + 0], SPECS, xla
    )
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
        Compiler().compile(None, function, SPECS)(np.float32([1, 2]))


def test_a_graph_is_named_by_what_it_computes_and_not_by_its_labels():
    def name(scope, factor):
        def function(x):
            with tf.name_scope(scope):
                return tf.cond(x[0] > 0, lambda: x * factor, lambda: x)

        return graphs.canonical(trace(function, SPECS))[-1].signature.name

    assert name("dense_1", 2.0) == name("dense_7", 2.0) != name("dense_1", 3.0)


def test_writes_are_found_inside_loops_unless_they_are_vouched_for():
    variables, found = [tf.Variable(0.0) for _ in range(4)], []

    def body(i):
        tf.cond(i > 0, lambda: variables[1].assign_add(variables[3]), lambda: 0.0)
        with tf.name_scope(graphs.VOUCHED):
            variables[2].assign(1.0)
        return [i + 1]

    def function():
        variables[0].assign(2.0)
        tf.while_loop(lambda i: i < 3, body, [0])
        found.extend(map(id, graphs.written(variables)))

    trace(function, [])
    assert found == [id(variables[0]), id(variables[1])]


def test_litert_opens_a_model_with_int64_constants_in_silence(capfd):
    def gather(x):
        return tf.concat([tf.gather(x, np.arange(n, 0, -1)) + np.ones(n) for n in range(2, 9)], 0)

    specs = [tf.TensorSpec([9], name="input_0")]
    content = shared_litert(trace(gather, specs), specs)
    capfd.readouterr()
    open_model(content, xnnpack=False)
    assert not capfd.readouterr().err
