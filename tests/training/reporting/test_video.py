import base64
import sys

import imageio.v2 as imageio
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from PIL import Image, ImageSequence

from tests.training.clockwork import Clock, Tally
from tfagents_lite.errors import EnvError, MissingExtraError, SettingError, TrainingWarning

SHADES = list(range(0, 240, 30))


@pytest.fixture(scope="module")
def agent():
    return Tally(Clock)


def frames(path):
    """Each frame's shade and milliseconds."""
    with Image.open(path) as gif:
        each = ImageSequence.Iterator(gif)
        return [(f.convert("L").getpixel((0, 0)), f.info["duration"]) for f in each]


def test_a_gif_holds_every_frame_at_the_environments_speed_and_shows_inline(agent, tmp_path):
    video = agent.record(tmp_path / "new" / "a.gif", episodes=2)
    assert frames(video.path) == [(shade, 100) for shade in SHADES * 2]
    assert base64.b64encode(video.path.read_bytes()).decode() in video._repr_html_()
    assert len(frames(agent.record(tmp_path / "b.gif", max_steps=3).path)) == 4


def test_a_fast_environment_drops_frames_and_keeps_real_time(agent, tmp_path):
    class Fast(Clock):
        metadata = {"render_fps": 50}

    assert frames(agent.record(tmp_path / "a.gif", Fast).path) == [(s, 40) for s in SHADES[::2]]


def test_an_mp4_takes_odd_sizes_and_grey_floats(agent, tmp_path):
    class Grey(Clock):
        def render(self):
            return super().render()[..., 0] / 255

    video = agent.record(tmp_path / "a.mp4", Grey)
    with imageio.get_reader(video.path) as film:
        np.testing.assert_allclose([frame.mean() for frame in film], SHADES, atol=4)
    assert video._repr_html_().startswith("<video")


def test_filming_the_training_instance_leaves_its_episode_alone(tmp_path):
    env = Clock(render_mode="rgb_array")
    agent = Tally(env)
    agent.fit(5, verbose=0)
    agent.record(tmp_path / "a.gif", env)
    assert env.t == 5


def test_an_environment_that_draws_only_if_made_to_is_filmed_with_a_warning(tmp_path):
    class Studio(Clock):
        def __init__(self, render_mode=None):
            super().__init__()
            if render_mode:
                self.camera = super().render

        def render(self):
            return self.camera()

    with pytest.warns(TrainingWarning, match="films a new one"):
        assert len(frames(Tally(Studio).record(tmp_path / "a.gif").path)) == len(SHADES)


def test_the_first_copy_of_a_vector_environment_is_filmed(agent, tmp_path):
    env = VectorWrapper(SyncVectorEnv([Clock] * 2))
    assert [shade for shade, _ in frames(agent.record(tmp_path / "a.gif", env).path)] == SHADES


def test_a_failure_is_explained_and_keeps_the_earlier_file(agent, tmp_path, monkeypatch):
    (path := tmp_path / "a.gif").write_text("earlier")
    with pytest.raises(EnvError, match="render_mode"):
        agent.record(path, type("Blind", (Clock,), {"render": lambda self: None}))
    with pytest.raises(SettingError, match=r"\.gif or \.mp4"):
        agent.record(tmp_path / "a.avi")
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(MissingExtraError, match=r"\[video\]"):
        agent.record(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"
