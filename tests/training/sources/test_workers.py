"""Rollout workers in local processes."""

import functools
import os
import signal
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest

import tfagents_lite as tfl
from tests.training.sources.worker_envs import (
    Remote,
    assert_all_gone,
    experience_and_weights,
    order,
    reported,
    running,
    wait_until,
)
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning, WorkerError

SMALL = {"seed": 5, "hidden": (8,), "normalize_observations": True}
CASES = {
    # Three copies, so that two workers have unequal shares.
    "A2C": (
        lambda: gymnasium.make("Pendulum-v1", max_episode_steps=7),
        {"n_envs": 3, "rollout_length": 5, "recurrent": "gru", "recurrent_units": (4,)},
    ),
    "DQN": (
        "Taxi-v4",
        {"n_envs": 2, "train_every": 4, "learning_starts": 16, "buffer_size": 400, "batch_size": 8},
    ),
}


@functools.cache
def run(name, workers):
    env, settings = CASES[name]
    with getattr(tfl, name)(env, **SMALL, **settings, workers=workers) as agent:
        return experience_and_weights(agent, 240)


@pytest.mark.parametrize(("name", "workers"), [("DQN", 1), ("DQN", 2), ("A2C", 2)])
@pytest.mark.long
def test_workers_collect_the_same_experience_and_learn_the_same_weights(name, workers):
    for theirs, ours in zip(run(name, workers), run(name, 0), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)


@pytest.mark.long
def test_workers_take_up_a_changed_setting_in_mid_episode():
    def lengths(workers):
        settings = {"n_envs": 2, "learning_rate": 0.0, "epsilon": 1.0, "workers": workers}
        with tfl.NStepQ("CartPole-v1", **SMALL, **settings) as agent:
            agent.fit(16, verbose=0)
            agent.configure(epsilon=0.0, temperature=1e-9)
            return agent.fit(200, verbose=0).episode_lengths.tolist()

    assert lengths(1) == lengths(0)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder, learner = tmp_path_factory.mktemp("orders"), os.getpid()
    options = {"n_envs": 2, "rollout_length": 5, "workers": 2, "worker_restarts": 2}
    agent = tfl.A2C(lambda: Remote(folder, learner), **SMALL, **options, info_keys=["tensorflow"])
    return agent, folder


@pytest.fixture
def remote(shared):
    """An agent with two workers running, and the folder that its environments watch."""
    agent, folder = shared
    for path in folder.iterdir():
        path.unlink()
    with agent:
        agent.fit(10, verbose=0)
        yield shared
    assert_all_gone(folder)


def assert_usable(agent, folder):
    (folder / "always").unlink(missing_ok=True)
    agent.save(folder / "kept.agent")
    assert all(np.isfinite(weight).all() for weight in agent.network.get_weights())


def test_workers_import_no_tensorflow_and_close_their_environments(remote):
    agent, folder = remote
    assert set(agent.fit(60, verbose=0).episode_info["tensorflow"]) == {0.0}
    workers = reported(folder, "made")
    assert len(running(workers)) == 2
    agent.close()
    assert not running(workers)
    assert reported(folder, "closed") == workers


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("raise", KeyError, "no such valve"),
        ("unpicklable", WorkerError, "Unpicklable: the rig is on fire"),
        ("nan", EnvError, r"environment \d\), step \d+: observation contains NaN"),
    ],
)
def test_an_environments_error_reaches_the_caller_with_its_traceback(remote, text, kind, message):
    agent, folder = remote
    order(folder, "once", text)
    with pytest.raises(kind, match=message) as caught:
        agent.fit(100, verbose=0)
    assert text == "nan" or 'worker_envs.py", line' in str(caught.value.__cause__)
    assert not running(reported(folder, "made"))
    assert reported(folder, "closed") == reported(folder, "made")
    assert_usable(agent, folder)


def test_a_worker_killed_mid_rollout_is_replaced_and_starts_new_episodes(remote):
    agent, folder = remote
    order(folder, "once", "die")
    with pytest.warns(TrainingWarning, match=r"died \(signal 9\).*restart 1 of 2"):
        history = agent.fit(200, verbose=0)
    assert len(reported(folder, "made")) == 3
    # An abandoned episode that ran on into a new one would pass the time limit of 11.
    assert len(history.episode_lengths) >= 16
    assert history.episode_lengths.max() == 11
    assert_usable(agent, folder)


def test_workers_that_keep_dying_end_the_fit(remote):
    agent, folder = remote
    order(folder, "always", "die")
    steps = agent.steps
    with pytest.warns(TrainingWarning) as warned, pytest.raises(WorkerError, match="used up"):
        agent.fit(100, verbose=0)
    assert (len(warned), agent.steps) == (2, steps)
    assert_usable(agent, folder)


def test_a_hanging_environment_times_out_and_its_simulator_ends_too(remote):
    agent, folder = remote
    agent._runtime.source._timeout = 1.0  # from now on, as starting may be slow
    order(folder, "once", "hang")
    with pytest.raises(WorkerError, match="worker_timeout=1 seconds"):
        agent.fit(100, verbose=0)
    assert_all_gone(folder)
    assert_usable(agent, folder)


def test_ctrl_c_ends_the_workers_and_training_can_go_on(remote):
    agent, folder = remote

    def press_ctrl_c():
        wait_until(lambda: reported(folder, "simulator"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    order(folder, "once", "hang")
    threading.Thread(target=press_ctrl_c, daemon=True).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.fit(100, verbose=0)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_all_gone(folder)
    assert reported(folder, "closed") == reported(folder, "made")
    steps = agent.steps
    agent.fit(10, verbose=0)
    assert agent.steps == steps + 10


def test_what_workers_cannot_run_is_refused_at_construction():
    lock = threading.Lock()
    refused = {
        "cannot be sent to workers": (lambda: lock and gymnasium.make("CartPole-v1"), {}),
        "pass an id or a factory": (gymnasium.make("CartPole-v1"), {}),
        "use workers=0": ("tf/CartPole-v1", {}),
        "needs n_envs of at least": ("CartPole-v1", {"n_envs": 1}),
    }
    for message, (env, settings) in refused.items():
        with pytest.raises(SettingError, match=message):
            tfl.A2C(env, workers=2, **settings)


# As users write it: TensorFlow imported, a class and an id of its own, and no __main__ guard.
USER_CODE = """
import os, gymnasium, tensorflow, tfagents_lite as tfl
from tests.training.sources.worker_envs import Remote

class Mine(Remote):
    pass

gymnasium.register("Mine-v0", Mine, kwargs={{"folder": {folder!r}, "learner": os.getpid()}})
agent = tfl.A2C(
    lambda: gymnasium.make("Mine-v0"), workers=2, n_envs=2, hidden=(), info_keys=["tensorflow"]
)
assert set(agent.fit(60, verbose=0).episode_info["tensorflow"]) == {{0.0}}
"""


@pytest.mark.long
def test_a_script_starts_workers_that_do_not_outlive_it_even_if_it_is_killed(tmp_path, request):
    script = tmp_path / "train.py"
    hang = f"open({str(tmp_path / 'once')!r}, 'w').write('hang')\nagent.fit(1000, verbose=0)\n"
    script.write_text(USER_CODE.format(folder=str(tmp_path)) + hang)
    environment = {**os.environ, "PYTHONPATH": str(request.config.rootpath)}
    with subprocess.Popen([sys.executable, script], env=environment) as learner:
        try:
            wait_until(lambda: reported(tmp_path, "simulator") or learner.poll() is not None, 300)
            assert learner.poll() is None
        finally:
            learner.kill()
    assert_all_gone(tmp_path)
    assert reported(tmp_path, "closed") == reported(tmp_path, "made")


@pytest.mark.long
def test_a_notebook_starts_workers_that_end_with_it(tmp_path, request):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    cell = nbformat.v4.new_code_cell(USER_CODE.format(folder=str(tmp_path)))
    nbclient.NotebookClient(
        nbformat.v4.new_notebook(cells=[cell]),
        timeout=300,
        resources={"metadata": {"path": str(request.config.rootpath)}},
    ).execute()
    assert len(reported(tmp_path, "made")) == 2
    assert_all_gone(tmp_path)
