import errno

import pytest

from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.system import files


def test_a_folder_is_held_until_the_block_ends(tmp_path):
    lock = tmp_path / "new" / ".lock"
    with files.holding(lock), pytest.raises(SettingError, match="Another call"):
        files.holding(lock).__enter__()
    with pytest.raises(OSError, match="its own"), files.holding(lock):
        raise OSError("its own")


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL])
def test_a_drive_without_locks_is_used_with_a_warning(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "No locks here")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with pytest.warns(TrainingWarning, match="No locks here"), files.holding(tmp_path / ".lock"):
        pass
