"""Graphs as ONNX models."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from fusionverify.adapters.onnx.lift import captured, lift
from fusionverify.adapters.onnx.ops import ATTRIBUTES, ORIGINS, PLAIN
from fusionverify.ir.dtypes import numpy_type
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.layers import as_layers, dump_origins
from fusionverify.ir.shapes import graph_sizes, infer, specialise_graph
from fusionverify.ir.walk import fresh

_DEFAULT_OPSET = 20
_TYPES = {ours: theirs for theirs, ours in PLAIN.items()} | {
    "gelu": "Gelu",
    "softmax": "Softmax",
    "clip": "Clip",
}
_NAMES = {ours: theirs for theirs, ours in ATTRIBUTES.items()}
# The first IR version that has each opset.
_IR_VERSIONS = ((23, 11), (21, 10), (19, 9), (0, 8))


def _code(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))


class _Writer:
    def __init__(self, graph: Graph, taken: Iterable[str] = ()) -> None:
        self._graph, self._taken = graph, {*graph.names(), *taken}
        self.nodes: list[Any] = []

    def _add(self, op_type: str, inputs: Iterable[str], output: str, **attrs: Any) -> str:
        self.nodes.append(helper.make_node(op_type, list(inputs), [output], f"{op_type}_{output}", **attrs))
        return output

    def _step(self, op_type: str, inputs: Iterable[str], near: str, **attrs: Any) -> str:
        name = fresh(f"{near}_{op_type.lower()}", self._taken)
        self._taken.add(name)
        return self._add(op_type, inputs, name, **attrs)

    def _scalar(self, value: float, like: str) -> str:
        dtype = numpy_type(infer(self._graph)[like].dtype)
        return self._step("Constant", (), like, value=numpy_helper.from_array(np.array(value, dtype)))

    def write(self, node: Node) -> None:
        attrs: dict[str, Any] = dict(node.attrs)
        inputs, output = node.inputs, node.output
        domain, _, op_type = node.op.rpartition(".")
        if node.op == "linear" and inputs[2:]:
            self._add("Add", (self._step("MatMul", inputs[:2], output), inputs[2]), output)
        elif node.op == "linear":
            self._add("MatMul", inputs, output)
        elif node.op == "dropout":
            scaled = self._step(
                "Mul", (inputs[0], self._scalar(1 / (1 - attrs.get("rate", 0.5)), inputs[0])), output
            )
            self._add("Where", (inputs[1], scaled, self._scalar(0, inputs[0])), output)
        elif node.op == "silu" and not attrs:
            self._add("Mul", (inputs[0], self._step("Sigmoid", inputs, output)), output)
        elif domain and attrs.pop("result", 0):
            self.nodes[-1].output.append(output)
        elif domain:
            attrs.pop("results", None)
            self._add(op_type, inputs, output, domain="" if domain == "onnx" else domain, **attrs)
        elif node.op in _TYPES and "out_dtype" not in attrs:
            attrs = {"axis": -1} | attrs if node.op == "concat" else attrs
            renamed = {
                _NAMES.get(key, key): _code(value) if key == "dtype" else value
                for key, value in attrs.items()
            }
            self._add(
                "Sum" if node.op == "add" and len(inputs) != 2 else _TYPES[node.op], inputs, output, **renamed
            )
        else:
            raise Unsupported(f"the operator {node.op} in ONNX")


def _outputs(graph: Graph) -> list[Any]:
    """A dimension that changes with the symbolic sizes is left open."""
    types = infer(graph)
    others = (
        infer(specialise_graph(graph, dict.fromkeys(sizes, 6))) if (sizes := graph_sizes(graph)) else types
    )
    shapes = (
        [a if a == b else None for a, b in zip(types[n].shape, others[n].shape, strict=True)]
        for n in graph.outputs
    )
    return [
        helper.make_tensor_value_info(n, _code(types[n].dtype), s)
        for n, s in zip(graph.outputs, shapes, strict=True)
    ]


def _remember_origins(model: Any, graph: Graph) -> None:
    kept: Mapping[str, str] = {
        entry.key: entry.value for entry in model.metadata_props if entry.key != ORIGINS
    }
    helper.set_model_props(model, {**kept, **({ORIGINS: dump_origins(graph)} if graph.origins() else {})})


def emit(graph: Graph) -> Any:
    writer, opset = _Writer(graph), graph.opset or _DEFAULT_OPSET
    for node in graph.nodes:
        writer.write(node)
    inputs = [
        helper.make_tensor_value_info(each.name, _code(each.dtype), each.shape) for each in graph.inputs
    ]
    stored = [numpy_helper.from_array(each.array, each.name) for each in (*graph.constants, *graph.defaults)]
    domains = {"": opset} | {node.domain: 1 for node in writer.nodes if node.domain}
    model = helper.make_model(
        helper.make_graph(writer.nodes, "main", inputs, _outputs(graph), stored),
        opset_imports=[helper.make_opsetid(*entry) for entry in domains.items()],
        ir_version=next(version for first, version in _IR_VERSIONS if opset >= first),
    )
    _remember_origins(model, graph)
    return model


def with_changed_nodes(original: Any, graph: Graph) -> Any:
    """A copy of the model in which only the nodes that `graph` has changed are written anew."""
    old = lift(original)
    unchanged, names = set(as_layers(old).nodes), old.names()
    changed = {node.output: node for node in graph.nodes if node not in unchanged}
    writer = _Writer(graph, names)
    for proto in original.graph.node:
        if proto.output[0] in changed:
            writer.write(changed[proto.output[0]])
        else:
            writer.nodes.append(proto)
    needed, kept = {each.name for each in (*original.graph.output, *original.graph.input)}, []
    for proto in reversed(writer.nodes):
        if needed.intersection(proto.output):
            needed.update(proto.input, captured(proto), proto.output)
            kept.append(proto)
    made = (
        numpy_helper.from_array(each.array, each.name) for each in graph.constants if each.name not in names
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
