import os
import subprocess
import sys

import pytest

from tfagents_lite.programs import disk_cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(disk_cache.VARIABLE, str(tmp_path))
    return tmp_path / "programs"


def compile_as_xla_does(name, code=b"machine code"):
    """Returns what it found in place of compiling."""
    with disk_cache.compiling(name):
        path = disk_cache.Path(disk_cache._staging().name, "entry.pb")
        if path.exists():
            return path.read_bytes()
        path.write_bytes(code)


def test_an_entry_serves_its_own_program_on_its_own_machine(folder, monkeypatch):
    assert compile_as_xla_does("one") is None
    assert compile_as_xla_does("other", b"other code") is None
    assert compile_as_xla_does("one") == b"machine code"
    monkeypatch.setattr(disk_cache, "_machine", lambda: "another processor")
    assert compile_as_xla_does("one") is None


@pytest.mark.parametrize("damage", [lambda b: b[:40], lambda b: b.replace(b"machine", b"mach1ne")])
def test_a_damaged_entry_is_replaced(folder, damage):
    compile_as_xla_does("one")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compile_as_xla_does("one") for _ in range(2)] == [None, b"machine code"]


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2500)
    for name in "abac":
        compile_as_xla_does(name, bytes(1000))
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert len([*folder.iterdir()]) == 2
    assert compile_as_xla_does("a")


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_folder_that_others_can_write_to_is_not_used(folder):
    compile_as_xla_does("one")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    disk_cache.Path(disk_cache._staging().name, "entry.pb").unlink()
    assert compile_as_xla_does("one") is None
    compile_as_xla_does("other")
    assert len([*folder.iterdir()]) == 1


@pytest.mark.parametrize("place", ["off", "file"])
def test_it_does_without_a_folder(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv(disk_cache.VARIABLE, place)
    compile_as_xla_does("one")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.long
def test_a_later_process_loads_the_program_and_gets_the_same_weights(folder):
    program = """
import tfagents_lite as tfl
from tfagents_lite.programs import disk_cache
agent = tfl.A2C("tf/CartPole-v1", hidden=(4,), seed=0)
agent.fit(1, verbose=0)
(staged,) = disk_cache.Path(disk_cache._staging().name).glob("*.pb")
print(staged.name, agent.network.get_weights())
"""
    runs = [subprocess.check_output([sys.executable, "-c", program]) for _ in range(2)]
    assert runs[0] == runs[1]
    assert len([*folder.iterdir()]) == 1
