"""The guard tells harm from noise, and fails when it finds some."""

import pytest

from benchmarks import guard
from benchmarks.runner import history, session, store, tables


def run_guard(monkeypatch, tmp_path, own, without):
    def measure(agent, task, steps, seed):
        index = guard.SEEDS.index(seed)
        return {"score": own[index], "without": {"curiosity": without[index]}, "random": -100}

    monkeypatch.setattr(store, "PATH", tmp_path / "results.jsonl")
    monkeypatch.setattr(history, "present_commit", lambda: None)
    monkeypatch.setattr(tables, "DOCS", tmp_path)
    monkeypatch.setattr(guard, "measure", measure)
    session.update("guard", guard, {}, [("agent", "PPO"), ("task", "Tills")])


def test_a_mechanism_that_ruins_a_task_fails_it(monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match="curiosity harms PPO on Tills"):
        run_guard(monkeypatch, tmp_path, own=[-118, -150, -130], without=[-32, -47, -40])


@pytest.mark.parametrize(
    "own", [[-20, -60, -55], [-33, -48, -41], [-10, -11, -12]], ids=["noise", "negligible", "help"]
)
def test_other_differences_pass(monkeypatch, tmp_path, own, capsys):
    run_guard(monkeypatch, tmp_path, own, without=[-32, -47, -40])
    assert "| Tills | PPO |" in (printed := capsys.readouterr().out) and "harm" not in printed
