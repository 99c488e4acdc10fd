"""What the ONNX passes share: queries, edits, the driver and a notation for examples."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from benchmarks.guards.registry import MAX_REWRITES, PASSES, Array, Guarded, NoMatch, Pass, require


@dataclass(frozen=True)
class OnnxExample:
    """A model in ONNX's text syntax. The types of its outputs are inferred."""

    inputs: str
    body: str
    constants: Mapping[str, Any] = field(default_factory=dict)
    opset: int = 17
    outputs: tuple[str, ...] = ("y",)

    def __call__(self) -> ModelProto:
        header = f'<ir_version: 9, opset_import: ["": {self.opset}]>'
        model = onnx.parser.parse_model(f"{header} example ({self.inputs}) => () {{ {self.body} }}")
        for name, values in self.constants.items():
            array = np.asarray(values, np.float32 if isinstance(values, float) else None)
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
        model.graph.output.extend(each for name in self.outputs for each in inferred if each.name == name)
        return model


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def set_attributes(node: NodeProto, **values: Any) -> None:
    kept = [each for each in node.attribute if each.name not in values]
    del node.attribute[:]
    node.attribute.extend([*kept, *itertools.starmap(helper.make_attribute, values.items())])


def optional(node: NodeProto, position: int) -> str:
    return str(node.input[position]) if position < len(node.input) else ""


def _types(model: ModelProto) -> dict[str, tuple[str, tuple[int | str, ...]]]:
    # Inference would otherwise trust the default of an initializer that the caller may override.
    bare, inputs = ModelProto(), {each.name for each in model.graph.input}
    bare.CopyFrom(model)
    del bare.graph.initializer[:]
    bare.graph.initializer.extend(each for each in model.graph.initializer if each.name not in inputs)
    graph = onnx.shape_inference.infer_shapes(bare).graph
    found = {each.name: (each.data_type, tuple(each.dims)) for each in graph.initializer}
    for each in (*graph.value_info, *graph.output, *graph.input):
        tensor = each.type.tensor_type
        if tensor.elem_type and tensor.HasField("shape"):
            sizes = (
                size.dim_value if size.HasField("dim_value") else size.dim_param or f"{each.name}[{k}]"
                for k, size in enumerate(tensor.shape.dim)
            )
            found[each.name] = (tensor.elem_type, tuple(sizes))
    return {
        name: (helper.tensor_dtype_to_np_dtype(kind).name, shape) for name, (kind, shape) in found.items()
    }


class OnnxGraph(Guarded):
    """A view that is good for one rewrite. Queries raise `NoMatch`, so a pass edits only after its last one."""

    def __init__(self, model: ModelProto, removed: frozenset[str]) -> None:
        super().__init__(removed)
        self._graph, self._types = model.graph, _types(model)
        self.opset = max((each.version for each in model.opset_import if not each.domain), default=0)
        self.nodes = list(model.graph.node)
        self.inputs = {each.name for each in model.graph.input}
        self.outputs = {each.name for each in model.graph.output}
        self.uses = Counter(name for node in self.nodes for name in node.input)
        self._producers = {name: node for node in self.nodes for name in node.output if name}
        self._tensors = {each.name: each for each in model.graph.initializer} | {
            node.output[0]: node.attribute[0].t
            for node in self.nodes
            if node.op_type == "Constant" and not node.domain and node.attribute[0].name == "value"
        }
        self._names = {*self.inputs, *self._producers, *self._tensors, *self._types}

    def dtype(self, name: str) -> str:
        require(name in self._types)
        return self._types[name][0]

    def shape(self, name: str) -> tuple[int | str, ...]:
        require(name in self._types and 0 not in self._types[name][1])
        return self._types[name][1]

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def made_by(self, name: str, *ops: str) -> bool:
        node = self._producers.get(name)
        return node is not None and node.op_type in ops and not node.domain

    def producer(self, name: str, *ops: str) -> NodeProto:
        require(self.made_by(name, *ops))
        return self._producers[name]

    def either(self, node: NodeProto, *ops: str) -> tuple[NodeProto, str]:
        """The operand of a commutative node that one of `ops` makes, and the other operand."""
        a, b = node.input
        return (self.producer(a, *ops), b) if self.made_by(a, *ops) else (self.producer(b, *ops), a)

    def with_constant(self, node: NodeProto) -> tuple[str, str]:
        """The two operands of a node, with the constant last."""
        a, b = node.input
        return (a, b) if b in self._tensors else (b, a)

    def default(self, name: str) -> Array:
        """The stored value, even if the caller may override it."""
        require(name in self._tensors and self._tensors[name].data_location != TensorProto.EXTERNAL)
        return np.asarray(numpy_helper.to_array(self._tensors[name]))

    def constant(self, name: str) -> Array:
        require(name not in self.inputs)
        return self.default(name)

    def scalar(self, name: str) -> Any:
        require(self.constant(name).size == 1)
        return self.constant(name).item()

    def private(self, name: str) -> bool:
        return self.uses[name] == 1 and name not in self.outputs

    def reduced_axes(self, node: NodeProto) -> list[int]:
        given = self.constant(node.input[1]).tolist() if optional(node, 1) else attribute(node, "axes")
        require(given and isinstance(given, list) and self.rank(node.input[0]))
        return sorted({axis % self.rank(node.input[0]) for axis in given})

    def fresh(self) -> str:
        name = next(name for k in itertools.count() if (name := f"fused_{k}") not in self._names)
        self._names.add(name)
        return name

    def add_constant(self, values: Any) -> str:
        name = self.fresh()
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def overwrite(self, name: str, values: Array) -> None:
        self._tensors[name].CopyFrom(numpy_helper.from_array(np.asarray(values), name))

    def remove(self, *nodes: NodeProto) -> None:
        self.nodes = [each for each in self.nodes if not any(each is node for node in nodes)]

    def splice(self, node: NodeProto, *new: NodeProto) -> None:
        self.nodes = [made for each in self.nodes for made in (new if each is node else [each])]

    def replace(self, node: NodeProto, op: str, inputs: Sequence[str], **attributes: Any) -> None:
        self.splice(node, helper.make_node(op, inputs, node.output, **attributes))

    def bypass(self, node: NodeProto, source: str) -> None:
        """Remove `node`, and let its consumers read `source`."""
        self.remove(node)
        for each in self.nodes:
            each.input[:] = [source if name == node.output[0] else name for name in each.input]

    def absorb(self, producer: NodeProto, node: NodeProto) -> None:
        """Let `producer` give the result of `node` in place of its own."""
        producer.output[0] = node.output[0]
        self.remove(node)

    def commit(self) -> None:
        live, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if live.intersection(filter(None, node.output)):
                live.update(node.input)
                kept.append(node)
        tensors = [each for each in self._graph.initializer if each.name in live | self.inputs]
        for stale in ("node", "initializer", "value_info"):
            self._graph.ClearField(stale)
        self._graph.node.extend(reversed(kept))
        self._graph.initializer.extend(tensors)


OnnxRule = Callable[[OnnxGraph, NodeProto], None]


def _supported(model: ModelProto) -> bool:
    """Subgraphs hide uses, and before IR version 4 a new initializer would have to be a new input."""
    nested = any(each.HasField("g") or each.graphs for node in model.graph.node for each in node.attribute)
    return model.ir_version >= 4 and not nested and not model.graph.sparse_initializer


def _rewrite_once(rule: OnnxRule, roots: list[str], graph: OnnxGraph) -> bool:
    for node in graph.nodes:
        if node.op_type in roots and not node.domain and graph.opset >= 11:
            try:
                rule(graph, node)
            except NoMatch:
                continue
            graph.commit()
            return True
    return False


def _rewrite(rule: OnnxRule, roots: list[str], model: ModelProto, removed: frozenset[str]) -> ModelProto:
    result = ModelProto()
    result.CopyFrom(model)
    for _ in range(MAX_REWRITES if _supported(model) else 0):
        if not _rewrite_once(rule, roots, OnnxGraph(result, removed)):
            break
    return result


def onnx_pass(roots: str, guards: str, example: OnnxExample) -> Callable[[OnnxRule], OnnxRule]:
    """Register a rule that is tried at each node whose operator is among `roots`."""

    def register(rule: OnnxRule) -> OnnxRule:
        rewrite = partial(_rewrite, rule, roots.split())
        PASSES[f"onnx.{rule.__name__}"] = Pass("onnx", example, tuple(guards.split()), rewrite)
        return rule

    return register
