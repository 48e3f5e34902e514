import types

import numpy as np
import pytest
from absl import app

from benchmarks import guard, scores
from benchmarks.runner import apart, session, store, tables

PAGE = "Before\n<!-- squares -->\n| old |\n|---|\n\n| another |\n"


@pytest.fixture
def squares(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PATH", tmp_path / "results.jsonl")
    monkeypatch.setattr(store, "present_commit", lambda: "0123abc")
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
    assert squares.measured == [1, 2, 3] and store.PATH.read_text().count('"0123abc"') == 3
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


def test_a_trial_with_options_leaves_the_manual_alone(squares, tmp_path):
    session.update("squares", squares, {"last": 1})
    assert squares.measured == [1]
    assert (tmp_path / "page.md").read_text() == PAGE


def test_a_call_in_another_process_gives_its_result():
    assert apart.call(tables.text, {"value": [1234.5678, -0.12345]}) == "1,235; −0.123"


@pytest.mark.parametrize("benchmark", [scores, guard], ids=["scores", "guard"])
def test_the_manual_shows_the_stored_runs(benchmark):
    records = store.records(benchmark.__name__.rpartition(".")[2], benchmark.runs())
    page, made = (tables.DOCS / "results.md").read_text("utf-8"), benchmark.tables(records)
    shown = [name for name in made if f"<!-- {name} -->" in page]
    assert shown
    for name in shown:
        assert f"<!-- {name} -->\n{made[name]}\n" in page, "run the benchmark with --nomeasure"
