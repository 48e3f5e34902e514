"""Reading an environment's info, and the numbers that `info_keys` takes from it."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.errors import EnvError

LARGEST = float(np.finfo(np.float32).max)
ABSENT = object()  # the observation of a player who is not in the game
ALIAS = "/"  # before a key, marks a cost, which `info_keys` may reduce in another way too
_WEIGH = (
    ". Weigh its parts, as with wrappers=[lambda env: TransformReward(env, lambda r: r[0] + 0.1 * "
    "r[1])], or move a part to info and bound it with limits="
)
_NAME_EACH = (
    '. Name a part by its place or key, as "cost/0", or give limits one for each part, as '
    '{"cost": [1.0, 5.0]}'
)
_FOLDS: dict[str, Any] = {"sum": operator.add, "mean": operator.add, "min": min, "max": max}


class Measures:
    """Reduces the steps of each copy's episode.

    A step without the key is skipped. So is one with NaN, unless the key is a cost's.
    """

    def __init__(self, reductions: Mapping[str, str], size: int) -> None:
        self._reductions = reductions
        self.reads_every_step = any(how != "last" for how in reductions.values())
        self.missing, self.offered = set(reductions), set[str]()
        self._totals: list[dict[str, tuple[float, int]]] = [{} for _ in range(size)]

    def restart(self) -> None:
        for totals in self._totals:
            totals.clear()

    def add(self, copy: int, info: Mapping[str, Any], last: bool) -> None:
        totals = self._totals[copy]
        for key, how in self._reductions.items():
            if (last or how != "last") and (value := find(info, key)) is not None:
                self.missing.discard(key)
                value = number(label(key), value, finite=key.startswith(ALIAS))
                if not math.isnan(value):
                    total, count = totals.get(key, (0.0, 0))
                    totals[key] = _FOLDS[how](total, value) if count else value, count + 1
        if self.missing:
            self.offered.update(names(info))

    def take(self, copy: int) -> list[float]:
        """The values of the episode that has just ended."""
        totals, self._totals[copy] = self._totals[copy], {}
        values = []
        for key, how in self._reductions.items():
            nothing = 0.0 if how == "sum" and key not in self.missing else math.nan
            total, count = totals.get(key, (nothing, 1))
            values.append(total / count if how == "mean" else total)
        return values


def find(info: Any, key: str) -> Any:
    """`info["kpi/fill"]` or `info["kpi"]["fill"]`; None if there is neither.

    "cost/1" is the second number of the array `info["cost"]`.
    """
    if not isinstance(info, Mapping):
        return _element(info, int(key)) if key.isdecimal() else None
    if key in info:
        return info[key]
    if key == "is_success":  # as Gymnasium-Robotics' mazes and Meta-World spell it
        return info.get("success")
    if key.startswith(ALIAS):
        return find(info, key.removeprefix(ALIAS))
    head, _, rest = key.partition("/")
    return find(info.get(head), rest) if rest else None


def _element(values: Any, index: int) -> Any:
    if isinstance(values, list | tuple):
        return values[index] if index < len(values) else None
    shape = tuple(getattr(values, "shape", ()))  # a tensor's first axis is the batch
    return values[..., index] if shape and index < shape[-1] else None


def label(key: str) -> str:
    return f"info[{key.removeprefix(ALIAS)!r}]"


def cost_of(info: Any, key: str) -> float:
    """A step without the key costs nothing."""
    return 0.0 if (value := find(info, key)) is None else number(label(key), value)


def names(info: Any) -> Iterator[str]:
    for key, value in info.items() if isinstance(info, Mapping) else ():
        yield from (
            (f"{key}/{n}" for n in names(value)) if isinstance(value, Mapping) else [str(key)]
        )


def absence(missing: Collection[str], offered: Collection[str]) -> tuple[str, str]:
    """The symptom and the advice for keys that were never found."""
    return (
        f"info_keys names {', '.join(map(repr, sorted(missing)))}, which never appeared in info.",
        f"It has held {', '.join(map(repr, sorted(offered)[:50])) or 'nothing'}. A key in a list, "
        'or with "last", is read from an episode\'s last step only.',
    )


def number(name: str, value: Any, finite: bool = True) -> float:
    if type(value) is not float:
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "fiub":
            is_several = array.size > 1 or isinstance(value, Mapping)
            advice = advice_for_several(name) * is_several
            raise EnvError(f"{name} must be one number, but is {value!r:.80}{advice}")
        value = float(array.item())
    if finite and not abs(value) <= LARGEST:
        raise EnvError(f"{name} is {'NaN' if math.isnan(value) else value}")
    return value


def advice_for_several(name: str) -> str:
    """What to do where several numbers come in place of one."""
    return _WEIGH if name == "reward" else _NAME_EACH if name.startswith("info[") else ""


def info_of(infos: Any, index: int) -> dict[str, Any]:
    """One environment's share of a vector environment's info, where `_key` flags who has `key`."""
    if isinstance(infos, list):
        return dict(infos[index])
    own = {}
    for key, values in infos.items():
        present = infos.get(f"_{key}")
        if str(key).startswith("_") or (present is not None and not present[index]):
            continue
        if isinstance(values, Mapping):
            own[key] = info_of(values, index)
        elif isinstance(values, np.ndarray | list | tuple) and len(values) > index:
            own[key] = values[index]
    return own


@contextlib.contextmanager
def ragged_infos(core: Any) -> Iterator[None]:
    """Meanwhile, one of Gymnasium's vector environments takes info whose arrays differ in length.

    It would stack them, and fail on the masks of a `Pick`. It has no public way to change that.
    """
    add_info = core._add_info

    def add(infos: dict[str, Any], own: Mapping[str, Any], index: int) -> Any:
        for key, value in own.items():
            held = infos.get(key)
            if isinstance(held, np.ndarray) and held.ndim > 1 and held.shape[1:] != np.shape(value):
                infos[key] = np.fromiter(held, object)
        return add_info(infos, own, index)

    core._add_info = add
    try:
        yield
    finally:
        del core._add_info
