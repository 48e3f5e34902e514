import hashlib
import json
import os
import shutil
import subprocess
import sys
import types
import zipfile

import pytest
import tensorflow as tf

from tfagents_lite.programs import devices, disk_cache, internals


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(disk_cache.VARIABLE, str(tmp_path / 'it\'s "my" cache'))
    monkeypatch.setattr(disk_cache, "SPARE_BYTES", 0)
    return tmp_path / 'it\'s "my" cache/programs'


def compile_as_xla_does(name, code=b"machine code", file="entry.pb"):
    """Returns what it found in place of compiling."""

    def first_call():
        if tf.io.gfile.exists(path := f"{disk_cache.STAGING}/{file}"):
            return tf.io.gfile.GFile(path, "rb").read()
        with tf.io.gfile.GFile(path, "wb") as staged:
            staged.write(code)

    return disk_cache.compiling(name, first_call)


def test_an_entry_serves_its_own_program_on_its_own_machine(folder, monkeypatch):
    assert compile_as_xla_does("one") is None
    assert compile_as_xla_does("other", b"other code") is None
    assert compile_as_xla_does("one") == b"machine code"
    with tf.device("CPU:0"):
        assert compile_as_xla_does("one") is None
    monkeypatch.setattr(internals, "is_deterministic", lambda: True)
    assert compile_as_xla_does("one") is None
    monkeypatch.setattr(devices, "describe", lambda: "another processor")
    assert compile_as_xla_does("one") is None


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:40], lambda b: b.replace(b"content", b"c0ntent")]
)
def test_a_damaged_entry_is_deleted(folder, damage):
    disk_cache.write("key", b"content")
    assert disk_cache.read("key") == b"content"
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert disk_cache.read("key") is None and not entry.exists()


def test_an_entry_under_the_name_of_another_is_not_read(folder):
    for key in "ab":
        disk_cache.write(key, key.encode())
    shutil.copy(*folder.iterdir())
    assert [disk_cache.read(key) for key in "ab"] in ([b"a", None], [None, b"b"])


def test_an_entry_that_xla_passes_over_is_replaced(folder):
    compile_as_xla_does("one")
    assert [compile_as_xla_does("one", b"new", "new.pb") for _ in range(2)] == [None, b"new"]


@pytest.mark.parametrize(("is_known", "attempts"), [(False, 1), (True, 2)])
def test_a_programs_own_error_reaches_the_caller(folder, monkeypatch, is_known, attempts):
    def fail():
        calls.append(1)
        raise tf.errors.InvalidArgumentError(None, None, "its own")

    calls = []
    monkeypatch.setattr(internals, "rename", lambda name: None)
    if is_known:
        compile_as_xla_does("one")
    with pytest.raises(tf.errors.InvalidArgumentError, match="its own"):
        disk_cache.compiling("one", fail)
    assert len(calls) == attempts


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 2500)
    for name in "abac":
        compile_as_xla_does(name, bytes(1000))
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert len([*folder.iterdir()]) == 2
    assert compile_as_xla_does("a")


def test_only_its_own_files_are_counted_and_deleted(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 1500)
    folder.mkdir(0o700, parents=True)
    digest = hashlib.sha256().hexdigest()
    theirs = [folder / name for name in ("train.py", f"{digest}.zip", f"{digest}.entry")]
    for path in theirs:
        path.write_bytes(bytes(2000))
    (folder / "more").mkdir()
    with zipfile.ZipFile(earlier := folder / f"{digest[::-1]}.zip", "w") as archive:
        archive.comment = earlier.name.encode()  # as earlier versions wrote them
        archive.writestr("entry.pb", bytes(1000))
    os.utime(earlier, (0, 0))
    disk_cache.write("key", bytes(1000))
    assert all(path.exists() for path in theirs) and not earlier.exists()
    assert disk_cache.read("key")


def test_the_last_of_a_disk_is_left_alone(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "SPARE_BYTES", 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1500))
    disk_cache.write("large", bytes(600))
    disk_cache.write("small", bytes(400))
    assert disk_cache.read("small") and not disk_cache.read("large")


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_folder_that_others_can_write_to_is_not_used(folder):
    compile_as_xla_does("one")
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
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


PROGRAM = """
import json, sys
import tfagents_lite as tfl
from tfagents_lite.programs import disk_cache
tfl.A2C
exec(sys.argv[1])
for _ in range(2):
    agent = tfl.A2C("CartPole-v1", hidden=(4,), seed=0)
    agent.fit(1, verbose=0)
print(json.dumps([weight.tolist() for weight in agent.network.get_weights()]))
"""
SPOIL = """
unzipped = disk_cache._unzipped
disk_cache._unzipped = lambda content: {n: c[:-99] for n, c in unzipped(content).items()}
"""
FILL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"


@pytest.mark.long
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_later_processes_get_the_same_weights_whatever_the_state_of_the_cache(folder, monkeypatch):
    def train(before=""):
        return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, before]))

    def entries():
        return {path.name: path.stat().st_ino for path in folder.iterdir()}

    folder.parent.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder.parent))
    weights, written = train(), entries()
    assert written
    assert train() == weights and entries() == written  # compiling would have replaced them
    machine_code = {name for name in written if zipfile.is_zipfile(folder / name)}
    assert machine_code and machine_code < written.keys()  # the rest are graphs and models
    assert train(SPOIL) == weights and entries().keys() == written.keys() - machine_code
    shutil.rmtree(folder)
    assert train(FILL) == weights and not entries().keys() & machine_code
