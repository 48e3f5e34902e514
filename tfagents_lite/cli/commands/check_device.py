"""usage: tfagents-lite check-device

Trains, saves, loads and exports each agent on the device that it finds, and prints a table to send
with a report. The exit status is 1 if any of them failed.
"""

from __future__ import annotations

import platform
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite import agents
from tfagents_lite.cli import hyperparameters, parsing
from tfagents_lite.errors import first_line
from tfagents_lite.settings import checks

TASKS = ("Pendulum-v1", "tf/Pendulum-v1", "tfl/Beacon-v0")


def run(line: parsing.CommandLine) -> int:
    line.text("agent", ",".join(agents.__all__), "names, with commas")
    line.text("env", ",".join(TASKS), "ids, with commas")
    line.value("steps", 2000, "how many to time", checks.integer())
    line.parse()
    gpus, failures = tf.config.list_physical_devices("GPU"), 0
    names = [tf.config.experimental.get_device_details(x).get("device_name", x.name) for x in gpus]
    print(f"{platform.platform()}, TensorFlow {tf.__version__}, Keras {keras.__version__}")
    print(f"GPUs: {', '.join(names) or 'none'}")
    for env in line["env"].split(","):
        for cls in hyperparameters.agent_classes(line["agent"]):
            if "Beacon" in env and cls in (agents.SAC, agents.SHAC, agents.TD3):
                continue  # they cannot point at a map
            for device in ["cpu", "gpu"][: 1 + bool(gpus)]:
                try:
                    outcome = _trial(cls, env, device, line["steps"])
                except Exception as error:
                    outcome = f"FAILED: {type(error).__name__}: {first_line(error)}"
                    failures += 1
                print(f"{cls.__name__:<10} {env:<16} {device}  {outcome}", flush=True)
    return int(failures > 0)


def _trial(cls: Any, env: str, device: str, steps: int) -> str:
    began = time.perf_counter()
    with cls(env, seed=0, device=device) as agent, tempfile.TemporaryDirectory() as folder:
        agent.fit(512, verbose=0)
        started, before = time.perf_counter(), agent.steps
        agent.fit(steps, verbose=0)
        speed = (agent.steps - before) / (time.perf_counter() - started)
        agent.evaluate(episodes=1)
        agent.export(Path(folder, "policy.tflite"))
        agent.save(path := Path(folder, "agent"))
        agents.load(path, device="cpu").close()
    return f"start-up {started - began:5.1f} s, {speed:9,.0f} steps a second"
