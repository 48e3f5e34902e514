"""What only a fresh process can show. One process serves every test, since it takes seconds."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import json, os, sys, warnings
sys.modules["ai_edge_litert"] = None
from concurrent.futures import ThreadPoolExecutor
import numpy as np, tensorflow as tf
import tfagents_lite as tfl

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

def train(device):
    with tf.device(device):
        agent = tfl.A2C("CartPole-v1", hidden=(4,), n_envs=2, rollout_length=2, seed=0)
    before = agent.network.get_weights()[0]
    agent.fit(8, verbose=0)
    agent.act(np.zeros(4)), agent.value(np.zeros(4))
    weight = agent.network.weights[0]
    return weight.value.device[-5:], before.tolist(), weight.numpy().tolist()

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    runs = [train("CPU:1")]
    said = [str(w.message) for w in caught if w.category is tfl.errors.TrainingWarning]
    with ThreadPoolExecutor(2) as pool:
        runs += pool.map(train, ["CPU:0", "CPU:0"])
print(json.dumps({"warnings": said, "runs": runs}))
"""


@pytest.fixture(scope="module")
def outcome():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.long
def test_training_does_without_litert_with_one_warning(outcome):
    (litert,) = outcome["warnings"]
    assert "LiteRT cannot be imported" in litert
    _, before, after = outcome["runs"][0]
    assert before != after


@pytest.mark.long
def test_an_agent_stays_on_its_device(outcome):
    assert [run[0] for run in outcome["runs"]] == ["CPU:1", "CPU:0", "CPU:0"]


@pytest.mark.long
def test_two_threads_train_as_one_does(outcome):
    alone, *threaded = (run[1:] for run in outcome["runs"])
    assert threaded == [alone, alone]
