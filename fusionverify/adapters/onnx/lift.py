"""ONNX models as graphs. An operator without a model keeps its name, and stops any proof that needs it."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fusionverify.adapters.onnx.fields import unread_fields
from fusionverify.adapters.onnx.functions import Inliner, domain_of
from fusionverify.adapters.onnx.ops import ATTRIBUTES, FLAGS, LAST_CHECKED, ORIGINS, PLAIN
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import ANY_RANK, Constant, Graph, Input, Node
from fusionverify.ir.layers import with_origins
from fusionverify.ir.onnx_operators import LEAKY_ALPHA

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _dtype(code: object) -> str:
    if code not in helper.get_all_tensor_dtypes():
        raise Malformed("ill-formed", f"{code} is not the number of a type")
    return str(helper.tensor_dtype_to_np_dtype(code).name)


def _constant(name: str, values: Any) -> Constant:
    if values.dtype.kind in "OUS":
        raise Unsupported("a tensor of strings")
    return Constant(name, values.shape, values.dtype.name, values.tobytes())


def _input(value: Any) -> Input:
    kind = value.type.tensor_type
    if not kind.elem_type or kind.elem_type == onnx.TensorProto.STRING:
        raise Unsupported(f"the input {value.name}, which is not a tensor of numbers,")
    if not kind.HasField("shape"):
        return Input(value.name, ANY_RANK, _dtype(kind.elem_type))
    dims = enumerate(kind.shape.dim)
    shape = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or f"{value.name}:{k}"
        for k, d in dims
    )
    return Input(value.name, tuple(shape), _dtype(kind.elem_type))


def _attribute(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, int | float):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list) and all(isinstance(each, int) for each in value):
        return tuple(value)
    return hashlib.sha256(attribute.SerializeToString()).hexdigest()


@cache
def _defaults(op: str, opset: int) -> set[tuple[str, Any]]:
    """Optimisers write these out, which would make every such node look changed."""
    if not onnx.defs.has(op, opset):
        return set()
    attributes = onnx.defs.get_schema(op, opset).attributes.items()
    return {(name, _attribute(each.default_value)) for name, each in attributes if each.default_value.type}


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


@cache
def _is_checked(domain: str, op_type: str, version: int | None) -> bool:
    """Whether our models were held against this version of the operator."""
    if domain:
        return domain != "com.microsoft" or version == 1
    if version is None or version > onnx.defs.onnx_opset_version():
        return False
    return (
        not onnx.defs.has(op_type, version)
        or onnx.defs.get_schema(op_type, version).since_version <= LAST_CHECKED
    )


def nodes_of(node: Any, opsets: Mapping[str, int]) -> list[Node]:
    """One node for each output."""
    domain = "onnx" if node.domain in ("", "ai.onnx") else node.domain
    attrs = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    op, inputs = f"{domain}.{node.op_type}", [*node.input, *captured(node)]
    opset = opsets.get(domain_of(node))
    is_plain = (
        len(attrs) == len(node.attribute)
        and not node.overload
        and not any(a.ref_attr_name for a in node.attribute)
    )
    is_plain &= all(attrs.get(flag, 0) in (0, 1) for flag in FLAGS)
    if not (is_plain and _is_checked(domain_of(node), node.op_type, opset)) or opset is None:
        op = f"{op}@{opset}"
    elif domain == "onnx" and (node.op_type in PLAIN or node.op_type == "Sum") and opset >= 7:
        op, attrs = (
            PLAIN.get(node.op_type, "add"),
            {ATTRIBUTES.get(key, key): value for key, value in attrs.items()},
        )
        if op == "leaky_relu":
            attrs.setdefault("alpha", LEAKY_ALPHA)
        if op == "cast":  # Its other attributes matter only for 8-bit floats, which are not modelled.
            attrs = {key: value for key, value in attrs.items() if key not in ("saturate", "round_mode")}
            attrs["dtype"] = _dtype(attrs.get("dtype"))
    elif domain == "onnx":
        defaults = _defaults(node.op_type, opset)
        attrs = {key: value for key, value in attrs.items() if (key, value) not in defaults}
    while inputs and not inputs[-1]:
        inputs.pop()
    several = any(node.output[1:]) or node.op_type == "Split"
    return [
        Node(
            op,
            tuple(inputs),
            name,
            tuple(sorted((attrs | ({"result": k, "results": len(node.output)} if several else {})).items())),
            label=node.name,
        )
        for k, name in enumerate(node.output)
        if name
    ]


def opset_of(model: Any) -> int:
    versions = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    return int(next(versions, onnx.defs.onnx_opset_version()))


def lift(model: Any) -> Graph:
    if model.graph.sparse_initializer:
        raise Unsupported("a sparse initializer")
    inliner, nodes = Inliner(model), list[Node]()
    inlined = list(inliner.nodes(model.graph.node))
    opset = inliner.opsets.get("", opset_of(model))
    stored = [_constant(each.name, numpy_helper.to_array(each)) for each in model.graph.initializer]
    for node in inlined:
        is_constant = (domain_of(node), node.op_type, len(node.attribute), len(node.output)) == (
            "",
            "Constant",
            1,
            1,
        )
        kind = node.attribute[0].name if is_constant else None
        if kind == "value" or kind in _LITERALS:
            value = helper.get_attribute_value(node.attribute[0])
            stored.append(
                _constant(
                    node.output[0],
                    numpy_helper.to_array(value) if kind == "value" else np.array(value, _LITERALS[kind]),
                )
            )
        else:
            nodes += nodes_of(node, inliner.opsets)
    # Before IR version 4, every initializer had to be listed as an input, and none could be overridden.
    fixed = {each.name for each in stored} if model.ir_version < 4 else set()
    inputs = tuple(_input(each) for each in model.graph.input if each.name not in fixed)
    names = {each.name for each in inputs}
    constants, defaults = (
        tuple(each for each in stored if (each.name in names) == overridable) for overridable in (False, True)
    )
    graph = Graph(
        inputs,
        constants,
        tuple(nodes),
        tuple(each.name for each in model.graph.output),
        (),
        defaults,
        opset,
        tuple(dict.fromkeys(unread_fields(model))),
    )
    text = next((entry.value for entry in model.metadata_props if entry.key == ORIGINS), None)
    return with_origins(graph, text) if text else graph
