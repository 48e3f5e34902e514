import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, threading, time
from tfagents_lite.system.quiet import quiet_stderr

def work(seconds):
    with quiet_stderr():
        with quiet_stderr():
            time.sleep(seconds)
        os.write(2, b"native ")
        sys.stderr.write("python ")
        sys.stderr.flush()

threads = [threading.Thread(target=work, args=[seconds]) for seconds in (0.05, 0.1)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
os.write(2, f"after {sys.stderr.fileno()} {sys.stderr.name}".encode())
"""


@pytest.mark.parametrize("flag", ["-E", "-u"])
def test_overlapping_threads_lose_only_native_output(flag):
    result = subprocess.run([sys.executable, flag, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stderr == "python python after 2 <stderr>"
