"""Runs that are killed, interrupted and resumed."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfagents_lite as tfl
from tests.training.clockwork import Clock, episode_ends
from tfagents_lite.cli import cluster
from tfagents_lite.cli.main import main

ROOT = Path(__file__).parents[2]
FLAGS = [
    "--agent=tests.training.clockwork:Tally",
    "--env=tests.training.clockwork:TensorClock",
    "--steps=1e12",
]


class Terminating(Clock):
    """Sends SIGTERM in the middle of a rollout."""

    def step(self, action):
        if self.t == 6:
            signal.raise_signal(signal.SIGTERM)
        return super().step(action)


def stop(arguments, run, beyond, number):
    """Signal the script once its log has passed a step. Returns its status and output."""
    environment = {n: v for n, v in os.environ.items() if not n.startswith("TF_")}
    command = [sys.executable, "scripts/train.py", *arguments]
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            deadline = time.monotonic() + 300
            while logged_steps(run) <= beyond:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            process.send_signal(number)
            output = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    return process.returncode, output.splitlines()


def logged_steps(run):
    try:
        lines = (run / "metrics.csv").read_text().split("\n")[1:-1]
    except FileNotFoundError:
        return 0
    return int(lines[-1].partition(",")[0]) if lines else 0


@pytest.mark.long
def test_a_killed_run_resumes_into_one_log_and_ctrl_c_saves_it(tmp_path):
    run = tmp_path / "run"
    flags = [*FLAGS, f"--log_dir={run}", "--checkpoint_every=20000", "--evaluate_every=1000"]
    flags.append("--episodes=1")
    stop(flags, run, 20_000, signal.SIGKILL)
    assert tfl.load(run / "last.agent").steps % 20_000 == 0
    status, lines = stop([*flags, "--resume"], run, logged_steps(run), signal.SIGINT)
    steps = tfl.load(run / "last.agent").steps
    assert status == 130
    assert [line.split()[0][:5] for line in lines] == ["Tally", "Saved", "To", "Stopp"], lines
    assert tfl.History.read(run).episode_steps.tolist() == episode_ends(steps)
    events = EventAccumulator(str(run), {"scalars": 0}, purge_orphaned_data=False).Reload()
    logged = [event.step for event in events.Scalars("train/rollouts")]
    assert logged == [*range(1000, steps, 1000), steps]
    assert (np.diff([event.step for event in events.Scalars("episode/return")]) > 0).all()


def test_sigterm_saves_and_prints_a_command_that_goes_on(tmp_path, capsys):
    env = "--env=tests.cli.test_signals:Terminating"
    handler = signal.getsignal(signal.SIGTERM)
    assert main(["train", FLAGS[0], env, "--steps=50", f"--log_dir={tmp_path}"]) == 143
    assert tfl.load(tmp_path / "last.agent").steps == 10
    assert signal.getsignal(signal.SIGTERM) is handler
    again = capsys.readouterr().err.partition("To go on: tfagents-lite ")[2].splitlines()[0]
    assert main(shlex.split(again.replace(env, "--env=tests.training.clockwork:Clock"))) == 0
    assert tfl.load(tmp_path / "last.agent").steps == 50


def test_ray_does_not_displace_the_handler(monkeypatch):
    def displace(**_):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(init=displace, shutdown=displace))
    ours = signal.getsignal(signal.SIGTERM)
    with cluster.joined("auto"):
        assert signal.getsignal(signal.SIGTERM) is ours
    assert signal.getsignal(signal.SIGTERM) is ours
