"""Spaces as JSON, for saved agents and exported policies."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.declared import MAX_ITEMS, CompositeAction, FeaturePlanes, Pick, Position
from tfagents_lite.spaces.fields import Field
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.sets import row_spaces

MAX_VALUES = 2**24
# For a description that gives no "max_action_bound".
FIRST_MAX_BOUND = 1e8


def describe(space: Any) -> dict[str, Any]:
    """Spaces with equal descriptions are encoded alike."""
    if isinstance(space, FeaturePlanes):
        planes = [list(item) for item in space.planes.items()]
        return {"type": "FeaturePlanes", "planes": planes, "shape": list(space.shape)}
    if isinstance(space, Position):
        return {"type": "Position", "size": space.nvec.tolist()}
    if isinstance(space, Pick):
        return {"type": "Pick", "path": list(space.path)}
    if isinstance(space, tree.SETS):
        items = [[key, describe(part)] for key, part in row_spaces(space)]
        if isinstance(space, spaces.Graph):
            return {"type": "Graph", "items": items}
        return {"type": "Sequence", "items": items, "stack": space.stack}
    if isinstance(space, tree.LEAVES):
        kind = next(cls for cls in tree.LEAVES if isinstance(space, cls)).__name__
        low, high = map(_compact, tree.bounds(space))
        shape, dtype = list(space.shape or ()), str(space.dtype)
        return {"type": kind, "shape": shape, "dtype": dtype, "low": low, "high": high}
    if isinstance(space, spaces.Dict):
        items = [[key, describe(part)] for key, part in tree.children(space)]
        if isinstance(space, CompositeAction):
            functions = [[name, sorted(used)] for name, used in space.functions.items()]
            return {"type": "CompositeAction", "items": items, "functions": functions}
        return {"type": "Dict", "items": items}
    kind = "OneOf" if isinstance(space, spaces.OneOf) else "Tuple"
    return {"type": kind, "items": [[i, describe(part)] for i, part in enumerate(space.spaces)]}


def count_values(description: dict[str, Any]) -> int:
    if "items" in description:
        return sum(count_values(part) for _, part in description["items"])
    shape = description.get("shape", ())
    if "planes" in description:
        shape = [*shape[:-1], len(description["planes"])]
    return math.prod(abs(int(size)) for size in shape)


def rebuild(description: dict[str, Any]) -> Any:
    """The inverse of `describe`."""
    if count_values(description) > MAX_VALUES:
        raise ValueError(f"a space claims more than {MAX_VALUES:,} values")
    kind = description["type"]
    if kind == "FeaturePlanes":
        return FeaturePlanes(dict(description["planes"]), description["shape"][:-1])
    if kind == "Position":
        return Position(*description["size"])
    if kind == "Pick":
        return Pick(description["path"])
    if "items" not in description:
        return _rebuild_leaf(description)
    parts = {key: rebuild(part) for key, part in description["items"]}
    if kind == "CompositeAction":
        del parts["function"]
        arguments = {n: p if isinstance(p, Position) else int(p.n) for n, p in parts.items()}
        return CompositeAction(dict(description["functions"]), arguments)
    if kind == "Sequence":
        return spaces.Sequence(parts["rows"], stack=bool(description["stack"]))
    if kind == "Graph":
        return spaces.Graph(parts["nodes"], parts.get("edges"))
    if kind == "Dict":
        return spaces.Dict(parts)
    return {"Tuple": spaces.Tuple, "OneOf": spaces.OneOf}[kind](parts.values())


def _compact(bound: np.ndarray) -> list[Any]:
    """One value if all are equal. JSON has no infinity, so that becomes a string."""
    flat = bound.reshape(-1)
    values = (flat[:1] if (flat == flat[:1]).all() else flat).tolist()
    return [value if math.isfinite(value) else str(value) for value in values]


def _rebuild_leaf(description: dict[str, Any]) -> Any:
    kind, shape, dtype = description["type"], tuple(description["shape"]), description["dtype"]
    low, high = (
        np.resize(np.array(description[side], dtype if kind == "Box" else np.int64), shape)
        for side in ("low", "high")
    )
    if kind == "Box":
        return spaces.Box(low, high, shape, dtype)
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, dtype, start=low)
    if kind == "Discrete":
        return spaces.Discrete(int(high - low + 1), start=int(low), dtype=dtype)
    raise ValueError(f"unknown space type {kind!r}")


def describe_codec(codec: Codec) -> dict[str, Any]:
    return {
        "observation": describe(codec.observation_space),
        "action": describe(codec.actions.space),
        "mask_source": codec.mask_source,
        "max_action_bound": codec.actions.max_bound,
        "centre": codec.centre,
        **({"items": codec.items, "capacities": codec.capacities} if codec.sets else {}),
        **({"has_baseline": True} if codec.advice else {}),
    }


def rebuild_codec(description: dict[str, Any]) -> Codec:
    parts = rebuild(description["observation"]), rebuild(description["action"])
    codec = Codec(*parts, description["mask_source"], description.get("items"))
    room = {key: int(description["capacities"][key]) for key in codec.tables}
    if any(
        not 0 < n <= min(MAX_ITEMS, 16 * MAX_VALUES // codec.tables[k].width)
        for k, n in room.items()
    ):
        raise ValueError("a set claims an impossible size")
    codec = codec.resized(room)
    codec.actions.set_scale(float(description.get("max_action_bound", FIRST_MAX_BOUND)))
    codec.set_centre(description.get("centre", {}))
    return codec.with_advice() if description.get("has_baseline") else codec


def reconcile(ours: Codec, theirs: Codec) -> str | None:
    """Make `theirs` scale and centre as `ours`, or say why an agent for `ours` does not fit."""
    if ours.items != theirs.items:
        return f"the agent has items={ours.items!r}, and not {theirs.items!r}"
    pairs = {
        "observation": (ours.observation_space, theirs.observation_space),
        "action": (ours.actions.space, theirs.actions.space),
    }
    for (name, (own, other)), one, two in zip(
        pairs.items(), _essence(ours), _essence(theirs), strict=True
    ):
        if one != two:
            return f"the agent's {name} space is {own}, but the environment's is {other}"
    if bool(ours.mask_source) != bool(theirs.mask_source):
        return f"only the {'agent' if ours.mask_source else 'environment'} uses action masks"
    theirs.actions.set_scale(ours.actions.max_bound)
    theirs.set_centre(ours.centre)
    return None


def fitted(ours: Codec, theirs: Codec, name: str) -> Codec:
    """The codec of the environment of this name, as an agent for `ours` reads it."""
    try:
        theirs = theirs.with_items(ours.items)
    except SettingError as error:
        raise EnvError(f"{name} does not fit: {error}") from None
    if difference := reconcile(ours, theirs):
        raise EnvError(f"{name} does not fit: {difference}.")
    return theirs


def _essence(codec: Codec) -> tuple[Any, Any]:
    """What decides the network's inputs and outputs. The length of a padded table does not."""
    if codec.items is None:
        return _encoding(codec.observation_space), describe(codec.actions.space)
    actions = [
        (x.key, x.table, int(x.low)) if x.table else describe(x.space) for x in codec.actions.leaves
    ]
    return _encoding(codec.input_space), actions


def _encoding(space: Any) -> Any:
    """What of an observation space decides the network's input."""
    if not isinstance(space, tree.LEAVES):
        parts = row_spaces(space) if isinstance(space, tree.SETS) else tree.children(space)
        kind = describe(space)["type"], getattr(space, "stack", None)
        return kind, [(key, _encoding(part)) for key, part in parts]
    if not isinstance(space, spaces.Box) or isinstance(space, FeaturePlanes):
        return describe(space)
    field = Field("", "", space)
    divisor = None if field.kind == "continuous" else max(float(field.high.max()), 1.0)
    return field.shape, field.is_bytes, field.channel_axes, divisor
