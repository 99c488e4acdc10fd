"""What editing an ONNX example needs: how it was written, the standard's schemas, and other ways to write it."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace

from fusionverify.adapters.onnx.lift import attribute_value, lift
from fusionverify.adapters.onnx.spellings import (
    ATTRIBUTES,
    CONSTANT_NODE,
    DEFAULT_OPSET,
    MINUS_ONE,
    PLAIN,
    SHAPES,
)
from fusionverify.adapters.protocol import Names
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Constant, Graph, Node
from fusionverify.ir.ops.schema import AttributeSchema, Schema
from fusionverify.ir.walk import fresh

_KINDS = {"INT": "int", "INTS": "ints", "FLOAT": "float", "STRING": "choice"}
_OPERATORS, _ATTRIBUTES = ({ours: theirs for theirs, ours in each.items()} for each in (PLAIN, ATTRIBUTES))
_ROLES = {"Pow": ["base", "exponent"]}  # The standard calls them X and Y.
_OPSETS = (13, 18, 11, 21)


def as_example(model: Any) -> Graph:
    """A pass may look for a Constant node, for inferred shapes, or for an attribute that only states its default."""
    graph, protos = lift(model), {proto.output[0]: proto for proto in model.graph.node if proto.output}

    def as_written(node: Node) -> Node:
        is_theirs = node.op.startswith("onnx.") and node.output in protos
        return (
            node.with_attrs(**{a.name: attribute_value(a) for a in protos[node.output].attribute})
            if is_theirs
            else node
        )

    habits = [(CONSTANT_NODE, name) for name, proto in protos.items() if proto.op_type == "Constant"]
    sizes = (dim.dim_value for each in model.graph.input for dim in each.type.tensor_type.shape.dim)
    habits += [(SHAPES, "")] * bool(model.graph.value_info) + [(MINUS_ONE, "")] * (-1 in sizes)
    return replace(graph, nodes=tuple(map(as_written, graph.nodes)), habits=tuple(habits))


def _definition(op: str, opset: int) -> Any:
    name = op.removeprefix("onnx.")
    return onnx.defs.get_schema(name, opset) if name != op and onnx.defs.has(name, opset) else None


def names_of(node: Node, opset: int | None) -> Names:
    name = _OPERATORS.get(node.op) or node.op.partition("@")[0].rpartition(".")[2]
    found = _definition(f"onnx.{name}", opset or DEFAULT_OPSET)
    operands = [each.name for each in found.inputs] if found and found.max_input == len(found.inputs) else []
    return Names(name, _ROLES.get(name, operands), _ATTRIBUTES if node.op in _OPERATORS else {})


@cache
def schema_of(op: str, opset: int | None) -> Schema | None:
    """The legal texts of an attribute stand only in its description."""
    if (found := _definition(op, opset or DEFAULT_OPSET)) is None:
        return None
    attributes = {}
    for name, each in sorted(found.attributes.items()):
        kind = name if name in ("axis", "axes") else _KINDS.get(each.type.name, "other")
        default = attribute_value(each.default_value) if each.default_value.type else None
        words = (
            re.findall(r"[`'\"](\w+)[`'\"]|\b([A-Z_]{3,})\b", each.description) if kind == "choice" else ()
        )
        attributes[name] = AttributeSchema(kind, default, tuple(dict.fromkeys(a or b for a, b in words)))
    optional = tuple(each.name for each in found.inputs[found.min_input :])
    return Schema(
        found.min_input, optional, found.max_input > len(found.inputs), attributes, len(found.outputs)
    )


def _in_opset(opset: int, graph: Graph) -> Graph:
    """Over the versions, settings have moved between attributes and inputs of the same name."""
    constants, nodes = {each.name: each for each in graph.constants}, []
    for node in graph.nodes:
        old, new = (_definition(node.op, version) for version in (graph.opset or DEFAULT_OPSET, opset))
        if old and new and old.max_input == len(old.inputs):
            given = {port.name: name for port, name in zip(old.inputs, node.inputs, strict=False) if name}
            attrs = dict[str, Any](node.attrs)
            for key in [key for key in given if key in new.attributes]:
                if given[key] not in constants:
                    raise Unsupported(f"{key} as an attribute")
                value = constants[given.pop(key)].array.tolist()
                attrs[key] = tuple(value) if isinstance(value, list) else value
            for key in [
                port.name for port in new.inputs if port.name in attrs and port.name not in new.attributes
            ]:
                given[key], values = fresh(key, {*graph.names(), *constants}), np.array(attrs.pop(key))
                constants[given[key]] = Constant.of(
                    given[key], values.astype("f") if values.dtype.kind == "f" else values
                )
            inputs = [given.get(port.name, "") for port in new.inputs]
            while inputs and not inputs[-1]:
                inputs.pop()
            node = replace(node, inputs=tuple(inputs), attrs=tuple(sorted(attrs.items())))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=tuple(constants.values()), opset=opset)


def _constants_as(nodes: bool, graph: Graph) -> Graph:
    others = [each for each in graph.habits if each[0] != CONSTANT_NODE]
    return replace(
        graph, habits=(*others, *((CONSTANT_NODE, each.name) for each in graph.constants if nodes))
    )


def spellings(graph: Graph) -> dict[str, dict[str, Callable[[Graph], Graph]]]:
    return {
        "shapes": {"inferred": lambda graph: replace(graph, habits=(*graph.habits, (SHAPES, "")))},
        "opset": {str(n): partial(_in_opset, n) for n in _OPSETS if n != graph.opset},
        "constants": {
            "Constant nodes": partial(_constants_as, True),
            "initializers": partial(_constants_as, False),
        },
    }
