import importlib
import json
import os
import re
import subprocess
import types

import numpy as np
import pytest
from absl import app

from benchmarks import MANUAL
from benchmarks.runner import apart, cores, history, session, store, tables

PAGE = "Before\n<!-- squares -->\n| old |\n|---|\n\n| another |\n"


@pytest.fixture
def commit(tmp_path, monkeypatch):
    """Adds to a file of a new repository, and commits it if there is a message."""

    def git(*words):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *who, *words], cwd=root, check=True, capture_output=True)

    def change(path, message=None):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        with (root / path).open("a") as file:
            file.write("more\n")
        if message:
            git("add", path)
            git("commit", "-m", message)

    (root := tmp_path / "repository").mkdir()
    monkeypatch.setattr(history, "ROOT", root)
    git("init")
    change("tfagents_lite/agents/ppo.py", "Start")
    return change


@pytest.fixture
def squares(tmp_path, monkeypatch, commit):
    monkeypatch.setattr(store, "PATH", tmp_path / "results.jsonl")
    monkeypatch.setattr(tables, "DOCS", tmp_path)
    (tmp_path / "page.md").write_text(PAGE)

    def measure(n):
        if n == benchmark.fails_at:
            raise KeyboardInterrupt
        benchmark.measured.append(n)
        return {"square": np.float32(-n * n)}

    def runs(last=3):
        return [{"n": n} for n in range(1, last + 1)]

    benchmark = types.SimpleNamespace(runs=runs, measure=measure, measured=[], fails_at=None)
    return benchmark


def test_a_stopped_benchmark_goes_on_and_rewrites_its_table(squares, tmp_path):
    squares.fails_at = 3
    with pytest.raises(KeyboardInterrupt):
        session.update("squares", squares, {})
    squares.fails_at = None
    session.update("squares", squares, {})
    assert squares.measured == [1, 2, 3]
    assert store.PATH.read_text().count(history.present_commit()) == 3
    table = "| n | square |\n|---|---|\n| 1 | −1 |\n| 2 | −4 |\n| 3 | −9 |\n"
    assert (tmp_path / "page.md").read_text("utf-8") == PAGE.replace("| old |\n|---|\n", table)


def test_only_the_chosen_runs_are_forgotten(squares):
    session.update("squares", squares, {})
    session.update("others", squares, {}, only=[("n", 1)])
    session.update("squares", squares, {}, only=[("n", 1), ("n", 3)], forget=True, measure=False)
    assert store.records("squares", squares.runs()) == [{"n": 2, "square": -4}]
    assert store.records("others", squares.runs()) == [{"n": 1, "square": -1}]
    with pytest.raises(app.UsageError, match="leaves no run"):
        session.update("squares", squares, {}, only=[("m", 1)])


def test_no_table_is_written_from_runs_that_the_package_has_outdated(squares, commit, tmp_path):
    squares.is_reference = lambda run: run["n"] == 2
    session.update("squares", squares, {})
    commit("tfagents_lite/cli/main.py", "Add a flag")
    commit("tfagents_lite/agents/ppo.py", f"Rename a variable\n\n{history.UNCHANGED}")
    session.update("squares", squares, {})
    assert squares.measured == [1, 2, 3]
    commit("tfagents_lite/agents/ppo.py", "Change a default")
    (tmp_path / "page.md").write_text(PAGE)
    with pytest.raises(SystemExit, match="changed since 2 of its runs"):
        session.update("squares", squares, {}, measure=False)
    with pytest.raises(SystemExit, match="changed since 1 of its runs"):
        session.update("squares", squares, {}, only=[("n", 3)])
    assert (tmp_path / "page.md").read_text() == PAGE
    session.update("squares", squares, {})
    assert squares.measured == [1, 2, 3, 3, 1] and (tmp_path / "page.md").read_text() != PAGE


@pytest.mark.parametrize("unknown", [None, "0123456789"])
def test_a_run_of_no_known_commit_is_outdated(squares, unknown):
    store.add("squares", {"n": 1}, {"square": 7}, unknown)
    with pytest.raises(SystemExit, match="no table"):
        session.update("squares", squares, {}, measure=False)


def test_edited_code_is_measured_afresh_and_leaves_no_trace(squares, commit, tmp_path, capsys):
    commit("tfagents_lite/agents/ppo.py")
    session.update("squares", squares, {})
    assert "| 3 | −9 |" in capsys.readouterr().out
    assert not store.PATH.exists() and (tmp_path / "page.md").read_text() == PAGE


def cores_of(run):
    return sorted(os.sched_getaffinity(0))


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.long
def test_runs_side_by_side_get_one_core_each():
    two, runs = cores_of(None)[:2], [{"run": run} for run in range(4)]
    found = [*cores.side_by_side(cores_of, runs, two)]
    assert sorted(run["run"] for run, _ in found) == [0, 1, 2, 3]
    assert all(used in ([two[0]], [two[1]]) for _, used in found)


def test_a_trial_with_options_leaves_the_manual_alone(squares, tmp_path):
    session.update("squares", squares, {"last": 1})
    assert squares.measured == [1]
    assert (tmp_path / "page.md").read_text() == PAGE


def test_a_call_in_another_process_gives_its_result():
    assert apart.call(tables.text, {"value": [1234.5678, -0.12345]}) == "1,235; −0.123"


@pytest.mark.parametrize("name", MANUAL)
def test_the_manual_shows_the_stored_runs(name):
    benchmark = importlib.import_module(f"benchmarks.{name}")
    records = store.records(name, json.loads(json.dumps(benchmark.runs())))
    pages = "".join(page.read_text("utf-8") for page in tables.DOCS.rglob("*.md"))
    for title, made in benchmark.tables(records).items():
        shown = re.search(rf"<!-- {title} -->\n((\|.*\n)*)", pages)
        assert (shown[1] if shown else "") == made, "run the benchmark with --nomeasure"
