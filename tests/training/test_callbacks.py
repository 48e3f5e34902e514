import signal
import traceback

import gymnasium
import keras
import matplotlib.pyplot as plt
import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tests.training.clockwork import RETURN, Clock, Spy, Tally
from tfagents_lite.callbacks import Checkpoint, Evaluate, LivePlot, StopAtReturn
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.training import checkpoint
from tfagents_lite.training.storage import archive


class Peaked(Tally):
    """Its greedy action is the number of rollouts that it has learnt from."""

    def build(self):
        self.network = self.make_network(unused=1)
        self.count = keras.Variable(0.0, trainable=False)

    def choose(self, observations, state, noise):
        return tf.zeros_like(observations[0][:, :1]) + self.count, state


class Wants(Clock):
    """Pays less the farther an action is from `peak`, which is read from outside."""

    action_space, peak, pay = gymnasium.spaces.Discrete(100), 4, 10

    def step(self, action):
        return super().step(action)[0], self.pay - abs(action - self.peak), True, False, {}


def peaked():
    return Peaked(Wants, run_eagerly=True)


def steps_in(folder):
    return {p.name: int(archive.read(p)[1]["state/steps"]) for p in folder.glob("*.agent")}


def test_evaluate_records_scores_keeps_the_best_and_stops_at_a_target(tmp_path):
    agent, best = peaked(), tmp_path / "new" / "best.agent"
    callback = Evaluate(20, episodes=1, best_path=best)
    history = agent.fit(60, callbacks=[callback], verbose=0)
    assert history.evaluations["steps"].tolist() == [20, 40, 60]
    assert history.evaluations["mean"].tolist() == [8, 10, 8]
    assert (callback.best, tfl.load(best).steps, agent.count.numpy()) == (10, 40, 6)
    agent = peaked()
    agent.fit(1000, callbacks=[Evaluate(10, episodes=1, stop_at=9)], verbose=0)
    assert agent.steps == 30


@pytest.mark.parametrize(("peak", "pay", "kept"), [(6, 0, 60), (4, 100, 40)])
def test_the_best_is_the_best_at_the_task_as_it_is_now(tmp_path, monkeypatch, peak, pay, kept):
    def change(agent):
        monkeypatch.setattr(Wants, "peak", peak)
        monkeypatch.setattr(Wants, "pay", pay)

    callback = Evaluate(20, episodes=1, best_path=tmp_path / "best.agent")
    peaked().fit(80, callbacks=[callback, Spy(50, change)], verbose=0)
    assert (steps_in(tmp_path), callback.best) == ({"best.agent": kept}, pay)


def test_the_best_file_survives_a_resume_from_an_older_checkpoint_and_another_run(tmp_path):
    agent, callback = peaked(), Evaluate(10, episodes=1, best_path=tmp_path / "best.agent")
    agent.save(tmp_path / "old")
    agent.fit(40, callbacks=[callback], verbose=0)
    tfl.load(tmp_path / "old", Wants).fit(20, callbacks=[callback], verbose=0)
    assert steps_in(tmp_path) == {"best.agent": 40}
    with pytest.warns(TrainingWarning, match=r"kept as .*best\.earlier-1\.agent"):
        peaked().fit(20, callbacks=[callback], verbose=0)
    assert steps_in(tmp_path) == {"best.agent": 20, "best.earlier-1.agent": 40}


@pytest.mark.long
def test_playing_the_kept_agent_disturbs_no_training_and_repeats_its_score(tmp_path):
    rate = tfl.schedules.Linear(0.05, 0.0, 100)
    settings = {"seed": 0, "hidden": (4,), "n_envs": 2, "rollout_length": 5, "learning_rate": rate}
    plain, judged = (tfl.A2C("CartPole-v1", **settings) for _ in range(2))
    callback = Evaluate(10, episodes=3, best_path=tmp_path / "best.agent")
    plain.fit(80, verbose=0)
    means = judged.fit(80, callbacks=[callback], verbose=0).evaluations["mean"]
    assert judged.settings == plain.settings
    np.testing.assert_equal(judged.network.get_weights(), plain.network.get_weights())
    assert callback.best == means.max() > means[-1]
    assert steps_in(tmp_path) == {"best.agent": 10 * (1 + means.argmax())}


def test_a_resume_replaces_its_checkpoint_and_a_second_run_keeps_it(tmp_path):
    def run(agent, steps):
        agent.fit(steps, callbacks=[Checkpoint(tmp_path / "last.agent", 10)], verbose=0)

    peaked().save(tmp_path / "start")
    run(tfl.load(tmp_path / "start", Wants), 20)
    for _ in range(2):
        run(tfl.load(tmp_path / "last.agent", Wants), 20)
    assert steps_in(tmp_path) == {"last.agent": 60}
    with pytest.warns(TrainingWarning, match="earlier-1"):
        run(tfl.load(tmp_path / "start", Wants), 70)
    with pytest.warns(TrainingWarning, match="earlier-2"):
        run(peaked(), 0)
    kept = {"last.earlier-1.agent": 60, "last.earlier-2.agent": 70}
    assert steps_in(tmp_path) == {"last.agent": 0, **kept}


def test_a_run_folder_holds_a_recent_agent_and_the_error_says_where(tmp_path, monkeypatch, capsys):
    def look(agent):
        seen.append(steps_in(tmp_path))
        if agent.steps == 30:
            monkeypatch.setattr(Wants, "step", lambda *_: 1 / 0)

    seen = []
    monkeypatch.setattr(checkpoint, "KEEP_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "KEEP_FACTOR", 0)
    with pytest.raises(ZeroDivisionError) as caught:
        peaked().fit(100, callbacks=[Spy(10, look)], log_dir=tmp_path, verbose=0)
    assert [*seen, steps_in(tmp_path)] == [{}, *({"last.agent": n} for n in (10, 20, 30))]
    told = "".join(traceback.format_exception(caught.value)) + capsys.readouterr().err
    assert f"saved in {tmp_path / 'last.agent'}" in told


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
