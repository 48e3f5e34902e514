"""Each agent learns a real task, compiled as for users."""

import json
import os
import subprocess
import sys

import pytest

from tests.agents import learning


@pytest.fixture(scope="module")
def trained():
    """In one other process, since conftest.py has switched XLA's optimisations off in this one."""
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, learning.__file__, "0"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("case", learning.CASES)
def test_it_learns(case, trained):
    scores = dict(map(json.loads, trained.stdout.splitlines()))
    assert case in scores, trained.stderr
    assert scores[case][-1] >= learning.CASES[case][2].goal, scores[case]
