"""Workers and comparisons on a real Ray cluster: two nodes that use the loopback address only."""

import os
import secrets
import tempfile

import numpy as np
import psutil
import pytest

import tfagents_lite as tfl
from tests.experiments.test_solving import Match
from tests.training.clockwork import RETURN, Clock, Tally
from tests.training.sources.worker_envs import (
    Remote,
    assert_all_gone,
    experience_and_weights,
    order,
    reported,
)
from tfagents_lite.cli.main import main
from tfagents_lite.errors import SettingError, TrainingWarning, WorkerError
from tfagents_lite.training.sources import hosts

pytestmark = pytest.mark.long
LOOPBACK = "127.0.0.1"
SMALL = {"seed": 5, "hidden": (8,), "n_envs": 2, "rollout_length": 5}


def keep_ray_on_this_machine(patch, folder, root):
    variables = {
        # Otherwise Ray swaps 127.0.0.1 for the address that a route to a public DNS server uses.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_AUTO_CONNECT": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),  # or Ray writes one into the home folder
        "RAY_TMPDIR": folder,
        "RAY_enable_worker_prestart": "0",
        "PYTHONPATH": str(root),
    }
    for name, value in variables.items():
        patch.setenv(name, value)
    ray = pytest.importorskip("ray")
    # These raise if a release of Ray renames them, and then no cluster starts.
    patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    # Even with the dashboard and usage statistics off, this server asks the cloud providers'
    # metadata addresses where it is running, and reports that statistics are off.
    patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    # A TPU would be looked up at a metadata address too.
    patch.setattr(
        "ray._private.resource_and_label_spec.ResourceAndLabelSpec._get_current_node_accelerator",
        staticmethod(lambda *_: (None, 0)),
    )
    return ray


@pytest.fixture(scope="module")
def cluster(request):
    # Not pytest's folder, whose path is too long for Unix sockets.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        ray = keep_ray_on_this_machine(patch, folder, request.config.rootpath)
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        node = {"node_ip_address": LOOPBACK, "num_cpus": 1, "object_store_memory": 80 * 2**20}
        node |= {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        try:
            for _ in range(2):
                cluster.add_node(**node)
            ray.init(cluster.address, _node_ip_address=LOOPBACK, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def shared(cluster, tmp_path_factory):
    folder, learner = tmp_path_factory.mktemp("orders"), os.getpid()

    def make(**settings):
        return tfl.A2C(lambda: Remote(folder, learner), **SMALL, **settings)

    with make(workers=2, worker_backend="ray") as agent:
        yield agent, folder, experience_and_weights(agent, 200), make


def test_ray_workers_collect_the_same_experience_and_learn_the_same_weights(shared):
    _, _, on_ray, make = shared
    for theirs, ours in zip(on_ray, experience_and_weights(make(), 200), strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)


def test_the_workers_are_on_two_nodes_and_everything_stays_on_loopback(shared):
    workers = [psutil.Process(pid) for pid in reported(shared[1], "made")]
    assert len({worker.ppid() for worker in workers}) == 2
    assert not any("libtensorflow" in area.path for w in workers for area in w.memory_maps())
    addresses = set()
    for process in psutil.Process().children(recursive=True):
        for connection in process.net_connections() if process.is_running() else ():
            addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
    assert {address.removeprefix("::ffff:") for address in addresses} - {"::1"} == {LOOPBACK}


def test_a_worker_killed_mid_rollout_is_replaced(shared):
    agent, folder, _, _ = shared
    order(folder, "once", "die")
    steps = agent.steps
    with pytest.warns(TrainingWarning, match=r"died.*restart 1 of"):
        agent.fit(200, verbose=0)
    assert agent.steps == steps + 200
    assert len(reported(folder, "made")) == 3
    assert all(np.isfinite(weight).all() for weight in agent.network.get_weights())


def test_an_environments_error_arrives_with_its_traceback_and_ends_the_actors(shared):
    agent, folder, _, _ = shared
    order(folder, "once", "raise")
    with pytest.raises(KeyError, match="no such valve") as caught:
        agent.fit(100, verbose=0)
    assert "in _obey" in str(caught.value.__cause__)
    assert len(reported(folder, "closed")) == 2
    assert_all_gone(folder)


def test_a_hanging_actor_times_out(shared, monkeypatch):
    agent, folder, _, _ = shared
    agent.fit(10, verbose=0)
    monkeypatch.setattr(agent._runtime.source, "_timeout", 1.0)
    monkeypatch.setattr("tfagents_lite.training.sources.hosts.CLOSE_SECONDS", 0.5)
    order(folder, "once", "hang")
    with pytest.raises(WorkerError, match="worker_timeout"):
        agent.fit(100, verbose=0)
    assert_all_gone(folder)


def test_compare_on_ray_scores_as_it_does_here(shared):
    shared[0].close()
    options = {"steps": 20, "seeds": [1], "episodes": 3, "presets": False, "verbose": False}
    options |= {"hidden": (), "n_envs": 2, "rollout_length": 5, "run_eagerly": True}
    on_ray = tfl.compare("A2C", "CartPole-v1", backend="ray", **options)
    here = tfl.compare("A2C", "CartPole-v1", processes=0, **options)
    assert list(on_ray["A2C", "CartPole-v1"].scores) == list(here["A2C", "CartPole-v1"].scores)


def test_tune_runs_on_ray(shared):
    options = {"steps": 10, "trials": 2, "seeds": 1, "episodes": 1, "run_eagerly": True}
    result = tfl.tune(
        Tally, Clock, space={"gamma": (0.5, 1)}, backend="ray", processes=1, **options
    )
    assert (len(result.study.trials), result.score) == (2, RETURN)


def test_solve_races_on_ray(shared):
    shared[0].close()
    result = tfl.solve(Match, steps=40_000, backend="ray", verbose=0)
    assert len(result.candidates) == 2 and all(own.steps for own in result.candidates)
    assert result.steps <= 40_000 and result.scores["policy"].mean == 5


def test_after_ray_has_shut_down_none_is_started_and_the_flag_joins_again(
    shared, cluster, tmp_path, monkeypatch
):
    import ray

    agent = shared[0]
    agent.fit(10, verbose=0)
    ray.shutdown()
    for _ in range(2):  # with actors of the old session, and with none
        with pytest.raises(SettingError, match=r"ray\.init"):
            agent.fit(10, verbose=0)
    assert not ray.is_initialized()

    started = []
    monkeypatch.setitem(hosts.HOSTS, "ray", lambda: started.append(1) or hosts.RayHost())
    monkeypatch.chdir(tmp_path)
    flags = f"--agent=A2C --env=CartPole-v1 --steps=40 --workers=2 --ray_address={cluster.address}"
    assert main(["train", *flags.split()]) == 0
    assert len(started) == 2
