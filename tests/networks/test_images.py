"""The default network's convolutions, and the statistics that it sees images through."""

import gymnasium
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError
from tfagents_lite.networks.layers import layers_of

SHAPE = (10, 8, 3)
SCENE = np.random.default_rng(0).integers(50, 200, SHAPE, dtype=np.uint8)


class Dot(gymnasium.Env):
    """A white dot that jumps about a still scene."""

    observation_space = gymnasium.spaces.Box(0, 255, SHAPE, np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.shown = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        image = SCENE.copy()
        image[tuple(self.np_random.integers(SHAPE[:2]))] = 255
        self.shown.append(image)
        return image, float(action), False, False, {}


def test_convolutions_have_the_given_filters_kernels_and_strides():
    with tfl.DQN(Dot, image_convolutions=[4, 4, 2, 5, 2, 1], buffer_size=2000) as agent:
        found = [x for x in layers_of(agent.network) if isinstance(x, keras.layers.Conv2D)]
        assert [x.output.shape[1:] for x in found] == [(4, 3, 4), (3, 2, 5)]
        assert agent.image_convolutions == ((4, 4, 2), (5, 2, 1))


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        ([(4, 3)], "triples"),
        ([(4, 3), (2, 4), (3, 1)], "triples"),
        ([(4, 0, 1)], "triples"),
        ([(4, 4, 2), (4, 4, 1)], "kernel of 4 where the image is down to 4×3"),
    ],
)
def test_convolutions_that_cannot_work_are_refused(stack, message):
    with pytest.raises(SettingError, match=message):
        tfl.A2C(Dot, image_convolutions=stack)


def test_normalised_images_lose_their_mean_in_trunks_saved_files_and_exports(tmp_path):
    env, lean = Dot(), {"image_convolutions": [], "hidden": [], "rollout_length": 16}
    with tfl.A2C(env, normalize_images=True, seed=0, learning_rate=0.1, **lean) as agent:
        agent.fit(160, verbose=0)
        seen, later = np.float64(env.shown[-161:-1]), np.array(env.shown[-20:])
        wanted = (later - seen.mean(0)) / np.sqrt(seen.var(0).mean())
        assert_allclose(agent.trunk()(later / 255), wanted.reshape(20, -1), atol=1e-3)
        kernel, bias = agent.network.get_weights()[:2]
        logits = wanted.reshape(20, -1) @ kernel + bias
        odds = np.array([agent.action_probabilities(image) for image in later])
        assert_allclose(np.diff(np.log(odds)), np.diff(logits), atol=0.02)
        agent.save(tmp_path / "a.agent")
        agent.export(tmp_path / "a.tflite")
    with tfl.load(tmp_path / "a.agent", Dot()) as loaded:
        assert_allclose([loaded.action_probabilities(image) for image in later], odds, atol=1e-6)
    policy = tfl.load_policy(tmp_path / "a.tflite")
    assert [policy(image) for image in later] == [*odds.argmax(-1)]
