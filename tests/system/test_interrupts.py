import os
import signal
import time

import pytest

from tfagents_lite.system.interrupts import Interrupts


def test_ctrl_c_during_a_compile_is_answered_before_it_ends(capsys):
    def compile_():
        os.kill(os.getpid(), signal.SIGINT)
        for _ in range(1000):
            if "Stopping as soon as" in capsys.readouterr().err:
                return "answered"
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), Interrupts().installed() as interrupts, interrupts:
        result = interrupts.compiling(compile_)
    assert result == "answered"
