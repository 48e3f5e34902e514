"""Settings as JSON. What JSON has no word for becomes a dict with one key that starts with `$`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import keras
import numpy as np

from tfagents_lite import schedules
from tfagents_lite.networks import config
from tfagents_lite.settings.declaring import Setting

NOT_STORED = "$not_stored"


def to_json(value: Any, declaration: Setting) -> Any:
    try:
        tagged = _encode(value)
    except (ValueError, RecursionError) as error:
        return not_stored(error)
    # Where the setting's check makes a list a tuple or text a schedule, the plain spelling will do.
    if declaration.check and isinstance(value, (tuple, *schedules.KINDS)):
        (plain,) = tagged.values()
        try:
            if declaration.check(plain) == value:
                return plain
        except Exception:
            pass
    return tagged


def not_stored(reason: Any) -> dict[str, str]:
    return {NOT_STORED: str(reason)}


def why_not_stored(stored: Any) -> str | None:
    return stored.get(NOT_STORED) if isinstance(stored, dict) else None


def from_json(stored: Any) -> Any:
    """Raises ValueError with the reason."""
    if isinstance(stored, list):
        return [from_json(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if not any(key.startswith("$") for key in stored):
        return {key: from_json(item) for key, item in stored.items()}
    ((tag, content),) = stored.items()
    match tag:
        case "$tuple":
            return tuple(from_json(content))
        case "$dict":
            return dict(from_json(content))
        case "$float":
            return float(content)
        case "$array" if np.dtype(content["dtype"]).kind in "fiub":
            return np.array(from_json(content["values"]), content["dtype"]).reshape(
                content["shape"]
            )
        case "$schedule":
            return schedules.parse(content)
        case "$wrapper" if content in gymnasium.wrappers.__all__:
            return getattr(gymnasium.wrappers, content)
        case "$keras":
            return config.from_config(content)
    raise ValueError(content if tag == NOT_STORED else f"{tag} is not understood")


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    # Exact types: an enum or a named tuple would come back as something else.
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        items = [_encode(item) for item in value]
        return items if kind is list else {"$tuple": items}
    if isinstance(value, Mapping):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _encode(item) for key, item in value.items()}
        return {"$dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind is np.ndarray and value.dtype.kind in "fiub":
        values = _encode(value.ravel().tolist())
        return {"$array": {"dtype": value.dtype.name, "shape": [*value.shape], "values": values}}
    if kind in schedules.KINDS:
        return {"$schedule": schedules.spell(value)}
    name = getattr(value, "__name__", "")
    if isinstance(value, type) and value is vars(gymnasium.wrappers).get(name):
        return {"$wrapper": name}
    if isinstance(value, keras.Layer | keras.optimizers.Optimizer):
        return {"$keras": config.to_config(value)}
    raise ValueError(f"it holds a {kind.__name__} object, which is not plain data")
