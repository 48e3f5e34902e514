"""With a stand-in for a GPU: the CPU, under a name of its own."""

import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.training.clockwork import Clock, Tally, TensorClock
from tfagents_lite.cli.main import main
from tfagents_lite.errors import SettingError

GPU = "/job:localhost/device:CPU:0"
VECTOR, PICTURE = spaces.Box(0, 1, (3,)), spaces.Dict(view=spaces.Box(0, 255, (8, 8, 1), np.uint8))


@pytest.fixture
def gpu(monkeypatch):
    found = [types.SimpleNamespace(name=GPU)]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: found)
    monkeypatch.setattr("tfagents_lite.agents.core.placing.tf.device", scope := Scopes())
    return scope


class Scopes(list):
    real = staticmethod(tf.device)

    def __call__(self, name):
        self.append(name)
        return self.real(name)


@pytest.mark.parametrize(
    ("space", "settings", "wanted"),
    [
        (VECTOR, {}, False),
        (PICTURE, {}, True),
        (VECTOR, {"hidden": (512,)}, True),
        (VECTOR, {"device": "gpu"}, True),
        (PICTURE, {"device": "cpu"}, False),
    ],
)
def test_only_heavy_work_goes_to_a_gpu(gpu, space, settings, wanted):
    Tally(tfl.External(space, spaces.Discrete(2)), **settings)
    assert (gpu[0] == GPU) == wanted


def test_an_enclosing_scope_decides(gpu):
    with Scopes.real("CPU:0"):
        Tally(tfl.External(PICTURE, spaces.Discrete(2)))
    assert gpu[0] != GPU


def test_a_file_from_a_gpu_loads_where_there_is_none(gpu, monkeypatch, tmp_path):
    Tally(Clock, device="gpu").save(tmp_path / "a.agent")
    monkeypatch.undo()
    assert tfl.load(tmp_path / "a.agent").device == "auto"
    with pytest.raises(SettingError, match="sees no GPU"):
        Tally(Clock, device="gpu")


def test_a_device_that_is_full_is_named():
    class Large(Tally):
        def build(self):
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    with pytest.raises(SettingError, match=r"memory of CPU:0.*buffer_size"):
        Large(Clock)


def test_int32_state_is_held_in_no_int32_variable():
    class Counting(TensorClock):
        def reset(self, n, random):
            return tf.zeros([n, 1], tf.int32)

        def step(self, state, action, random):
            assert state.dtype == tf.int32
            return super().step(state, action, random)

    agent = Tally(Counting)
    assert set(agent.fit(40, verbose=0).episode_returns) == {28}
    assert tf.int32 not in {state.variable.dtype for state in agent._runtime.state}


@pytest.mark.parametrize("kind", [keras.layers.LSTM, keras.layers.GRU])
def test_a_users_recurrent_layer_never_asks_for_cudnn(kind, monkeypatch):
    asked, backend = [], sys.modules[kind.__module__].backend
    monkeypatch.setattr(backend.rnn, kind.__name__.lower(), lambda *_, **__: asked.append(1))
    external = tfl.External(spaces.Box(0, 1, (4, 3)), spaces.Discrete(2))
    agent = tfl.A2C(external, network=lambda: keras.Sequential([kind(4)]))
    assert np.isfinite(agent.value(np.ones((4, 3)))) and not asked


@pytest.mark.long
def test_one_command_tries_the_agents(capsys):
    assert main(["check-device", "--agent=A2C", "--env=CartPole-v1", "--steps=200"]) == 0
    assert "steps a second" in capsys.readouterr().out
    assert main(["check-device", "--agent=TD3", "--env=CartPole-v1"]) == 1
    assert "FAILED" in capsys.readouterr().out
