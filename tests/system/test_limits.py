import os
import resource

import pytest

from tfagents_lite.errors import SettingError
from tfagents_lite.system import limits

GIB = 2**30
GROUPS = {
    "version 2, limited above": {
        "cgroup": "0::/pod/job",
        "pod/job/memory.max": "max",
        "pod/memory.max": GIB,
        "pod/job/cpu.max": "max 100000",
        "pod/cpu.max": "350000 100000",
    },
    "version 1, seen from inside": {
        "cgroup": "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n0::/",
        "memory/memory.limit_in_bytes": GIB,
        "cpu/cpu.cfs_quota_us": 150000,
        "cpu/cpu.cfs_period_us": 50000,
        "cpu/docker/cpu.cfs_quota_us": -1,
        "cpu/docker/cpu.cfs_period_us": 50000,
    },
}


@pytest.mark.parametrize("files", GROUPS.values(), ids=GROUPS)
def test_a_containers_limits_are_heeded(files, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(7))
    limits.require_memory(GIB, "Replay", "Shrink it.")
    assert limits.cores() == 7
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert limits.cores() == 3
    limits.require_memory(GIB / 2, "Replay", "Shrink it.")
    with pytest.raises(SettingError, match=r"Replay would take 1.0 GiB.*container has 1.0.*Shrink"):
        limits.require_memory(GIB, "Replay", "Shrink it.")


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_ulimit_counts_without_what_is_in_use(kind, tmp_path, monkeypatch):
    pages = 3 * GIB // resource.getpagesize()
    (tmp_path / "statm").write_text(f"{pages} 1 1 1 0 {pages} 0\n")
    monkeypatch.setattr(limits, "PROCESS", tmp_path)
    monkeypatch.setattr(resource, "getrlimit", lambda k: (4 * GIB if k == kind else -1, -1))
    limits.require_memory(GIB / 2, "Replay", "")
    with pytest.raises(SettingError, match=r"ulimit leaves 1\.0 GiB"):
        limits.require_memory(GIB, "Replay", "")
