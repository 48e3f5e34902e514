import gc
import os
import signal
from pathlib import Path

# These are read as the libraries load.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Tests compile far more than they train, and together these make compiling five times faster.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # test processes share the cores
os.environ.setdefault("TFAGENTS_LITE_CACHE", str(Path(__file__).parents[1] / ".pytest_cache"))
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

from hypothesis import HealthCheck, settings

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Spares each full garbage collection a visit to every object in TensorFlow's modules."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests marked long")


def pytest_collection_modifyitems(config, items):
    def is_long(item):
        mark = item.get_closest_marker("long")
        return mark and not ("but" in mark.kwargs and mark.kwargs["but"] in item.name)

    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if is_long(item)])
        items[:] = [item for item in items if not is_long(item)]
