import os
import signal
import threading

import numpy as np
import pytest

import tfagents_lite as tfl
from tests.training.clockwork import LENGTH, RETURN, Clock, Spy, Tally, TensorClock, episode_ends
from tfagents_lite.errors import SettingError
from tfagents_lite.system.interrupts import uninterrupted

both_runners = pytest.mark.parametrize("env", [Clock, TensorClock])


@pytest.fixture(scope="module")
def agent():
    return Tally(Clock)


@both_runners
def test_steps_history_and_callbacks_follow_the_clock(env):
    agent, spy = Tally(env, info_keys=["late", "never_given"][: 1 + (env is Clock)]), Spy(245)
    first = agent.fit(1, verbose=0)
    assert (agent.steps, len(first.episode_returns)) == (10, 0)
    second = agent.fit(1985, callbacks=[spy], verbose=0)
    assert agent.steps == 2000
    assert second.episode_steps.tolist() == episode_ends(2000) == spy.steps("episode")
    assert set(second.episode_returns) == {RETURN} and set(second.episode_lengths) == {LENGTH}
    assert set(second.episode_info["late"]) == {1}
    assert env is not Clock or np.isnan(second.episode_info["never_given"]).all()
    assert second.metrics["steps"].tolist() == [1000, 2000]
    assert second.metrics["rollouts"].tolist() == [np.mean(range(2, 101)), np.mean(range(101, 201))]
    assert agent.history.metrics["steps"].tolist() == [10, 1000, 2000]
    assert spy.steps("period") == [250, 490, 740, 980, 1230, 1470, 1720, 1960]
    assert (spy.steps("begin"), spy.steps("end")) == ([10], [2000])
    name, logs = spy.calls[-1]
    assert (name, logs["recent_return"], logs["episodes"]) == ("end", RETURN, 284)


@both_runners
def test_ctrl_c_leaves_an_agent_that_saves_and_trains_on(env, tmp_path):
    agent = Tally(env)
    agent.fit(10, verbose=0)
    spy, handler = Spy(10**12), signal.getsignal(signal.SIGINT)
    for delay in (0.05, 0.11, 0.4):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            agent.fit(10**11, callbacks=[spy], verbose=0)
        timer.join()
        assert agent.steps == 10 * agent.count.numpy() == agent.history.metrics["steps"][-1]
        assert set(agent.history.episode_returns) <= {RETURN}
    assert spy.steps("end")[-1] == agent.steps > 10
    assert signal.getsignal(signal.SIGINT) is handler
    agent.save(tmp_path / "a.agent")
    loaded = tfl.load(tmp_path / "a.agent", env)
    assert set(loaded.fit(100, verbose=0).episode_returns) == {RETURN}
    assert loaded.steps == agent.steps + 100


def test_a_signal_waits_for_the_end_of_a_protected_block():
    reached = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        reached.append("the end")
    assert reached == ["the end"]


def test_every_callback_ends_in_order_even_after_errors(agent):
    ended = []

    class Failing(tfl.callbacks.Callback):
        def on_period(self, logs):
            raise ZeroDivisionError

        def on_train_end(self, logs):
            ended.append(self.every)
            raise LookupError

    with pytest.raises(LookupError):
        agent.fit(100, callbacks=[Failing(10), Failing(20)], verbose=0)
    assert ended == [10, 20]


def test_stop_training_ends_one_fit_only(agent):
    start = agent.steps
    agent.fit(500, callbacks=Spy(10, lambda a: setattr(a, "stop_training", True)), verbose=0)
    assert agent.steps == start + 10
    agent.fit(50, callbacks=None, verbose=0)
    assert agent.steps == start + 60


def test_fit_works_outside_the_main_thread(agent):
    start, thread = agent.steps, threading.Thread(target=lambda: agent.fit(20, verbose=0))
    thread.start()
    thread.join(60)
    assert agent.steps == start + 20


class NeverDue(tfl.callbacks.Callback):
    every = 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"callbacks": print}, "instances of"),
        ({"callbacks": [Spy]}, "instances of"),
        ({"callbacks": [NeverDue()]}, "NeverDue.every"),
        ({"verbose": "yes"}, "verbose must be"),
    ],
)
def test_wrong_arguments_are_refused_before_training(agent, arguments, message):
    start = agent.steps
    with pytest.raises(SettingError, match=message):
        agent.fit(10, **arguments)
    assert agent.steps == start


def test_progress_shows_steps_return_speed_and_time_left(agent, capsys):
    agent.fit(100, verbose=0)
    agent.fit(0)
    assert capsys.readouterr() == ("", "")
    for verbose in (1, 2):
        agent.fit(1000, callbacks=[Spy(10)], verbose=verbose)
        out, err = capsys.readouterr()
        last = err.strip().replace("\r", "\n").splitlines()[-1]
        assert not out and all(
            part in last for part in ("1,000/1,000 steps", "return 28.0", "steps/s", "left")
        )
    assert len(err.splitlines()) == 10


def test_repr_and_summary_show_what_differs_from_the_defaults(capsys):
    agent = Tally("CartPole-v1", seed=3, gamma=0.5)
    assert repr(agent) == "Tally('CartPole-v1', seed=3, gamma=0.5) at step 0"
    agent.summary()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"weights: 13", "actions: Discrete(2)", "gamma * 0.5", "n_envs 2"} <= set(lines)
