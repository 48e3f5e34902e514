"""Reading traced graphs, and naming them by their content."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf

# The name scope of writes whose outcome is checked by other means than reading the variable.
VOUCHED = "vouched"
_LABELS = ("_class", "_gradient_op_type", "_user_specified_name", "_original_func_name")


def canonical(concrete: Any) -> list[Any]:
    """The definitions of a function's callees and, last, its own. Equal ones get equal names."""
    library, done = _library(concrete.graph), dict[str, Any]()

    def rename(definition: Any) -> str:
        if (name := definition.signature.name) not in done:
            copy = type(definition)()
            copy.CopyFrom(definition)
            for callee in (function for node in copy.node_def for function in _callees(node)):
                callee.name = rename(library[callee.name])
            _number_nodes(copy)
            digest = hashlib.sha256(copy.SerializeToString(deterministic=True)).hexdigest()
            copy.signature.name, done[name] = f"tfagents_lite_{digest[:40]}", copy
        return done[name].signature.name

    rename(concrete.function_def)
    return [*done.values()]


def operations(definitions: Iterable[Any]) -> set[str]:
    return {node.op for definition in definitions for node in definition.node_def}


def read_captures(graph: Any) -> set[int]:
    """The ids of the variable handles on which a graph's outputs depend."""
    seen, waiting = set(), [output.op for output in graph.outputs]
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting.extend(tensor.op for tensor in op.inputs)
    captures = graph.captures
    return {id(x) for x, inner in captures if inner.op in seen and x.dtype == tf.resource}


def written(variables: Iterable[tf.Variable]) -> list[tf.Variable]:
    """Those that the graph in the making has assigned to so far, outside the scope `VOUCHED`."""
    graph = tf.compat.v1.get_default_graph()
    names = set(_assigned(graph.as_graph_def().node, _library(graph)))
    return [v for v in variables if tf.convert_to_tensor(v.handle).op.name in names]


def _assigned(nodes: Iterable[Any], library: Mapping[str, Any]) -> Iterator[str]:
    for node in nodes:
        if node.op.startswith(("Assign", "Resource")) and VOUCHED not in node.name.split("/"):
            yield from node.input
        for callee in (library[function.name] for function in _callees(node)):
            inner = set(_assigned(callee.node_def, library))
            given = [name for name in node.input if not name.startswith("^")]
            # From the end, since a branch's condition comes before its arguments.
            pairs = zip(callee.signature.input_arg[::-1], given[::-1], strict=False)
            yield from (name for argument, name in pairs if argument.name in inner)


def _library(graph: Any) -> dict[str, Any]:
    return {f.signature.name: f for f in graph.as_graph_def().library.function}


def _callees(node: Any) -> Iterator[Any]:
    for value in node.attr.values():
        yield from [value.func] if value.HasField("func") else value.list.func


def _number_nodes(definition: Any) -> None:
    """Keras numbers its layers across a process, and their names end up in the nodes'."""
    signature, names = definition.signature, dict[str, str]()
    signature.name = ""
    for index, item in enumerate([*signature.input_arg, *definition.node_def]):
        names[item.name] = item.name = f"n{index}"

    def renamed(reference: str) -> str:
        name, colon, output = reference.removeprefix("^").partition(":")
        return "^" * reference.startswith("^") + names[name] + colon + output

    for node in definition.node_def:
        inputs = [*map(renamed, node.input)]
        node.input[:] = [x for x in inputs if x[0] != "^"] + sorted(
            x for x in inputs if x[0] == "^"
        )
        node.ClearField("experimental_debug_info")
    for holder in (definition, *definition.node_def, *definition.arg_attr.values()):
        for label in set(_LABELS).intersection(holder.attr):
            del holder.attr[label]
    results = [renamed(definition.ret.pop(output.name)) for output in signature.output_arg]
    for index, (output, result) in enumerate(zip(signature.output_arg, results, strict=True)):
        output.name = f"out{index}"
        definition.ret[output.name] = result
    signature.control_output[:] = sorted(map(renamed, definition.control_ret.values()))
    definition.control_ret.clear()
    definition.control_ret.update({name: name for name in signature.control_output})
