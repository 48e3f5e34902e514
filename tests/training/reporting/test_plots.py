import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

import tfagents_lite as tfl
from tfagents_lite.errors import MissingExtraError, SettingError


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def ramp(slope, episodes=300):
    steps = 10 * np.arange(1, episodes + 1)
    return tfl.History({
        "episodes": {"steps": steps, "return": slope * steps},
        "metrics": {"steps": [1000, 2000], "loss": [4, 3]},
        "evaluations": {"steps": [1500], "mean": [7], "std": [0]},
    })  # fmt: skip


def test_a_history_shows_episodes_their_mean_evaluations_and_metrics(tmp_path):
    returns, loss = ramp(2).plot("loss", tmp_path / "new" / "a.png").axes
    episodes, mean, evaluations = (line.get_xydata() for line in returns.lines)
    assert len(episodes) == 300 > len(mean)
    np.testing.assert_allclose(mean[:, 1], 2 * mean[:, 0])
    assert evaluations.tolist() == [[1500, 7]]
    assert loss.lines[0].get_xydata().tolist() == [[1000, 4], [2000, 3]]
    assert (tmp_path / "new" / "a.png").read_bytes().startswith(b"\x89PNG")
    assert not plt.get_fignums()


def test_runs_show_as_their_median_in_a_band_of_their_range():
    (axis,) = tfl.plot_runs({"three": [ramp(1), ramp(9), ramp(2)], "one": ramp(5)}).axes
    assert [text.get_text() for text in axis.get_legend().texts] == ["three (3 runs)", "one"]
    x, y = axis.lines[0].get_data()
    np.testing.assert_allclose(y, 2 * x)
    x, y = axis.collections[0].get_paths()[0].vertices.T
    assert set((y / x).round(6)) == {1, 9}


def test_a_run_that_stopped_early_does_not_cut_the_others_short():
    (axis,) = tfl.plot_runs([ramp(1), ramp(1), ramp(1, episodes=30)]).axes
    assert axis.lines[0].get_ydata()[-1] > 2900


def test_nothing_to_draw_is_said_in_the_picture():
    for figure in (tfl.History().plot(), tfl.plot_runs([tfl.History()])):
        assert figure.axes[0].texts[0].get_text() == "no episode has finished"


def test_mistakes_are_explained(tmp_path, monkeypatch):
    with pytest.raises(SettingError, match=r"No metric 'los'.*loss"):
        ramp(1).plot(["los"])
    with pytest.raises(SettingError, match=r"must end in \.png"):
        ramp(1).plot(path=tmp_path / "curve")
    for runs in ([], {"a": 3}):
        with pytest.raises(SettingError, match="run"):
            tfl.plot_runs(runs)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[plot\]"'):
        ramp(1).plot()
