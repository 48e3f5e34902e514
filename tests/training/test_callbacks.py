import signal

import matplotlib.pyplot as plt
import pytest

import tfagents_lite as tfl
from tests.training.clockwork import RETURN, Clock, Spy, Tally
from tfagents_lite.callbacks import Checkpoint, Evaluate, LivePlot, StopAtReturn
from tfagents_lite.errors import SettingError


def scripted(*scales):
    """Each evaluation builds its environment anew, and so gets the next scale."""
    remaining = iter(scales)
    return lambda: Clock(next(remaining))


def test_evaluate_records_scores_keeps_the_best_and_stops_at_a_target(tmp_path):
    agent, best = Tally(Clock), tmp_path / "new" / "best.agent"
    callback = Evaluate(20, episodes=1, env=scripted(1, 3, 2), best_path=best)
    history = agent.fit(60, callbacks=[callback], verbose=0)
    assert history.evaluations["steps"].tolist() == [20, 40, 60]
    assert history.evaluations["mean"].tolist() == [RETURN, 3 * RETURN, 2 * RETURN]
    assert (callback.best, tfl.load(best).steps) == (3 * RETURN, 40)
    stopper = Evaluate(20, episodes=1, env=scripted(1, 2, 9), stop_at=2 * RETURN)
    agent.fit(1000, callbacks=[stopper], verbose=0)
    assert agent.steps == 100


def test_the_best_file_survives_a_resume_from_an_older_checkpoint(tmp_path):
    agent, best = Tally(Clock), tmp_path / "best.agent"
    agent.save(tmp_path / "old.agent")
    agent.fit(20, callbacks=[Evaluate(20, episodes=1, env=scripted(5), best_path=best)], verbose=0)
    resumed = tfl.load(tmp_path / "old.agent", Clock)
    callback = Evaluate(30, episodes=1, env=scripted(4, 6, 1), best_path=best)
    resumed.fit(30, callbacks=[callback], verbose=0)
    assert tfl.load(best).steps == 20
    resumed.fit(30, callbacks=[callback], verbose=0)
    assert tfl.load(best).steps == 60
    Tally(Clock).fit(30, callbacks=[callback], verbose=0)
    assert tfl.load(best).steps == 30, "another run does not have to beat this one"


def test_checkpoint_saves_each_period_and_after_an_error(tmp_path):
    agent = Tally(Clock)
    callbacks = [Checkpoint(tmp_path / "{steps}.agent", 20), Spy(50, lambda agent: 1 / 0)]
    with pytest.raises(ZeroDivisionError):
        agent.fit(100, callbacks=callbacks, verbose=0)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["20", "40", "50"]
    assert tfl.load(tmp_path / "40.agent").count.numpy() == 4


def test_ctrl_c_during_the_last_save_waits_for_it(tmp_path, monkeypatch):
    def save(agent, *arguments, **keywords):
        signal.raise_signal(signal.SIGINT)
        tfl.Agent.save(agent, *arguments, **keywords)

    monkeypatch.setattr(Tally, "save", save)
    with pytest.raises(KeyboardInterrupt):
        Tally(Clock).fit(10, callbacks=[Checkpoint(tmp_path / "a.agent")], verbose=0)
    assert tfl.load(tmp_path / "a.agent").steps == 10


def test_stop_at_return_waits_for_enough_episodes():
    agent = Tally(Clock)
    agent.fit(500, callbacks=[StopAtReturn(RETURN, episodes=6, every=10)], verbose=0)
    assert agent.steps == 50  # the sixth episode ends at step 42
    agent.fit(100, callbacks=[StopAtReturn(RETURN + 1, episodes=6, every=10)], verbose=0)
    assert agent.steps == 150


def test_live_plot_updates_one_picture(monkeypatch):
    shown, updated, figures = [], [], plt.get_fignums()

    class Handle:
        update = staticmethod(updated.append)

    monkeypatch.setattr("IPython.display.display", lambda x, **_: shown.append(x) or Handle)
    Tally(Clock).fit(100, callbacks=[LivePlot("rollouts", every=10, seconds=600)], verbose=0)
    assert len(shown) == len(updated) == 1
    assert updated[0].data.startswith(b"\x89PNG") and updated[0].data != shown[0].data
    assert plt.get_fignums() == figures


@pytest.mark.parametrize(
    "build",
    [
        lambda: Checkpoint("."),
        lambda: Checkpoint(5000),
        lambda: Evaluate(0),
        lambda: Evaluate(best_path="."),
        lambda: Evaluate(stop_at="high"),
        lambda: StopAtReturn(float("nan")),
    ],
)
def test_wrong_arguments_are_refused_at_once(build):
    with pytest.raises(SettingError):
        build()
