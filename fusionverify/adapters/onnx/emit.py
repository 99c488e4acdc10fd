"""Graphs as ONNX models."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper, numpy_helper

from fusionverify.adapters.onnx.lift import lift
from fusionverify.adapters.onnx.ordering import sorted_nodes
from fusionverify.adapters.onnx.protos import captured, node_proto, type_code, value_info
from fusionverify.adapters.onnx.spellings import (
    CONSTANT_NODE,
    DEFAULT_OPSET,
    MINUS_ONE,
    ORIGINS,
    SHAPES,
    SPELLINGS,
)
from fusionverify.adapters.spelling import Speller, spelt
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import typing_of
from fusionverify.ir.layers import as_layers, dump_origins
from fusionverify.ir.symbols import is_symbolic
from fusionverify.ir.tensors import Tensor

# The first IR version that has each opset.
_IR_VERSIONS = ((25, 13), (24, 12), (23, 11), (21, 10), (19, 9), (0, 8))


def _output(name: str, known: Tensor | None) -> Any:
    if known is None:
        return onnx.ValueInfoProto(name=name)
    return helper.make_tensor_value_info(
        name, type_code(known.dtype), [None if is_symbolic(n) else n for n in known.shape]
    )


def _with_inferred_outputs(model: Any, graph: Graph) -> None:
    """Past a node without a model, what it was lifted with may be stale. Only its rank is kept, as a last resort."""
    for output in model.graph.output:
        output.ClearField("type")
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    for output, found in zip(model.graph.output, inferred, strict=True):
        known = typing_of(graph).types.get(output.name)
        if known and not found.type.tensor_type.HasField("shape"):
            found = helper.make_tensor_value_info(output.name, type_code(known.dtype), [None] * known.rank)
        for dim in found.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
        output.CopyFrom(found)


def _remember_origins(model: Any, graph: Graph) -> None:
    kept: Mapping[str, str] = {
        entry.key: entry.value for entry in model.metadata_props if entry.key != ORIGINS
    }
    helper.set_model_props(model, {**kept, **({ORIGINS: dump_origins(graph)} if graph.origins() else {})})


def _with_habits(model: Any, graph: Graph) -> Any:
    for port in model.graph.input:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            if dim.dim_param == f"{port.name}:{axis}":  # That is how a size without a name is lifted.
                dim.ClearField("dim_param")
                if (MINUS_ONE, "") in graph.habits:
                    dim.dim_value = -1
    for tensor in reversed(list(model.graph.initializer) if graph.habits else []):
        if (CONSTANT_NODE, tensor.name) in graph.habits and tensor.name in graph.weights:
            model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
            model.graph.initializer.remove(tensor)
    return onnx.shape_inference.infer_shapes(model) if (SHAPES, "") in graph.habits else model


def emit(graph: Graph) -> Any:
    opset, written = graph.opset or DEFAULT_OPSET, spelt(graph, SPELLINGS)
    nodes = [node_proto(node) for node in written.nodes]
    inputs = list(map(value_info, graph.inputs))
    stored = [
        numpy_helper.from_array(each.array, each.name) for each in (*written.constants, *graph.defaults)
    ]
    outputs = [_output(name, typing_of(graph).types.get(name)) for name in graph.outputs]
    versions = (node.op.partition("@")[2] for node in written.nodes)
    domains = {"": opset} | {
        proto.domain: int(version) if version.isdecimal() else 1
        for proto, version in zip(nodes, versions, strict=True)
        if proto.domain
    }
    model = helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs, stored),
        opset_imports=[helper.make_opsetid(*entry) for entry in domains.items()],
        ir_version=next(version for first, version in _IR_VERSIONS if opset >= first),
    )
    if typing_of(graph).gap:
        _with_inferred_outputs(model, graph)
    _remember_origins(model, graph)
    return _with_habits(model, graph)


def with_changed_nodes(original: Any, graph: Graph) -> Any:
    """A copy of the model in which only the nodes that `graph` has changed are written anew."""
    old = lift(original)
    unchanged, names = set(as_layers(old).nodes), old.names()
    changed = {node.output: node for node in graph.nodes if node not in unchanged}
    speller, protos = Speller(graph, SPELLINGS, names), list[Any]()
    for proto in sorted_nodes(original.graph.node):
        if proto.output[0] in changed:
            speller.parts.nodes.clear()
            speller.add(changed[proto.output[0]])
            protos += map(node_proto, speller.parts.nodes)
        else:
            protos.append(proto)
    needed, kept = {each.name for each in (*original.graph.output, *original.graph.input)}, []
    for proto in reversed(protos):
        if needed.intersection(proto.output):
            needed.update(proto.input, captured(proto), proto.output)
            kept.append(proto)
    made = (
        numpy_helper.from_array(each.array, each.name)
        for each in (*graph.constants, *speller.parts.constants)
        if each.name not in names
    )
    model = type(original)()
    model.CopyFrom(original)
    for field, values in (
        ("node", kept[::-1]),
        ("initializer", (*original.graph.initializer, *made)),
        ("value_info", original.graph.value_info),
    ):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(each for each in values if field == "node" or each.name in needed)
    _remember_origins(model, graph)
    return model
