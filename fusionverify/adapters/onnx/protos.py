"""Single nodes and types as ONNX's messages, which both lifting and emitting need."""

from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper

from fusionverify.adapters.onnx.spellings import ATTRIBUTES, PLAIN
from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import ANY_RANK, Attribute, Encoded, Input, Node

CAPTURED = "captured"
"""The attribute that names the outer values of a node's subgraphs, which are its last inputs."""
_TYPES = {ours: theirs for theirs, ours in PLAIN.items()}
_NAMES = {ours: theirs for theirs, ours in ATTRIBUTES.items()}


def captured(node: Any) -> Iterator[str]:
    """The names that the subgraphs of a node use and do not define."""
    for graph in (each for attribute in node.attribute for each in (attribute.g, *attribute.graphs)):
        own = {each.name for each in (*graph.input, *graph.initializer)} | {
            name for n in graph.node for name in n.output
        }
        used = (
            *(name for inner in graph.node for name in (*inner.input, *captured(inner))),
            *(o.name for o in graph.output),
        )
        yield from (name for name in used if name and name not in own)


def type_code(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))


def _attribute(name: str, value: Attribute) -> Any:
    if isinstance(value, Encoded):
        return onnx.AttributeProto.FromString(value.data)
    return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if value == () else None)


def node_proto(node: Node) -> Any:
    attrs: dict[str, Any] = dict(node.attrs)
    domain, _, op_type = node.op.partition("@")[0].rpartition(".")
    if not domain and node.op not in _TYPES:
        raise Unsupported(f"the operator {node.op} in ONNX")
    if not domain:
        op_type = _TYPES[node.op]
        attrs = {
            _NAMES.get(key, key): type_code(value) if key == "dtype" else value
            for key, value in attrs.items()
        }
    outer = attrs.pop(CAPTURED, ())
    inputs = node.inputs[: len(node.inputs) - len(outer)]
    if tuple(outer) != node.inputs[len(inputs) :]:
        raise Unsupported("a subgraph whose outer values were renamed")
    name = node.label or f"{op_type}_{node.output}"
    proto = helper.make_node(op_type, inputs, node.outputs, name, domain="" if domain == "onnx" else domain)
    proto.attribute.extend(_attribute(*item) for item in attrs.items())
    return proto


def value_info(port: Input) -> Any:
    return helper.make_tensor_value_info(
        port.name, type_code(port.dtype), None if port.shape == ANY_RANK else port.shape
    )
