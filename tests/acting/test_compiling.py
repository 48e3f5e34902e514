import numpy as np
import pytest
import tensorflow as tf

from tfagents_lite.acting.compiling import compile_call
from tfagents_lite.errors import SettingError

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
