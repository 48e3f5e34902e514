import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

import tfagents_lite as tfl
from tests.envs.probes import Sampler, TensorWalk, Walk
from tfagents_lite.errors import EnvError, TrainingWarning


def changed(step=lambda *result: result, **members):
    """A walk whose step result passes through `step`."""
    members["step"] = lambda self, action: step(*Walk.step(self, action))
    return type("Changed", (Walk,), members)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "env",
    ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", Walk(), gymnasium.make_vec("CartPole-v1", 2)],
)
def test_a_sound_environment_passes_in_silence(env):
    assert tfl.check_env(env, steps=300) == []


def test_it_plays_varied_legal_actions():
    actions = spaces.Dict(pick=spaces.Discrete(3), push=spaces.Box(2, 4, ()))
    env = Sampler(Walk.observation_space, actions)
    env.action_masks = lambda: [1, 0, 1]
    with pytest.warns(TrainingWarning, match="Other values of the action changed no"):
        assert len(tfl.check_env(env, steps=100)) == 1
    assert {action["pick"] for action in env.actions} == {0, 2}
    assert np.ptp([action["push"] for action in env.actions]) > 1.8


def test_the_parts_of_an_action_that_change_nothing_are_named():
    class Rig(Walk):
        action_space = spaces.Dict(
            lamp=spaces.Discrete(3), late=spaces.Discrete(2), valves=spaces.Box(0, 1, (3,))
        )

        def step(self, action):
            observation, _, *rest = super().step(0)
            late = action["late"] * (self.np_random.random() < 0.05)
            return observation, action["valves"][0] - action["valves"][2] + late, *rest

    with pytest.warns(TrainingWarning):
        (found,) = tfl.check_env(Rig, steps=200)
    assert found.startswith("Other values of lamp, valves[1] changed no")


UNSEEDED = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("env", "finding"),
    [
        (changed(observe=lambda self: [1, 1]), "Observations never changed"),
        (changed(action_space=spaces.Discrete(1)), "nothing to choose"),
        (changed(action_space=spaces.Box(1, 1, ())), "nothing to choose"),
        (changed(action_masks=lambda self: [0, 1]), "nothing to choose"),
        (changed(observation_space=spaces.Box(0, 2, (2,))), "left the bounds"),
        (changed(lambda o, r, *rest: (o, 0, *rest)), "Every reward was 0"),
        (changed(lambda o, r, *_: (o % 9, r, False, False, {})), "No episode ended"),
        (changed(lambda o, r, *rest: (o, UNSEEDED.random(), *rest)), "super().reset(seed=seed)"),
        (
            changed(
                lambda o, *rest: (o / 2, *rest),
                observation_space=tfl.spaces.FeaturePlanes({"time": 5, "position": "scalar"}),
            ),
            "fractions in a categorical plane",
        ),
    ],
)
def test_each_hazard_is_returned_and_warned_of_with_its_remedy(env, finding):
    with pytest.warns(TrainingWarning, match="Changed: ") as caught:
        (found,) = tfl.check_env(env, steps=100)
    assert finding in found
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (changed(lambda o, r, *rest: (o, np.nan, *rest)), "step 1: reward is NaN"),
        (changed(lambda o, *rest: (o[:1], *rest)), r"observation has shape \(1,\)"),
        (changed(lambda *result: result[:4]), "old Gym API"),
        (changed(lambda o, r, *rest: (o, r, 0.5, *rest)), "six values.*SafetyGymnasium2Gymnasium"),
        (TimeLimit(changed(lambda o, r, *rest: (o, r, 0.5, *rest))(), 9), "six values"),
        (changed(lambda o, r, *rest: (o, np.array([r, 1]), *rest)), "Weigh its parts.*Transform"),
        (changed(observation_space=spaces.Text(3)), "Text space"),
    ],
)
def test_what_would_stop_training_raises(env, message):
    with pytest.raises(EnvError, match=message):
        tfl.check_env(env)


def test_a_tensorflow_environment_is_checked_too():
    class Noisy(TensorWalk):
        def observe(self, state):
            return state + tf.random.uniform(state.shape)

    class Dividing(TensorWalk):
        def observe(self, state):
            return state / state

    with pytest.warns(TrainingWarning):
        (found,) = tfl.check_env(Noisy, steps=30)
    assert "`random` argument" in found
    with pytest.raises(EnvError, match=r"Dividing.*after reset, observation contains NaN"):
        tfl.check_env(Dividing)


class Picture(Walk):
    """The walk as a white dot on black, beside the `others` of the observation."""

    def __init__(self, shape, **others):
        super().__init__()
        self._picture, self._others = spaces.Box(0, 255, shape, np.uint8), others
        self.observation_space = (
            spaces.Dict(view=self._picture, **others) if others else self._picture
        )

    def observe(self):
        view = np.zeros(self._picture.shape, np.uint8)
        view.flat[-1 - int(super().observe().sum())] = 255
        return {"view": view, **dict.fromkeys(self._others, 0)} if self._others else view


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(12, 12, 3), (7, 7), (20,)])
@pytest.mark.parametrize("others", [{}, {"direction": spaces.Discrete(4)}])
def test_rewards_and_endings_are_not_read_from_pixels(shape, others):
    assert tfl.check_env(lambda: Picture(shape, **others), steps=50) == []


@pytest.mark.long
def test_an_atari_game_is_checked():
    assert tfl.check_env("atari/Breakout", steps=400) == []
