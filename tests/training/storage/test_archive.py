import io
import json
import os
import random
import stat
import subprocess
import sys
import time
import tracemalloc
import zipfile

import numpy as np
import pytest

from tfagents_lite.errors import LoadError, SettingError
from tfagents_lite.training.storage import archive

ARRAYS = {
    "matrix": np.arange(12, dtype=np.float32).reshape(3, 4),
    "nested/scalar": np.array(2**40),
    "pixels": np.arange(200, dtype=np.uint8),
    "empty": np.zeros((0, 3)),
    "größe": np.array([True, False]),
}


@pytest.fixture
def path(tmp_path):
    archive.write(tmp_path / "small.agent", {"note": "first"}, ARRAYS.items())
    return tmp_path / "small.agent"


def npy(array, **options):
    buffer = io.BytesIO()
    np.save(buffer, array, **options)
    return buffer.getvalue()


def replace_member(path, name, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        members = {n: old.read(n) for n in old.namelist()} | {name: content}
    with zipfile.ZipFile(path, "w", compression) as new:
        for member, data in members.items():
            if data is not None:
                new.writestr(member, data)


def assert_is_original(header, arrays):
    assert header["note"] == "first"
    assert arrays.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_round_trip(path):
    assert_is_original(*archive.read(path))


def test_numpy_alone_reads_the_file(path):
    with np.load(path, allow_pickle=False) as file:
        np.testing.assert_array_equal(file["matrix"], ARRAYS["matrix"])
        assert json.loads(file["agent.json"])["version"] == 4


def test_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(LoadError, match=r"small\.agent is truncated"):
            archive.read(path)


def test_no_changed_byte_changes_the_content_unnoticed(path):
    whole, generator, refused = path.read_bytes(), random.Random(0), 0
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= generator.randrange(1, 256)
        path.write_bytes(damaged)
        try:
            content = archive.read(path)
        except LoadError as error:
            assert "small.agent" in str(error)
            refused += 1
        else:
            assert_is_original(*content)  # a date or another field that nothing reads
    assert refused > len(whole) / 2


def test_a_missing_array_is_noticed(path):
    replace_member(path, "pixels.npy", None)
    with pytest.raises(LoadError, match="4 of 5 arrays"):
        archive.read(path)


@pytest.mark.parametrize("shape", [(10**9,), (10**6, 10**6), (-3, -4), (11,)])
def test_a_false_array_size_is_refused_before_allocation(path, shape):
    buffer = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, description)
    replace_member(path, "matrix.npy", buffer.getvalue() + bytes(48))
    tracemalloc.start()
    try:
        with pytest.raises(LoadError, match=r"small\.agent"):
            archive.read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_compressed_members_are_refused(path):
    replace_member(path, "pixels.npy", npy(np.zeros(10**6, np.uint8)), zipfile.ZIP_DEFLATED)
    with pytest.raises(LoadError, match="compressed"):
        archive.read(path)


def test_a_pickled_array_is_not_unpickled(path, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    replace_member(path, "pixels.npy", npy(np.array([MakesFolder()]), allow_pickle=True))
    with pytest.raises(LoadError, match="object"):
        archive.read(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b'{"format": "tfagents_lite", "version": 99}', "version 99.*newer.*Upgrade"),
        (b'{"format": "other", "version": 1}', "format is 'other'"),
        (b"[" * 10**5, "damaged"),
        (b"\xff\xfe\x00", "damaged"),
        (None, "not a saved agent: it has no agent.json"),
    ],
    ids=["newer", "foreign", "deep", "binary", "another zip"],
)
def test_other_headers_are_explained(path, header, message):
    replace_member(path, "agent.json", header)
    with pytest.raises(LoadError, match=rf"small\.agent.*{message}"):
        archive.read(path)


def test_a_header_too_large_to_read_is_not_written(path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_HEADER_BYTES", 1000)
    with pytest.raises(SettingError, match="allows 1,000"):
        archive.write(path, {"note": "x" * 1000}, [])
    assert_is_original(*archive.read(path))


def test_an_interrupted_write_leaves_the_earlier_file_and_nothing_else(path):
    def arrays():
        yield "first", np.zeros(10**5)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        archive.write(path, {}, arrays())
    assert_is_original(*archive.read(path))
    assert list(path.parent.iterdir()) == [path]


def test_replacing_keeps_links_and_permissions(path):
    path.chmod(0o600)
    link = path.with_name("latest.agent")
    link.symlink_to(path)
    archive.write(link, {"note": "second"}, [])
    assert link.is_symlink()
    assert archive.read(path)[0]["note"] == "second"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_new_folders_and_long_names_work_but_folders_and_pipes_are_not_replaced(tmp_path):
    target = tmp_path / "new" / "deeper" / ("n" * 250)
    archive.write(target, {"note": "first"}, ARRAYS.items())
    assert_is_original(*archive.read(target))
    os.mkfifo(tmp_path / "pipe")
    for name in ("new", "pipe"):
        with pytest.raises(OSError, match="name a file"):
            archive.write(tmp_path / name, {}, [])
    with pytest.raises(LoadError, match="is a folder"):
        archive.read(tmp_path / "new")


def test_only_abandoned_partial_files_are_removed(path):
    ages = {
        ".small.agent.0123abcd.partial": 7200,
        ".small.agent.456789ef.partial": 0,
        ".small.agent.mine.partial": 7200,
    }
    for name, age in ages.items():
        path.with_name(name).touch()
        os.utime(path.with_name(name), (time.time() - age,) * 2)
    archive.write(path, {}, [])
    assert {p.name for p in path.parent.iterdir()} == {*list(ages)[1:], path.name}


# Forks writers, kills each at a random moment of its first few saves, and keeps what it left.
KILLER = """
import os, random, shutil, signal, sys, time
from tfagents_lite.training.storage import archive

source, folder = sys.argv[1:]
header, arrays = archive.read(source)
target = shutil.copy(source, f"{folder}/target.agent")
began = time.monotonic()
archive.write(target, header, arrays.items())
one_save = time.monotonic() - began
random.seed(0)
for index in range(50):
    started, announce = os.pipe()
    if not (pid := os.fork()):
        os.write(announce, b"!")
        for _ in range(1000):
            archive.write(target, {**header, "budget": index}, arrays.items())
        os._exit(0)
    os.read(started, 1)
    time.sleep(random.uniform(0, 3 * one_save))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    shutil.copy(target, f"{folder}/left_{index}.agent")
"""


def test_fifty_kills_while_saving_each_leave_a_file_that_loads(tmp_path):
    import tfagents_lite as tfl

    agent, source = tfl.A2C("CartPole-v1", hidden=(8,), n_envs=1, seed=0), tmp_path / "source"
    agent.save(source)
    subprocess.run([sys.executable, "-c", KILLER, source, tmp_path], check=True, timeout=300)
    assert len(list(tmp_path.glob(".*.partial"))) >= 10, "the kills missed the writes"
    expected = archive.read(source)[1]
    for index in range(50):
        np.testing.assert_equal(archive.read(tmp_path / f"left_{index}.agent")[1], expected)
    observation = np.full(4, 0.1, np.float32)
    assert tfl.load(tmp_path / "target.agent").value(observation) == agent.value(observation)
