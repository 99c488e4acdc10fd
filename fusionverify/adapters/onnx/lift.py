"""ONNX models as graphs. An operator without a model keeps its name, and stops any proof that needs it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import helper, numpy_helper

from fusionverify.adapters.onnx.fields import unread_fields
from fusionverify.adapters.onnx.functions import Inliner, domain_of
from fusionverify.adapters.onnx.ordering import sorted_nodes
from fusionverify.adapters.onnx.protos import CAPTURED, captured, node_proto, value_info
from fusionverify.adapters.onnx.spellings import ATTRIBUTES, FIRST_CHECKED, LAST_CHECKED, ORIGINS, PLAIN
from fusionverify.ir.dtypes import type_name
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import ANY_RANK, Attribute, Constant, Encoded, Graph, Input, Node, Type
from fusionverify.ir.layers import with_origins
from fusionverify.ir.ops import lookup
from fusionverify.ir.reasons import Reason

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _dtype(code: object) -> str:
    if code not in helper.get_all_tensor_dtypes():
        raise Malformed(Reason.ILL_FORMED, f"{code} is not the number of a type")
    return type_name(helper.tensor_dtype_to_np_dtype(code))


def _constant(name: str, values: Any) -> Constant:
    if values.dtype.kind in "OUS":
        raise Unsupported("a tensor of strings")
    return Constant(name, values.shape, type_name(values.dtype), values.tobytes())


def _is_numeric(value: Any) -> bool:
    return value.type.tensor_type.elem_type not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING)


def _input(value: Any) -> Input:
    kind = value.type.tensor_type
    if not _is_numeric(value):
        raise Unsupported(f"the input {value.name}, which is not a tensor of numbers,")
    if not kind.HasField("shape"):
        return Input(value.name, ANY_RANK, _dtype(kind.elem_type))
    dims = enumerate(kind.shape.dim)
    shape = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or f"{value.name}:{k}"
        for k, d in dims
    )
    return Input(value.name, tuple(shape), _dtype(kind.elem_type))


def attribute_value(attribute: Any) -> Attribute:
    value = helper.get_attribute_value(attribute)
    parts = value if isinstance(value, list) else [value]
    with suppress(UnicodeDecodeError):
        if parts and all(isinstance(each, int | float | bytes) for each in parts):
            plain = tuple(each.decode() if isinstance(each, bytes) else each for each in parts)
            return plain if isinstance(value, list) else plain[0]
    return () if attribute.type == attribute.INTS else Encoded(attribute.SerializeToString())


@cache
def _defaults(op: str, opset: int) -> set[tuple[str, Any]]:
    """Optimisers write these out, which would make every such node look changed."""
    if not onnx.defs.has(op, opset):
        return set()
    attributes = onnx.defs.get_schema(op, opset).attributes.items()
    return {
        (name, attribute_value(each.default_value)) for name, each in attributes if each.default_value.type
    }


@cache
def _is_checked(domain: str, op_type: str, version: int | None) -> bool:
    """Whether our models were held against this version of the operator."""
    if domain:
        return version == 1 or (domain != "com.microsoft" and lookup(f"{domain}.{op_type}") is not None)
    if version is None or version > onnx.defs.onnx_opset_version():
        return False
    if not onnx.defs.has(op_type, version):
        return True
    revised = onnx.defs.get_schema(op_type, version).since_version
    if version < FIRST_CHECKED:
        return bool(revised == onnx.defs.get_schema(op_type, FIRST_CHECKED).since_version)
    return bool(revised <= LAST_CHECKED)


def _node(proto: Any, opsets: Mapping[str, int]) -> Node:
    """An operator in a version that was not checked is named `<domain>.<type>@<opset>`, and so has no model."""
    domain = domain_of(proto)
    opset = opsets.get(
        domain, 1 if domain == "com.microsoft" else None
    )  # onnxruntime needs no import of its own.
    attrs = {attribute.name: attribute_value(attribute) for attribute in proto.attribute}
    op, inputs = f"{domain or 'onnx'}.{proto.op_type}", list(proto.input)
    while inputs and not inputs[-1]:
        inputs.pop()
    if outer := list(dict.fromkeys(captured(proto))):
        attrs[CAPTURED] = tuple(outer)
    is_plain = not (proto.overload or any(each.ref_attr_name for each in proto.attribute))
    if opset is None or not (
        is_plain
        and len({a.name for a in proto.attribute}) == len(proto.attribute)
        and _is_checked(domain, proto.op_type, opset)
    ):
        op = f"{op}@{opset}"
    elif not domain and proto.op_type in PLAIN:
        op, attrs = PLAIN[proto.op_type], {ATTRIBUTES.get(key, key): value for key, value in attrs.items()}
        if op == "leaky_relu":
            attrs = dict(_defaults("LeakyRelu", opset)) | attrs
        if op == "cast":
            attrs["dtype"] = _dtype(attrs.get("dtype"))
            attrs = {k: v for k, v in attrs.items() if (k, v) not in _defaults("Cast", opset)}
    elif not domain:
        defaults = _defaults(proto.op_type, opset)
        attrs = {key: value for key, value in attrs.items() if (key, value) not in defaults}
    first, *more = proto.output or [""]
    while more and not more[-1] and proto.op_type != "Split":
        more.pop()
    return Node(
        op, (*inputs, *outer), first, tuple(sorted(attrs.items())), label=proto.name, more=tuple(more)
    )


def _declared(node: Node, types: Mapping[str, Any]) -> Node:
    """A node without a model keeps the types that the model states, which its emitter may need."""
    if lookup(node.op) or not all(name in types for name in node.outputs if name):
        return node
    ports = (_input(types[name]) if name else Input("", ANY_RANK, "") for name in node.outputs)
    quoted = (
        (
            port.shape
            if port.shape == ANY_RANK
            else tuple(n if isinstance(n, int) else repr(n) for n in port.shape),
            port.dtype,
        )
        for port in ports
    )
    return replace(node, types=tuple(Type(*each) for each in quoted))


def opset_of(model: Any) -> int:
    versions = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    return int(next(versions, onnx.defs.onnx_opset_version()))


def lift(model: Any) -> Graph:
    if model.graph.sparse_initializer:
        raise Unsupported("a sparse initializer")
    inliner, nodes = Inliner(model), list[Node]()
    inlined = list(inliner.nodes(sorted_nodes(model.graph.node)))
    opset = inliner.opsets.get("", opset_of(model))
    declared = {each.name: each for each in model.graph.output if _is_numeric(each)}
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
            nodes.append(_declared(_node(node, inliner.opsets), declared))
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


def _as_model(nodes: Any, outputs: Sequence[str], opset: int | None) -> Any:
    graph = helper.make_graph(nodes, "body", [], [onnx.ValueInfoProto(name=name) for name in outputs])
    versions = [helper.make_opsetid("", opset or LAST_CHECKED), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=versions)


def lift_subgraph(attribute: Encoded, opset: int | None, inputs: tuple[Input, ...]) -> Graph:
    graph = onnx.AttributeProto.FromString(attribute.data).g
    model = _as_model([], [], opset)
    model.graph.CopyFrom(graph)
    return replace(lift(model), inputs=inputs)


def lift_function(node: Node, opset: int | None, ports: Sequence[Input | None]) -> Graph:
    """The body that the standard gives this node, for operands of these types."""
    call, opset = node_proto(node), opset or LAST_CHECKED
    if not onnx.defs.has(call.op_type, opset):
        raise Unsupported(f"{node.op} in opset {opset}")
    schema = onnx.defs.get_schema(call.op_type, opset)
    if unknown := {name for name, _ in node.attrs} - schema.attributes.keys():
        raise Unsupported(f"{node.op} with the attribute {min(unknown)}")
    given = {each.name for each in call.attribute}
    call.attribute.extend(
        a.default_value for name, a in schema.attributes.items() if a.default_value.type and name not in given
    )
    versions = sorted(schema.all_function_opset_versions)
    if schema.deprecated or not versions:
        raise Unsupported(f"{node.op} in opset {opset}")
    version = max((each for each in versions if each <= opset), default=versions[0])
    if schema.has_context_dependent_function:
        types = [(value_info(port).type if port else onnx.TypeProto()).SerializeToString() for port in ports]
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    else:
        text = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise Unsupported(f"{node.op} with these attributes")
    inner = opset_of(function)
    model = _as_model(list(Inliner(_as_model([], [], inner)).body(call, function)), call.output, inner)
    return replace(lift(model), inputs=tuple(filter(None, ports)))
