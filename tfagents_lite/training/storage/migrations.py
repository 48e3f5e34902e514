"""Older files, as today's format would hold them. The rules here are those of their time."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.settings.declaring import UNSET
from tfagents_lite.spaces.description import rebuild_codec
from tfagents_lite.spaces.observations import Codec

# How agents behaved before they had these settings, as a file would spell it.
_ABSENT = {
    "action_decay": 0.0,
    "advantage_learning": 0.0,
    "baseline": None,
    "batch_norm": False,
    "bound_weight": 0.0,
    "budget": None,
    "burn_in": 8,
    "curiosity": None,
    "device": "auto",
    "drop_quantiles": None,
    "hindsight": False,
    "image_convolutions": None,
    "items": None,
    "limits": None,
    "noise_correlation": 0.0,
    "normalize_images": False,
    "overlap": False,
    "prioritized": False,
    "priority_alpha": 0.6,
    "priority_beta": "linear:0.4,1,100000",
    "quantiles": None,
    "recurrent": None,
    "recurrent_units": [64],
    "sequence_length": 16,
    "shared_luck": False,
    "shipped": "latest",
    "stacked_frames": False,
    "std_speed": 1.0,
    "steps_per_call": None,
    "target_choice_entropy": None,
    "unit_norm": False,
    "update_boost": None,
    "wrappers": [],
}
_FACTS = ("floatx", "dtype_policy", "image_data_format", "network_inputs", "most_joined")
_PROGRESS = ("offline_updates", "conservative_updates", "rehearsal")
_PER_ENV = ("envs/", "delay/held/", "reward_scaler/running/")
_SOFT_TAU = {"GaussianQ": 0.1, "NStepQ": 0.3, "DQN": 0.03}


def migrate(cls: Any, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """In place. The header gains three keys that no file has.

    "optional" names arrays that the agent need have no place for, and "frozen" layers to freeze if
    the optimizer's state shows that they were. With "stale_rate", the rate is the last update's.
    """
    header.update(optional=[], frozen=[], stale_rate=header["version"] == 1)
    if header["version"] < 2:
        family = [c.__name__ for c in cls.__mro__ if c.__module__.startswith("tfagents_lite.")]
        codec = rebuild_codec(header["spaces"])
        _resolve_settings(family, header, codec)
        _describe_state(header, arrays, codec)
        _widen_statistics(header, arrays, codec)
    if header["version"] < 3:
        # Before "most_joined", optimizers saw all weights as one vector.
        header.update(_split_resolved({"most_joined": 2**53, **header.pop("resolved")}))
        header["facts"]["sets_of_means"] = 1  # amounts did not follow a choice
        # Which other files such a one came from is not known.
        header["lineage"] = {f"{header['run_id']}@{arrays['state/steps']}": 1}
        if "state/replay/hindsight/begun" in arrays:
            arrays["state/replay/hindsight/marks"] = np.array([-np.inf, np.inf], np.float32)
        past = (name for name in arrays if name.startswith("state/envs/past/weights/"))
        header["optional"] += [name.removeprefix("state/") for name in past]
    if header["version"] < 4:
        _type_progress(header, arrays)
        header["facts"]["names_rows"] = False  # a Discrete action saw only pooled sets
    for name in [name for name in arrays if name.startswith("state/envs/episodes/")]:
        if arrays[name].dtype == np.int32:
            arrays[name] = arrays[name].astype(np.int64)
    for name in _ABSENT.keys() & cls.declared.keys():
        if cls.declared[name].absent is UNSET:  # or it is a user's setting of the same name
            header["settings"].setdefault(name, _ABSENT[name])


def is_newer(header: Mapping[str, Any], name: str) -> bool:
    """Whether the file is from before the state of this name, which then starts empty."""
    return header["version"] < 4 and name.endswith(("/extent/least", "/extent/greatest"))


def part_weights(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], read: Callable[[bool], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The weights that users get, and those that train on, of a file from before version 4.

    Its variables, which `read` gives, held the first. Unless they had been set by hand since
    training stopped, the second were kept beside them.
    """
    held, progress = read(False), header["progress"]
    if "kept/live" not in arrays:
        return read(bool(progress.get("is_learning"))), held
    is_untouched = zlib.crc32(held.data) == progress["shipping"]["check"]
    return held, arrays["kept/live"] if is_untouched else held


def _type_progress(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Version 4 gave each controller a state of its own."""
    progress, steps = header["progress"], int(arrays["state/steps"])
    notes = progress.get("shipping", {})
    has_limits = bool(header["settings"].get("limits"))
    holds = bool(notes.get("holds")) and "kept/best" in arrays
    for name in ("average", "best"):
        if f"kept/{name}" in arrays:
            arrays[f"shipping/{name}"] = arrays.pop(f"kept/{name}")
    header["training"] = {
        "shipping": {
            "since": notes.get("since", 0),
            "sampled": notes.get("sampled", steps),
            "worth": None,
            "holds": holds and has_limits,
            "winner": "best" if holds and not has_limits else None,
            "bar": notes.get("bar"),
            "trial": None,  # it had only a mean for each cost, so the best policy is tried again
        },
        "multipliers": {
            key: {**price, "limit": notes.get("limits", {}).get(key)}
            for key, price in progress.get("prices", {}).items()
        },
        "curiosity": _carry_bonus(header, arrays),
        "steered": notes.get("steered", []),
        "offline_updates": progress.get("offline_updates"),
        "conservative_updates": progress.get("conservative_updates", 0),
        "rehearsal": progress.get("rehearsal"),
        "wrappers": progress.get("wrappers", {}),
    }


def _carry_bonus(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Before version 4 a size did not switch the bonus on. One that is on goes on as if by hand."""
    notes, settings = header["progress"].get("search", {}), header["settings"]
    if not (size := settings.get("curiosity")):
        return {"setting": size, "is_open": False}
    if not notes.get("is_on"):
        settings["curiosity"] = "auto"
        return {"is_open": notes.get("is_open", True) and not notes.get("is_resting")}
    weight, returns = float(arrays["state/novelty/weight"]), arrays.get("history/episodes/return")
    # Where time was charged for, any goal was progress, and elsewhere a positive return.
    lowest = float(returns.min()) if returns is not None and len(returns) else None
    return {
        "setting": size,
        "began": notes["began"],
        "unit": -weight / size,  # it was paid only where typical rewards were costs or 0
        "baseline": lowest if notes["highest"] < 0 else 0.0,
        "weight": weight,
    }


def _split_resolved(resolved: dict[str, Any]) -> dict[str, dict[str, Any]]:
    facts = {name: resolved.pop(name) for name in _FACTS if name in resolved}
    progress = {name: resolved.pop(name) for name in _PROGRESS if name in resolved}
    return {"facts": facts, "progress": progress, "meanings": resolved}


def _resolve_settings(family: list[str], header: dict[str, Any], codec: Codec) -> None:
    settings = header["settings"]
    has_maps = any(field.kind == "planes" and len(field.shape) == 3 for field in codec.fields)
    is_plain = not (has_maps or _images(codec) or settings["network"])
    width = 512 if any(min(sides) >= 36 for *sides, _ in _images(codec)) else 256
    meanings: dict[str, Any] = {"hidden": [64, 64] if is_plain or settings["network"] else [width]}
    if "A2C" in family or "PPO" in family:
        meanings["shared_trunk"] = not is_plain
    if "SAC" in family:
        meanings["target_entropy"] = -float(codec.actions.width)
    soft = next((_SOFT_TAU[name] for name in family if name in _SOFT_TAU), None)
    if soft and (every := settings["target_update_every"]):
        meanings["tau"] = soft if every == 1 else 1.0
    header["derived"] = [name for name in meanings if settings[name] is None]
    settings.update({name: meanings[name] for name in header["derived"]})


def _describe_state(header: dict[str, Any], arrays: dict[str, np.ndarray], codec: Codec) -> None:
    names = [name.removeprefix("state/") for name in arrays if name.startswith("state/")]
    kinds = {name: "per_env" for name in names if name.startswith(_PER_ENV)}
    kinds |= {name: "replay" for name in names if name.startswith("replay/")}
    resolved = {"dtype_policy": "float32", "floatx": "float32", "network_inputs": {}}
    # Keras's global channels_first made convolutions take an image's height for its channels.
    kernels = [a.shape for n, a in arrays.items() if n.startswith("state/network/") and a.ndim == 4]
    images = _images(codec)
    if kernels and len(images) == 1 and images[0][0] == kernels[0][2] != images[0][2]:
        resolved["image_data_format"] = "channels_first"
    header.update(kinds=kinds, resolved=resolved, pieces={}, trainable={}, undecayed=[])
    # Keras loses some of these as it rebuilds a model, and the file has no other record of them.
    header["frozen"] = [*_frozen_layers([header["settings"]["network"]])]


def _frozen_layers(config: Any) -> Iterator[str]:
    if isinstance(config, dict) and config.get("trainable") is False:
        yield config["name"]
    for child in config.values() if isinstance(config, dict) else config:
        yield from _frozen_layers(child) if isinstance(child, dict | list) else ()


def _widen_statistics(header: dict[str, Any], arrays: dict[str, np.ndarray], codec: Codec) -> None:
    """All fields' moments became one block, and moments gained a window of recent samples."""

    def pop(name: str) -> list[np.ndarray]:
        mean, variance, count = (
            arrays.pop(f"state/{name}/{k}") for k in ("mean", "variance", "count")
        )
        return [mean, variance, np.full_like(mean, count)]

    def put(name: str, *values: Any) -> None:
        values = (*values, np.zeros((6, len(values[0]))))
        for key, value in zip(("mean", "variance", "count", "recent"), values, strict=True):
            arrays[f"state/{name}/{key}"] = np.asarray(value, np.float32)

    def scale(mean: np.ndarray, variance: np.ndarray, count: np.ndarray) -> float:
        return float(np.sqrt(max(variance[0], 1e-2 * mean[0] ** 2) + 1e-20) * (count[0] > 0))

    if header["settings"]["normalize_observations"]:
        fields = [pop(f"encoder/moments/{f.key}") for f in codec.fields if f.kind == "continuous"]
        if fields:
            mean, variance, count = map(np.concatenate, zip(*fields, strict=True))
            put("encoder/moments", mean, variance + 1e-8, count)  # that was the encoder's epsilon
    if "state/popart/moments/mean" in arrays:
        put("popart/moments", *(moments := pop("popart/moments")))
        arrays["state/popart/units"] = np.array([moments[0][0], scale(*moments)], np.float32)
    elif header["settings"]["normalize_rewards"]:
        put("reward_scaler/moments", *(moments := pop("reward_scaler/moments")))
        put("reward_scaler/rewards", [0], [1], [0])
        # Values were in units of that scale. Only the built-in families keep units of their own.
        before = set(arrays)
        put("popart/moments", [0], [1], [0])
        arrays["state/popart/units"] = np.array([0, scale(*moments)], np.float32)
        header["optional"] = [name.removeprefix("state/") for name in arrays.keys() - before]


def _images(codec: Codec) -> list[tuple[int, ...]]:
    """The height, width and channels of each."""
    shapes = []
    for field in (field for field in codec.fields if field.kind == "image"):
        sides = [n for axis, n in enumerate(field.shape) if axis not in (field.channel_axes or ())]
        shapes.append((*sides, field.low.size // (sides[0] * sides[1])))
    return shapes
