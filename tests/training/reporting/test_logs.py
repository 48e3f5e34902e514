import csv
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfagents_lite as tfl
from tests.training.clockwork import RETURN, Clock, Tally, TensorClock, episode_ends
from tfagents_lite.errors import LoadError, SettingError, TrainingWarning


def read_events(folder):
    keep_all = {"scalars": 0, "histograms": 0}
    return EventAccumulator(str(folder), keep_all, purge_orphaned_data=False).Reload()


def column(path, name):
    with path.open(newline="") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_two_fits_make_one_log_in_every_format(tmp_path):
    agent = Tally(Clock, gamma=0.5, learning_rate="linear:1,0,10", info_keys=["late"])
    for _ in range(2):
        evaluate = tfl.callbacks.Evaluate(1000, episodes=1)
        agent.fit(1000, log_dir=tmp_path, callbacks=[evaluate], verbose=0)
    stored = json.loads((tmp_path / "settings.json").read_text())
    assert (stored["agent"], stored["settings"]["gamma"]) == ("Tally", 0.5)
    assert stored["settings"]["learning_rate"] == "linear:1,0,10"
    assert stored["versions"]["numpy"] == np.__version__
    assert column(tmp_path / "episodes.csv", "steps") == episode_ends(2000)
    assert column(tmp_path / "metrics.csv", "rollouts") == [50.5, 150.5]
    assert column(tmp_path / "evaluations.csv", "mean") == [RETURN, RETURN]
    events = read_events(tmp_path)
    assert sorted((e.step, e.value) for e in events.Scalars("train/rollouts")) == [
        (1000, 50.5),
        (2000, 150.5),
    ]
    for tag, value in {"episode/return": 28, "episode/info/late": 1, "evaluation/mean": 28}.items():
        assert {event.value for event in events.Scalars(tag)} == {value}
    assert not list(tmp_path.glob("*.zip"))
    assert tfl.History.read(tmp_path).episode_info["late"].tolist() == [1] * 284


@pytest.mark.parametrize(
    ("cls", "settings", "scalars", "histograms"),
    [
        (
            tfl.A2C,
            {"target_kl": 0.01, "n_envs": 2, "rollout_length": 5},
            "policy_loss value_loss entropy explained_variance policy_scale",
            "targets gradients",
        ),
        (
            tfl.DQN,
            {"learning_starts": 50, "buffer_size": 100, "train_every": 4},
            "epsilon mean_q max_q target_updates",
            "targets q_values gradients",
        ),
    ],
)
@pytest.mark.long
def test_tensorboard_has_each_familys_summaries(cls, settings, scalars, histograms, tmp_path):
    agent = cls(TensorClock, hidden=(8,), histograms=True, seed=0, **settings)
    agent.fit(200, log_dir=tmp_path, verbose=0)
    events = read_events(tmp_path)
    shared = "loss learning_rate gradient_norm steps_per_second"
    wanted = {f"train/{name}" for name in f"{shared} {scalars}".split()}
    assert wanted | {"episode/return", "episode/length"} <= set(events.Tags()["scalars"])
    for tag in histograms.split():
        assert events.Histograms(tag)[-1].histogram_value.sum_squares > 0
    (tag,) = (tag for tag in events.Tags()["histograms"] if tag.startswith("weights/0_"))
    weights, logged = agent.network.trainable_weights[0].numpy(), events.Histograms(tag)[-1]
    found = logged.histogram_value
    assert (logged.step, sum(found.bucket), found.max) == (200, weights.size, weights.max())


def test_a_resume_from_an_older_checkpoint_repeats_no_step_and_loses_nothing(tmp_path):
    agent, run = Tally(TensorClock), tmp_path / "run"
    checkpoint = tfl.callbacks.Checkpoint(tmp_path / "{steps}.agent", 1000)
    agent.fit(3000, log_dir=run, callbacks=[checkpoint], verbose=0)
    before = contents(run)
    tfl.load(tmp_path / "1000.agent", TensorClock).fit(3000, log_dir=run, verbose=0)
    assert column(run / "episodes.csv", "steps") == episode_ends(4000)
    assert [e.step for e in read_events(run).Scalars("train/rollouts")] == [1000, 2000, 3000, 4000]
    assert zipfile.ZipFile(run / "superseded-1.zip").read("metrics.csv") == before["metrics.csv"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("settings.json", '{"run_id": "another"}'),
        ("settings.json", "{}"),
        ("settings.json", "not JSON"),
        ("episodes.csv", "mine"),
        ("events.out.tfevents.1", ""),
    ],
)
def test_another_runs_files_are_never_touched(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    agent = Tally(Clock)
    with pytest.raises(SettingError, match="already holds another run"):
        agent.fit(10, log_dir=tmp_path)
    with pytest.raises(SettingError, match="is a file"):
        agent.fit(10, log_dir=tmp_path / name)
    assert contents(tmp_path) == {name: text.encode()} and agent.steps == 0


def test_without_tensorboard_csv_is_written_and_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.warns(TrainingWarning, match=r'pip install "\.\[tensorboard\]"') as caught:
        Tally(Clock).fit(20, log_dir=tmp_path, verbose=0)
    assert caught[0].filename == __file__
    assert set(contents(tmp_path)) == {"settings.json", "last.agent", "episodes.csv", "metrics.csv"}


def test_reading_ignores_a_half_written_line_and_names_a_damaged_file(tmp_path):
    with pytest.raises(LoadError, match="no run folder"):
        tfl.History.read(tmp_path)
    (tmp_path / "episodes.csv").write_text("steps,length,return\r\n5,5,123\r\n9,4,12")
    assert tfl.History.read(tmp_path).episode_returns.tolist() == [123, 12]
    (tmp_path / "settings.json").write_text('{"logged_steps": null}')  # a killed run
    assert tfl.History.read(tmp_path).episode_returns.tolist() == [123]
    (tmp_path / "episodes.csv").write_text("steps;return\n5;1,5\n")
    with pytest.raises(LoadError, match=r"episodes\.csv"):
        tfl.History.read(tmp_path)


def test_a_csv_that_an_editor_saved_reads_and_resumes_as_the_clean_one(tmp_path):
    agent, path = Tally(Clock), tmp_path / "episodes.csv"
    for edit in (bytes.rstrip, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")):
        agent.fit(30, log_dir=tmp_path, verbose=0)
        path.write_bytes(edit(path.read_bytes()))
        assert tfl.History.read(tmp_path).episode_steps.tolist() == episode_ends(agent.steps)
    agent.fit(30, log_dir=tmp_path, verbose=0)
    assert column(path, "steps") == episode_ends(90)


def test_a_locked_csv_ends_no_fit_and_catches_up(tmp_path, monkeypatch):
    def refusing(method):
        def call(path, *arguments, **keywords):
            if path.name == "episodes.csv":
                raise PermissionError(13, "The file is open in another program")
            return method(path, *arguments, **keywords)

        return call

    agent = Tally(Clock)
    agent.fit(30, log_dir=tmp_path, verbose=0)
    with monkeypatch.context() as patch, pytest.warns(TrainingWarning, match="close the program"):
        for name in ("open", "unlink"):
            patch.setattr(Path, name, refusing(getattr(Path, name)))
        for _ in range(2):
            agent.fit(30, log_dir=tmp_path, verbose=0)
    agent.fit(30, log_dir=tmp_path, verbose=0)
    assert column(tmp_path / "episodes.csv", "steps") == episode_ends(120)
    with pytest.raises(SettingError, match="is a URL"):
        agent.fit(10, log_dir="ram://run")
