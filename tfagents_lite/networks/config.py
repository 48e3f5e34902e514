"""Keras objects as JSON that is safe to rebuild from a stranger's file."""

from __future__ import annotations

import json
import math
from typing import Any

import keras

from tfagents_lite.errors import first_line

_KERAS_MODULES = (
    "keras.activations",
    "keras.constraints",
    "keras.dtype_policies",
    "keras.initializers",
    "keras.layers",
    "keras.ops",
    "keras.optimizers",
    "keras.random",
    "keras.regularizers",
    "keras.src.models.functional",
    "keras.src.ops",
)
_TOP_LEVEL_CLASSES = {"DTypePolicy", "Functional", "Model", "Sequential"}
_PLAIN_MARKERS = {"__tuple__", "__keras_tensor__", "__slice__", "__ellipsis__", "__numpy__"}
# These run code or read files that their configuration names.
_REFUSED = {"Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
_REFUSED |= {"StringLookup", "IntegerLookup", "TextVectorization"}


def to_config(keras_object: Any) -> dict[str, Any]:
    """Raises ValueError, with the reason, if `from_config` could not rebuild the object."""
    try:
        config = json.loads(json.dumps(keras.saving.serialize_keras_object(keras_object)))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(first_line(error)) from error
    _inspect(config)
    return config


def from_config(config: dict[str, Any], max_values: float) -> Any:
    """Rebuild from Keras's own and registered classes, with at most `max_values` weights."""
    _inspect(config)
    # Variables made in this scope have shapes but no storage, so a false size costs nothing.
    with _Unallocated():
        outline = keras.saving.deserialize_keras_object(config, safe_mode=True)
    if sum(math.prod(variable.shape) for variable in outline.variables) > max_values:
        raise ValueError("it describes more weights than the file holds")
    return keras.saving.deserialize_keras_object(config, safe_mode=True)


class _Unallocated(keras.StatelessScope):
    def __init__(self) -> None:
        super().__init__(initialize_variables=False)

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        # Keras would otherwise allocate these the next time it leaves any stateless scope.
        keras.src.backend.common.global_state.set_global_attribute("uninitialized_variables", [])


def _inspect(node: Any) -> None:
    if isinstance(node, dict):
        if "class_name" in node:
            _require_known(node)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _inspect(child)


def _require_known(node: dict[str, Any]) -> None:
    name, module = node["class_name"], str(node.get("module") or "")
    if name in _REFUSED:
        raise ValueError(f"it contains a {name.strip('_')} layer, which could run code")
    is_function = name == "function"
    registered = node.get("config") if is_function else node.get("registered_name")
    if isinstance(registered, str) and registered in keras.saving.get_custom_objects():
        return
    if is_function:
        known = module in ("builtins", "keras.activations") and hasattr(
            keras.activations, str(registered)
        )
    else:
        known = (
            name in _PLAIN_MARKERS
            or (module in ("keras", "keras.models") and name in _TOP_LEVEL_CLASSES)
            or any(module == m or module.startswith(m + ".") for m in _KERAS_MODULES)
        )
    if not known:
        raise ValueError(
            f"{registered or name} is neither part of Keras nor registered with "
            "@keras.saving.register_keras_serializable()"
        )
