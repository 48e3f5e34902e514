"""Copies of an environment that know its present and nothing of its future."""

from __future__ import annotations

import contextlib
import pickle
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tfagents_lite.envs.copying import NotCopyable, true_copies
from tfagents_lite.envs.steering import layers
from tfagents_lite.errors import SettingError

SHARED_BYTES = 2**15  # copies share an array of this size, unless they write to it

_FRESH: dict[type, Callable[[int], Any]] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: lambda seed: np.random.RandomState(np.random.MT19937(seed)),
    np.random.SeedSequence: np.random.SeedSequence,
    random.Random: random.Random,
    **{kind: kind for kind in np.random.BitGenerator.__subclasses__()},
}
_GENERATORS = *_FRESH, np.random.BitGenerator
# By package and class. Copies draw no pictures, so they do without what `render` has opened.
_FOR_DRAWING = {
    *(("pygame", name) for name in ("Surface", "Clock", "Font")),
    *(("gymnasium", name) for name in ("OffScreenViewer", "WindowViewer")),
}
_FOREIGN_GENERATORS = {
    ("tensorflow", "Generator"),
    ("torch", "Generator"),
    ("keras", "SeedGenerator"),
}
_FILMING = gymnasium.wrappers.RecordVideo, gymnasium.wrappers.HumanRendering
_one_search = threading.RLock()  # the process has one set of global generators


def require_permission(env: Any, fully_observed: bool, signature: str = "resample(self)") -> None:
    if not (fully_observed or resamplers(env)):
        raise SettingError(
            f"A planner tries actions on copies of {type(layers(env)[-1]).__name__}, and a copy "
            "holds all that the environment has drawn already. If reset draws the demand, prices "
            "or cards in advance, the planner would see the future, and score better than it "
            f"could in use. Give the environment a method {signature} that redraws whatever the "
            "decision maker cannot know or, if there is nothing of that kind, pass "
            "Planner(..., fully_observed=True)."
        )


@contextlib.contextmanager
def futures_of(env: Any, seed: int, shares_arrays: bool) -> Iterator[Futures]:
    """Afterwards `env` is as it was, and so are NumPy's and Python's global generators."""
    try:
        with _one_search, true_copies(env, _is_replaced if shares_arrays else _is_unwanted) as copy:
            before = np.random.get_state(legacy=False), random.getstate()
            try:
                np.random.seed(seed % 2**32)
                random.seed(seed)
                yield Futures(copy)
            finally:
                np.random.set_state(before[0])
                random.setstate(before[1])
    except NotCopyable as error:
        raise NotCopyable(
            f"A planner needs true copies of {type(layers(env)[-1]).__name__}, which cannot be "
            f"copied: {str(error).rstrip('.')}. Plan on a simulator that keeps all its state, and "
            "its random generators, in its own attributes."
        ) from error


class Futures:
    """Makes copies. Those of one `seed` meet the same luck."""

    def __init__(self, copy: Callable[..., Any]) -> None:
        self._copy, self._globals = copy, _global_states()
        self.shared: dict[int, np.ndarray] = {}  # by the original's id

    def draw(self, seed: int) -> Future:
        generators: list[tuple[Any, int]] = []

        def fresh(kind: type) -> Any:
            own = seed + (len(generators) << 64)
            generators.append((_FRESH[kind](own), own))
            return generators[-1][0]

        def stand_in(value: Any) -> Any:
            if type(value) in _FRESH:
                return fresh(type(value))
            if type(value) is np.ndarray:
                return self._read_only(value)
            return value if type(value) is EnvSpec else None

        env = self._copy(stand_in)
        core = layers(env)[-1]
        if isinstance(core, gymnasium.Env) and core._np_random is None:
            core.np_random = fresh(np.random.Generator)
        if vars(core).get("render_mode") == "human":
            core.render_mode = None
        for resample in resamplers(env):
            resample()
        return Future(env, generators)

    def have_drawn_globally(self) -> bool:
        return _global_states() != self._globals

    def _read_only(self, array: np.ndarray) -> np.ndarray:
        if id(array) not in self.shared:
            self.shared[id(array)] = twin = array.copy("K")
            twin.flags.writeable = False
        return self.shared[id(array)]


class Future:
    def __init__(self, env: Any, generators: list[tuple[Any, int]]) -> None:
        self.env, self._generators = env, generators

    def has_drawn(self) -> bool:
        """Whether chance has had a part in it so far, in `resample` or in a step."""
        return any(
            pickle.dumps(used) != pickle.dumps(_FRESH[type(used)](seed))
            for used, seed in self._generators
        )


def resamplers(env: Any) -> list[Callable[[], Any]]:
    """From the inside out. PettingZoo's wrappers pass on an attribute that is not their own."""
    owners = (x for x in layers(env)[::-1] if hasattr(type(x), "resample") or "resample" in vars(x))
    return [owner.resample for owner in owners if callable(owner.resample)]


def _is_unwanted(value: Any) -> bool:
    """Whether a copy must not have it. Raises where nothing could take its place."""
    kind = type(value)
    if kind in _FRESH or kind is EnvSpec:
        return True
    name = str(kind.__module__).partition(".")[0], kind.__name__
    if isinstance(value, _GENERATORS) or name in _FOREIGN_GENERATORS:
        raise NotCopyable(f"its {'.'.join(name)} would give a copy the numbers that are to come")
    if isinstance(value, _FILMING):
        raise NotCopyable(f"{kind.__name__} would show every simulation (tfl.record does not)")
    if name == ("tfagents_lite", "GymnasiumView"):
        raise NotCopyable("it wraps a TensorFlow environment, which is planned on only bare")
    return name in _FOR_DRAWING


def _is_replaced(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.nbytes >= SHARED_BYTES and value.flags.owndata and not value.dtype.hasobject
    return _is_unwanted(value)


def _global_states() -> bytes:
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))
