"""An ONNX graph under construction, which knows its shapes and writes each operator as its opset wants."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.graph import Graph, Input
from fusionverify.ir.inference import apply_node
from fusionverify.ir.symbols import Symbolic, is_symbolic
from fusionverify.ir.tensors import Tensor, Tensors
from fusionverify.strategies.weights import Weights

BATCH: Any = Symbolic.named("N")
_OPSET = 18


def _fixed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if is_symbolic(size) else size for size in shape)


class ModelDraft:
    """`marks` names the values that other traits branch off from."""

    def __init__(self, traits: Mapping[str, Any]) -> None:
        self.traits = traits
        self.dtype: str = traits.get("integer-type") or traits.get("float-type", "float32")
        self.opset: int = traits.get("older-opset") or traits.get("newer-opset", _OPSET)
        self.is_float = self.dtype in FLOATS
        self.marks: dict[str, str] = {}
        self.outputs: list[str] = []
        self.parameters: list[str] = []
        self._parts, self._tensors, self._seeds = Assembly(), Tensors(), itertools.count()
        self._types: dict[str, Tensor] = {}

    def has(self, *names: str) -> bool:
        return any(name in self.traits for name in names)

    def shape(self, value: str) -> tuple[int, ...]:
        return self._types[value].shape

    def rank(self, value: str) -> int:
        return len(self.shape(value))

    def values(self) -> list[str]:
        """What the nodes so far compute, in the element type of the model."""
        return [n.output for n in self._parts.nodes if self._types[n.output].dtype == self.dtype]

    def input(self, name: str, shape: Sequence[int]) -> str:
        name = self._parts.input(name, ["N" if is_symbolic(size) else size for size in shape], self.dtype)
        self._types[name] = Tensor(tuple(shape), self.dtype)
        return name

    def operand(self, name: str, shape: Sequence[int]) -> str:
        """An input that broadcasts against `shape`."""
        return self.input(name, [size if size == BATCH else _fixed([size])[0] for size in shape])

    def literal(self, name: str, values: Any, dtype: str | None = None) -> str:
        """A constant that belongs to a pattern, and that no caller can override."""
        name = self._parts.constant(name, values, dtype or self.dtype)
        self._types[name] = self._tensors.literal(self._parts.constants[-1].array, dtype or self.dtype)
        return name

    def filled(self, name: str, value: float, shape: Sequence[int] = ()) -> str:
        self.parameters.append(self.literal(name, np.full(_fixed(shape), value)))
        return self.parameters[-1]

    def weight(self, name: str, shape: Sequence[int]) -> str:
        sharing, shape = self.traits.get("shared-initializer"), _fixed(shape)
        earlier = [each for each in self.parameters if self.shape(each) == shape]
        if earlier and shape and sharing in ("reused", "weight-as-bias"):
            return earlier[0]
        values: Array = Weights(0 if sharing == "equal" else next(self._seeds), self.dtype)(*shape)
        # A scalar 1 would be the business of the traits for neutral constants.
        self.parameters.append(self.literal(name, values * 3 if values.size == 1 else values))
        return self.parameters[-1]

    def node(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self.several(1, op, *inputs, **attrs)[0]

    def several(self, count: int, op: str, *inputs: str, **attrs: Any) -> list[str]:
        # ONNX stores a float attribute in 32 bits.
        stored = {key: float(np.float32(v)) if isinstance(v, float) else v for key, v in attrs.items()}
        names = self._parts.several(count, op, *inputs, name=op.rpartition(".")[2].lower(), **stored)
        results = apply_node(
            self._tensors, self._parts.nodes[-1], [self._types.get(each) for each in inputs], self.opset
        )
        self._types |= {name: result for name, result in zip(names, results, strict=False) if result}
        return names

    def with_axes(self, op: str, value: str, axes: Sequence[int], **attrs: Any) -> str:
        """Squeeze, Unsqueeze or a reduction, whose axes were once an attribute and never negative."""
        if self.opset < 11:
            axes = [axis % (self.rank(value) + len(axes) * (op == "Unsqueeze")) for axis in axes]
        if axes and self.takes_axes(op):
            return self.node(f"onnx.{op}", value, self.literal("axes", axes, "int64"), **attrs)
        return self.node(f"onnx.{op}", value, axes=list(axes) or None, **attrs)

    def takes_axes(self, op: str) -> bool:
        return self.opset >= (13 if op in ("ReduceSum", "Squeeze", "Unsqueeze") else 18)

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        sizes = [-1 if size and is_symbolic(size) else size for size in shape]
        return self.node("onnx.Reshape", value, self.literal("shape", sizes, "int64"))

    @property
    def can_compare(self) -> bool:
        """Clip, Min and Max take integers from opset 12, and onnxruntime clips float64 only from there."""
        return self.opset >= 12 or self.dtype in ("float32", "float16")

    def clip(self, value: str, low: float | None, high: float | None) -> str:
        if not self.can_compare:
            return value
        if self.opset < 11:
            limits = {key: float(v) for key, v in (("min", low), ("max", high)) if v is not None}
            return self.node("onnx.Clip", value, **limits)
        first = "" if low is None else self.filled("low", low)
        return self.node("onnx.Clip", value, first, *([] if high is None else [self.filled("high", high)]))

    def relu(self, value: str) -> str:
        if self.is_float or (self.dtype == "int32" and self.opset >= 14):
            return self.node("relu", value)
        return self.clip(value, 0, None)

    def graph(self) -> Graph:
        graph = self._parts.graph(*dict.fromkeys(self.outputs))
        graph = graph.with_nodes(graph.nodes)
        kind, used = self.traits.get("overridable"), {name for node in graph.nodes for name in node.inputs}
        names = self.parameters if kind == "all" else [self.marks.get(kind or "")]
        defaults = tuple(each for each in graph.constants if each.name in names)
        return replace(
            graph,
            inputs=(
                *(each for each in graph.inputs if each.name in used),
                *(Input(each.name, each.shape, each.dtype) for each in defaults),
            ),
            constants=tuple(each for each in graph.constants if each.name not in names),
            defaults=defaults,
            opset=self.opset,
        )
