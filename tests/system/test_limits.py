import resource

import psutil
import pytest

from tfagents_lite.errors import SettingError
from tfagents_lite.system import limits

GIB = 2**30


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_limit_is_heeded(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text("max\n")
    limits.require_memory(GIB, "Replay", "Shrink it.")
    (tmp_path / name).write_text(f"{GIB}\n")
    limits.require_memory(GIB / 2, "Replay", "Shrink it.")
    with pytest.raises(SettingError, match=r"Replay would take 1.0 GiB.*container has 1.0.*Shrink"):
        limits.require_memory(GIB, "Replay", "Shrink it.")


@pytest.mark.parametrize(
    ("kind", "used"), [(resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")]
)
def test_ulimit_counts_without_what_is_in_use(kind, used):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), used) + GIB, before[1]))
    try:
        limits.require_memory(GIB / 2, "Replay", "")
        with pytest.raises(SettingError, match=r"ulimit leaves 1\.0 GiB"):
            limits.require_memory(GIB, "Replay", "")
    finally:
        resource.setrlimit(kind, before)
