"""What `tfl.load` does with other environments, overrides, custom code and false files."""

import copy
import enum
import functools
import random
import sys
import warnings

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.envs.classic_control import PendulumEnv

import tfagents_lite as tfl
from tfagents_lite.errors import EnvError, LoadError, SettingError, TrainingWarning
from tfagents_lite.training.storage import archive

SMALL = {"seed": 0, "n_envs": 2, "run_eagerly": True}
OBSERVATION = np.array([0.1, -0.2, 0.05, 0.3], np.float32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("loading") / "cartpole.agent"
    replay = {"buffer_size": 64, "learning_starts": 8, "batch_size": 4, "train_every": 4}
    agent = tfl.DQN("CartPole-v1", **SMALL, **replay, hidden=(8,), optimizer="adam")
    agent.fit(16, verbose=0)
    agent.save(path, replay=True)
    return path, agent


@pytest.fixture
def forge(saved, tmp_path):
    """A well-formed file whose description has been edited."""

    def write(edit):
        header, arrays = archive.read(saved[0])
        edit(header)
        archive.write(tmp_path / "forged.agent", header, arrays.items())
        return tmp_path / "forged.agent"

    return write


def round_trip(agent, folder, *env, **overrides):
    agent.save(folder / "trip.agent")
    return tfl.load(folder / "trip.agent", *env, **overrides)


def assert_same_policy(loaded, agent):
    np.testing.assert_array_equal(loaded.q_values(OBSERVATION), agent.q_values(OBSERVATION))


def test_other_spaces_are_named(saved):
    with pytest.raises(LoadError, match=r"cartpole\.agent.*observation space is Box.*environment"):
        tfl.load(saved[0], "Acrobot-v1")


def test_a_missing_file_is_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        tfl.load(tmp_path / "nowhere.agent")


def test_without_its_environment_an_agent_acts_and_says_how_to_train(forge, saved):
    path = forge(lambda header: header["env"].update(id=None))
    agent = tfl.load(path)
    assert_same_policy(agent, saved[1])
    with pytest.raises(EnvError, match=r"tfl\.load\(path, env="):
        agent.fit(8)


def test_an_environment_that_cannot_be_made_does_not_stop_acting(forge, saved, monkeypatch):
    def make():
        raise FileNotFoundError("no licence for the simulator")

    spec = gymnasium.envs.registration.EnvSpec("Licensed-v0", make)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    agent = tfl.load(forge(lambda header: header["env"].update(id=spec.id)))
    assert_same_policy(agent, saved[1])
    with pytest.raises(EnvError, match="no licence"):
        agent.evaluate()


@pytest.mark.parametrize(
    ("env", "overrides"),
    [(gymnasium.make("CartPole-v1"), {}), (None, {"n_envs": 3}), (None, {"buffer_size": 128})],
    ids=["an instance", "n_envs", "buffer_size"],
)
def test_replay_that_no_longer_fits_starts_empty_with_a_warning(saved, env, overrides):
    with pytest.warns(TrainingWarning, match="replay starts empty"):
        agent = tfl.load(saved[0], env, **overrides)
    assert_same_policy(agent, saved[1])
    assert (agent.steps, int(agent._replay._added)) == (16, 0)


@pytest.mark.parametrize(
    ("env", "gravity"),
    [
        (None, 3.0),
        ("Pendulum-v1", 3.0),
        ("gymnasium.envs:Pendulum-v1", 3.0),
        (PendulumEnv, 3.0),
        (lambda: PendulumEnv(g=5.0), 5.0),
        (functools.partial(PendulumEnv, g=5.0), 5.0),
    ],
)
def test_env_kwargs_go_to_whatever_can_be_the_same_environment(env, gravity, tmp_path):
    agent = tfl.A2C("Pendulum-v1", **SMALL, hidden=(), env_kwargs={"g": 3.0})
    assert round_trip(agent, tmp_path, env)._runtime.maker.factory().unwrapped.g == gravity


def takes_anything(**options):
    return PendulumEnv()


def test_env_kwargs_keep_their_types(tmp_path):
    kwargs = {
        "size": (3, [4, (5,)]),
        "by_cell": {(0, 1): 2.5, 7: None},
        "limit": float("inf"),
        "$keras": {"$tuple": "just text"},
    }
    walls = np.array([[0, 1], [1, 0]], np.int8)
    agent = tfl.A2C(takes_anything, **SMALL, hidden=(), env_kwargs={**kwargs, "walls": walls})
    loaded = dict(round_trip(agent, tmp_path, takes_anything).env_kwargs)
    np.testing.assert_array_equal(loaded.pop("walls"), walls, strict=True)
    assert loaded == kwargs


def test_env_kwargs_that_are_not_data_are_asked_for_only_when_needed(tmp_path):
    gravity = enum.IntEnum("Gravity", "MOON")(1)
    agent = tfl.A2C("Pendulum-v1", **SMALL, hidden=(), env_kwargs={"g": gravity})
    with pytest.warns(TrainingWarning, match="not the env_kwargs setting"):
        loaded = round_trip(agent, tmp_path)
    assert loaded.value(OBSERVATION[:3]) == agent.value(OBSERVATION[:3])
    with pytest.raises(EnvError, match="Pass env_kwargs"):
        loaded.fit(1)
    with pytest.raises(SettingError, match="Pass env_kwargs"):
        tfl.load(tmp_path / "trip.agent", "Pendulum-v1")
    assert tfl.load(tmp_path / "trip.agent", env_kwargs={"g": gravity}).fit(1, verbose=0)


def test_an_overridden_rate_is_the_one_used(saved):
    for overrides in ({"learning_rate": 0.125}, {"optimizer": keras.optimizers.Adam(0.125)}):
        agent = tfl.load(saved[0], **overrides)
        np.testing.assert_array_equal(
            agent.optimizer.variables[-1], saved[1].optimizer.variables[-1]
        )
        assert agent.fit(8, verbose=0).metrics["learning_rate"][-1] == 0.125


def test_another_optimizer_starts_its_slots_afresh_even_if_their_shapes_fit(saved):
    agent = tfl.load(saved[0], optimizer=tfl.optimizers.RMSProp(momentum=0.9))
    assert_same_policy(agent, saved[1])
    assert int(agent.optimizer.iterations) == int(saved[1].optimizer.iterations) > 0
    assert [np.unique(slot).tolist() for slot in agent.optimizer.variables[2:]] == [[1.0], [0.0]]


def test_wrong_overrides_are_explained(saved):
    with pytest.raises(LoadError, match=r"network/0.*\(4, 16\).*\(4, 8\).*Overrides cannot"):
        tfl.load(saved[0], hidden=(16,))
    with pytest.raises(SettingError, match="Did you mean 'learning_rate'"):
        tfl.load(saved[0], lr=0.1)


def test_later_defaults_do_not_change_a_loaded_agent(saved, monkeypatch):
    path, agent = saved
    for name, value in {"gamma": 0.5, "double_q": not agent.double_q}.items():
        changed = tfl.setting(default=value, help="", check=tfl.DQN.declared[name].check)
        monkeypatch.setitem(tfl.DQN.declared, name, changed)
    later = functools.partialmethod(keras.optimizers.Adam.__init__, beta_1=0.5)
    monkeypatch.setattr(keras.optimizers.Adam, "__init__", later)
    loaded = tfl.load(path)
    assert (loaded.gamma, loaded.double_q) == (agent.gamma, agent.double_q)
    assert loaded.optimizer.beta_1 == agent.optimizer.beta_1 != 0.5


def test_a_subclass_keeps_its_own_settings_and_variables_and_hides_no_built_in(
    saved, tmp_path, monkeypatch
):
    monkeypatch.setitem(tfl.Agent._subclasses, "DQN", tfl.DQN)

    class DQN(tfl.DQN):
        bonus = tfl.setting(default=tfl.schedules.Linear(1, 0, 10), help="")
        sizes = tfl.setting(default=(1, 2), help="")

        def build(self):
            super().build()
            self.total, self._total = tf.Variable(0.0), tf.Variable(0.0)

    agent = DQN("CartPole-v1", **SMALL, hidden=(), buffer_size=100, train_every=1)
    agent.total.assign(1.0), agent._total.assign(2.0)
    loaded = round_trip(agent, tmp_path)
    assert type(loaded) is DQN
    assert (loaded.bonus, loaded.sizes) == (tfl.schedules.Linear(1, 0, 10), (1, 2))
    assert (float(loaded.total), float(loaded._total)) == (1.0, 2.0)
    assert type(tfl.load(saved[0])) is tfl.DQN
    tfl.Agent._subclasses["DQN"] = tfl.DQN
    with pytest.raises(LoadError, match="unknown class DQN; define or import it"):
        tfl.load(tmp_path / "trip.agent")


def test_a_variable_in_a_setting_is_saved(tmp_path):
    class Weighing(tfl.A2C):
        weight = tfl.setting(default=None, help="")

    with pytest.warns(TrainingWarning, match="weight="):
        Weighing("CartPole-v1", **SMALL, hidden=(), weight=tf.Variable(3.0)).save(tmp_path / "a")
    assert float(tfl.load(tmp_path / "a", weight=tf.Variable(0.0)).weight) == 3


def test_no_module_that_a_file_names_is_imported(forge, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def run(x): return x\nclass Thing: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert tfl.load(forge(lambda h: h["env"].update(id="planted:Thing"))).steps == 16
    function = {"module": "planted", "class_name": "function", "config": "run"}
    dense = {"module": "keras.layers", "class_name": "Dense", "config": {"units": 8}}
    networks = [
        {"module": "planted", "class_name": "Thing", "config": {}},
        {"module": "keras.layers", "class_name": "Lambda", "config": {"function": function}},
        {"module": "keras.layers", "class_name": "TFSMLayer", "config": {"filepath": "."}},
        {"module": "keras.utils", "class_name": "FeatureSpace", "config": {}},
        {**dense, "registered_name": "Lambda"},
        {**dense, "class_name": "Lambda", "registered_name": "tfagents_lite>RMSProp"},
        {**dense, "config": {"units": 8, "activation": function}},
        {**dense, "compile_config": {"loss": "mse"}},
    ]
    for network in networks:
        path = forge(lambda h, n=network: h["settings"].update(network={"$keras": n}))
        with pytest.raises(LoadError, match=r"forged\.agent.*network.*(it contains|is neither)"):
            tfl.load(path)
    with pytest.raises(LoadError, match="unknown class"):
        tfl.load(forge(lambda h: h.update(agent="planted.Thing", built_in=False)))
    assert "planted" not in sys.modules


WIDE_LAYER = {
    "module": "keras.layers",
    "class_name": "Dense",
    "config": {"units": 10**7},
    "build_config": {"input_shape": [None, 4]},
}


@pytest.mark.parametrize(
    ("part", "claim"),
    [
        ("settings", {"hidden": [10**7]}),
        ("settings", {"network": {"$keras": WIDE_LAYER}}),
        ("settings", {"n_envs": 10**7}),
        ("settings", {"buffer_size": 10**7}),
        ("observation", {"shape": [10**6]}),
        ("observation", {"shape": [10**5, 10**5]}),
        ("observation", {"shape": [1024, 1024, 1], "dtype": "uint8", "low": [0], "high": [255]}),
        ("observation", {"type": "Discrete", "shape": [], "dtype": "int64", "high": [10**12]}),
        ("action", {"high": [10**12]}),
    ],
)
def test_false_sizes_are_refused_before_they_are_allocated(forge, part, claim):
    def edit(header):
        header["env"]["id"] = None
        if "type" in claim:
            claim["low"] = [0]
        (header if part == "settings" else header["spaces"])[part].update(claim)

    def watch(create, **options):
        variable = create(**options)
        assert variable.shape.num_elements() < 7 * 10**6
        return variable

    path = forge(edit)
    reasons = "more weights than it holds|does not match its|claims more than"
    with tf.variable_creator_scope(watch), pytest.raises(LoadError, match=f"forged.*({reasons})"):
        tfl.load(path)


def test_any_damage_to_the_description_loads_or_names_the_file(forge, saved):
    def places(node):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield node, key
            yield from places(value) if isinstance(value, dict | list) else ()

    def damage(header):
        node, key = generator.choice(list(places(header)))
        node[key] = copy.deepcopy(generator.choice([None, -1, 1e30, "x", [], {}, [[1]], ...]))
        if node[key] is ...:
            del node[key]

    generator, refused = random.Random(0), 0
    for _ in range(40):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                agent = tfl.load(forge(damage))
        except LoadError as error:
            assert "forged.agent" in str(error)
            refused += 1
        else:
            assert agent.act(OBSERVATION) in (0, 1)
    assert refused > 20


def test_damage_to_a_real_file_names_it(saved, tmp_path):
    whole, generator, path = saved[0].read_bytes(), random.Random(0), tmp_path / "damaged.agent"
    for _ in range(200):
        start = generator.randrange(len(whole) - 400)
        kept, rest = whole[:start], whole[start + 400 :]
        middle = generator.choice([b"", b"\xff" * 400, generator.randbytes(400)])
        path.write_bytes(kept + generator.choice([middle + rest, b""]))
        with pytest.raises(LoadError, match=r"damaged\.agent is truncated, damaged"):
            tfl.load(path)
