"""`Checkpoint` against folders that refuse, files that are locked, and SIGTERM."""

import signal
from pathlib import Path

import pytest

import tfagents_lite as tfl
from tests.cli.test_signals import Terminating
from tests.training.clockwork import Clock, Spy, Tally
from tfagents_lite.callbacks import Checkpoint
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.system import files


def test_a_path_that_cannot_be_written_is_refused_before_training(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    path, agent = tmp_path / "file" / "run" / "last.agent", Tally(Clock, run_eagerly=True)
    with pytest.raises(OSError, match="Cannot write") as caught:
        agent.fit(10, callbacks=[Checkpoint(path)], verbose=0)
    assert (caught.value.filename, agent.steps) == (str(path), 0)
    with pytest.raises(SettingError, match="URL"):
        Checkpoint("gs://bucket/last.agent")


def test_a_locked_file_neither_ends_fit_nor_loses_the_checkpoint(tmp_path, monkeypatch):
    path, agent, replace = tmp_path / "last.agent", Tally(Clock, run_eagerly=True), Path.replace

    def as_on_windows(source, target):
        if target == path:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    agent.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        patch.setattr(files, "RETRY_SECONDS", ())
        with pytest.raises(PermissionError, match=r"kept as .*last\.agent\.unplaced"):
            agent.save(path)
        with pytest.warns(TrainingWarning, match="close the program"):
            agent.fit(30, callbacks=[Checkpoint(path, 10)], verbose=0)
    assert [tfl.load(file).steps for file in sorted(tmp_path.iterdir())] == [0, 30]
    agent.save(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("has_own_handler", [False, True])
def test_sigterm_saves_unless_the_program_handles_it(tmp_path, has_own_handler):
    agent, received = Tally(Terminating, run_eagerly=True), []
    handler = (lambda *_: received.append(1)) if has_own_handler else signal.SIG_DFL
    previous = signal.signal(signal.SIGTERM, handler)
    again = Spy()
    again.on_train_end = lambda logs: signal.raise_signal(signal.SIGTERM)
    callbacks = [again, Checkpoint(tmp_path / "a")]
    try:
        if has_own_handler:
            agent.fit(30, callbacks=callbacks, verbose=0)
        else:
            with pytest.raises(SystemExit, match="143"):
                agent.fit(30, callbacks=callbacks, verbose=0)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert tfl.load(tmp_path / "a").steps == (30 if received else 10)
