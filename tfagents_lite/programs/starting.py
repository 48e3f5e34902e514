"""Starting TensorFlow in a process that the package owns."""

import os

from tfagents_lite.system.quiet import quiet_stderr


def import_tensorflow_quietly() -> None:
    """Some of its start-up lines ignore its log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with quiet_stderr():
        from tfagents_lite.programs import disk_cache

        disk_cache.prepare()
