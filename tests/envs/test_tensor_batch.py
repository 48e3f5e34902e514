"""What the package adds to a TensorFlow environment, and what it says about a broken one."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.envs.probes import Scribe, TensorWalk, assert_same
from tfagents_lite.errors import EnvError, TrainingWarning

TINY = {"n_envs": 2, "seed": 0, "hidden": (4,), "rollout_length": 2}


def walk_with(**members):
    return type("Broken", (TensorWalk,), members)


def stepping(change):
    """A walk whose step result passes through `change(state, reward, terminated)`."""
    return walk_with(step=lambda self, *arguments: change(*TensorWalk.step(self, *arguments)))


class Gated(TensorWalk):
    def action_mask(self, state):
        return tf.stack([state[:, 0] != 1, state[:, 0] >= 0], 1) & (state[:, 1:] < 3)

    def info(self, state):
        return {"time": state[:, 0]}


def test_resets_time_limits_masks_and_statistics_are_supplied():
    agent = Scribe(Gated, n_envs=4, info_keys=["time"])
    steps = agent.collect()
    time, position = np.moveaxis(steps["observations"], -1, 0)
    next_time, next_position = np.moveaxis(steps["next_observations"], -1, 0)
    ended = steps["terminated"] + steps["truncated"] > 0
    assert_same(next_time, time + 1)
    assert_same(next_position, position + steps["actions"][..., 0])
    assert_same(steps["terminated"], next_position == 3)
    assert_same(steps["truncated"], (next_time == 4) & (next_position < 3))
    assert steps["truncated"].any()
    assert_same(time[1:], np.where(ended, 0, next_time)[:-1])
    assert_same(steps["first"], time == 0)
    assert set(position[1:][ended[:-1]]) == {0, 1, 2}
    assert steps["actions"][time == 1].all()
    assert steps["next_mask"].any(-1).all()
    assert_same(agent.history.episode_lengths, next_time[ended])
    assert_same(agent.history.episode_info["time"], next_time[ended])


def test_a_mask_may_be_part_of_the_observation():
    class Shown(TensorWalk):
        observation_space = spaces.Dict(
            at=TensorWalk.observation_space, action_mask=spaces.MultiBinary(2)
        )

        def observe(self, state):
            return {"at": state, "action_mask": Gated().action_mask(state)}

    steps = Scribe(Shown).collect()
    assert_same(steps["mask"][..., 0], steps["observations"]["at"][..., 0] != 1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (stepping(lambda s, r, t: (s, r[:, None] + r, t)), r"reward has shape \(2, 2\).*\(2,\)"),
        (stepping(lambda s, r, t: (s, r, False)), r"terminated has shape \(\).*\(2,\)"),
        (stepping(lambda s, r, t: (s, None, t)), "reward is no tensor"),
        (stepping(lambda s, r, t: (s, r, t, t, {})), r"must return \(state, rewards, terminated\)"),
        (stepping(lambda s, r, t: (s[:, :1], r, t)), r"shape \(2, 2\).*shape \(2, 1\)"),
        (stepping(lambda s, r, t: (tf.cast(s, "int32"), r, t)), "float32.*int32"),
        (stepping(lambda s, r, t: ({"s": s}, r, t)), "keys and parts"),
        (stepping(lambda s, r, t: (s if t[0] else -s, r, t)), "step cannot be compiled.*tf.where"),
        (stepping(lambda s, r, t: (s.numpy(), r, t)), "step cannot be compiled.*numpy"),
        (stepping(lambda s, r, t: (np.sin(s), r, t)), "step cannot be compiled.*NumPy"),
        (walk_with(observe=lambda self, s: self.typo), "observe: AttributeError.*typo"),
        (walk_with(observe=lambda self, s: s[:, 0]), r"observation has shape \(2,\).*\(2, 2\)"),
        (walk_with(action_mask=lambda self, s: s[:, :1]), r"action_mask has shape \(2, 1\)"),
        (walk_with(reset=lambda self, n, r: tf.zeros([3, 2])), r"reset's state has shape \(3, 2\)"),
        (walk_with(step=tfl.TensorFlowEnv.step), "must define step"),
        (walk_with(action_space=2), "Gymnasium space as its action_space"),
        (walk_with(action_space=spaces.OneOf([spaces.Discrete(2)])), "OneOf has no tensor form"),
    ],
)
def test_a_mistake_is_named_at_construction(env, message):
    with pytest.raises(EnvError, match=f"Broken.*{message}"):
        tfl.A2C(env, **TINY)


@pytest.mark.parametrize(
    ("noise", "message"),
    [(tf.random.uniform, "tf.random ignores"), (np.random.default_rng(0).random, "only once")],
)
def test_randomness_from_elsewhere_gets_a_warning(noise, message):
    with pytest.warns(TrainingWarning, match=f"Broken.*{message}.*`random` argument"):
        Scribe(stepping(lambda s, r, t: (s, r + noise([2]), t)))


@pytest.mark.long
def test_an_operation_that_xla_lacks_is_named_and_the_way_out_works():
    env = stepping(lambda s, r, t: (s, tf.numpy_function(np.sqrt, [r], tf.float32), t))
    agent = tfl.NStepQ(env, **TINY)
    for call in (lambda: agent.fit(1, verbose=0), agent.evaluate, lambda: tfl.check_env(env)):
        with pytest.raises(EnvError, match=r"XLA cannot compile Broken.*PyFunc.*as_gymnasium"):
            call()
    assert agent.evaluate(env().as_gymnasium(), episodes=1).mean > 1


class Clock(tfl.TensorFlowEnv):
    """Counts its steps, and only the second copy goes wrong, on its third."""

    observation_space = spaces.Dict(cell=spaces.Discrete(2), time=spaces.Box(0, 9, ()))
    action_space = spaces.Discrete(2)

    def __init__(self, fault):
        self.fault = fault

    def spoil(self, name, time, good, bad):
        struck = (time == 3) & (tf.range(time.shape[0]) == 1) & (name == self.fault)
        return tf.where(struck, bad, good)

    def reset(self, n, random):
        return tf.zeros([n])

    def step(self, time, action, random):
        return time + 1, self.spoil("reward", time + 1, time, np.nan), time < 0

    def observe(self, time):
        return {
            "cell": self.spoil("cell", time, 0, 2),
            "time": self.spoil("time", time, time, np.inf),
        }

    def action_mask(self, time):
        return tf.stack([self.spoil("mask", time, True, False)] * 2, 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("cell", r"step 6: observation\['cell'\] holds 2"),
        ("time", r"step 6: observation\['time'\] contains infinity"),
        ("mask", r"step 8: action_mask leaves no legal action"),
    ],
)
def test_a_bad_value_is_named_with_its_environment_step_and_field(fault, message):
    agent = tfl.A2C(Clock(fault), run_eagerly=True, **TINY)
    with pytest.raises(EnvError, match=r"Clock \(environment 1\), " + message):
        agent.fit(20, verbose=0)


@pytest.mark.long
def test_nan_inside_the_compiled_loop_leaves_an_agent_that_can_be_saved(tmp_path):
    settings = {"train_every": 2, "learning_starts": 0, "buffer_size": 64, "batch_size": 8}
    agent = tfl.DQN(Clock("reward"), n_envs=2, seed=0, hidden=(4,), **settings)
    with pytest.raises(EnvError, match=r"Clock \(environment 1\), step 6: reward is NaN"):
        agent.fit(100, verbose=0)
    assert agent.steps == 4
    agent.fit(4, verbose=0)
    agent.save(tmp_path / "agent", replay=True)
    weights = tfl.load(tmp_path / "agent").network.get_weights()
    assert all(np.isfinite(weight).all() for weight in weights)


def test_the_manuals_environment_is_short_and_sound():
    page = Path(__file__).parents[2] / "docs" / "tensorflow-environments.md"
    code = re.search(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[1]
    namespace = {}
    exec(code, namespace)
    assert len([line for line in code.splitlines() if line]) <= 30
    assert tfl.check_env(namespace["Chase"], steps=200) == []
