"""What a guard could test of a graph. No fact knows a pattern or a bug."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from fusionverify.adapters.protocol import Dialect
from fusionverify.findings.guards.guard import ALONE, OMITTED, Feature
from fusionverify.ir.dtypes import FLOATS, Array, widest
from fusionverify.ir.errors import Malformed, Unsupported
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.inference import typing_of
from fusionverify.ir.ops import lookup
from fusionverify.ir.symbols import is_symbolic
from fusionverify.ir.tensors import Tensor

CONSTANT, INPUT = "a constant", "an input"
_MOST_LISTED = 10


def text_of(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(text_of, value))}]"
    if isinstance(value, Graph):
        return "a graph"
    return OMITTED if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)


def _summary(array: Array) -> str:
    wide = widest(array)
    if array.dtype.name not in FLOATS and array.size <= _MOST_LISTED and array.ndim:
        return text_of(wide.ravel().tolist())
    if len(np.unique(wide)) == 1:
        return text_of(wide.flat[0].item())
    largest = float(np.abs(wide).max(initial=0))
    sign = "negative" if (wide < 0).all() else "positive" if (wide > 0).all() else "of mixed signs"
    return "huge" if largest > 2**10 else "tiny" if largest < 2**-8 else sign


def as_written(graph: Graph, tool: Dialect) -> Graph:
    with suppress(Malformed, Unsupported):
        return tool.as_written(graph)
    return graph


def operators_of(graph: Graph, tool: Dialect) -> Counter[str]:
    return Counter(tool.names(node, graph).operator for node in as_written(graph, tool).nodes)


class _Reading:
    def __init__(self, graph: Graph, tool: Dialect) -> None:
        self._graph = graph = as_written(graph, tool)
        self._types: dict[str, Tensor] = {}
        with suppress(Malformed, Unsupported):
            self._types = typing_of(graph).types
        self._names = {node: tool.names(node, graph) for node in graph.nodes}
        self._makers = {name: self._names[node].operator for node in graph.nodes for name in node.outputs}
        self._uses = Counter([*graph.outputs, *(name for n in graph.nodes for name in set(n.inputs) if name)])
        self._defaults = {each.name: each.array for each in graph.defaults}
        self._stored = graph.weights | self._defaults

    def __iter__(self) -> Iterator[Feature]:
        graph = self._graph
        for node in graph.nodes:
            yield from self._of_node(node)
        if len({each.dtype for each in graph.inputs} & FLOATS.keys()) > 1:
            yield Feature("", "", "mixed-types")
        yield from [Feature("", "", "passed-on")] * any(each.name in graph.outputs for each in graph.inputs)
        yield Feature("", "", "opset", str(graph.opset or OMITTED))
        yield from dict.fromkeys(Feature("", name, "habit") for name, _ in graph.habits if " " not in name)

    def _of_node(self, node: Node) -> Iterator[Feature]:
        names, known = self._names[node], lookup(node.op)
        name, operands = names.operator, [each for each in node.inputs if each in self._types]
        yield Feature(name, "", "operator", name)
        defaults = {key: each.default for key, each in known.schema.attributes.items()} if known else {}
        for key, value in (defaults | dict(node.attrs)).items():
            if value not in (None, ()):
                part = names.attributes.get(key, key)
                yield Feature(name, part, "attribute", text_of(value))
                yield from self._of_axes(node, part, value)
        if any(self._uses[each] > 1 for each in node.outputs):
            yield Feature(name, "", "other-use")
            yield from [Feature(name, "", "returned")] * any(
                each in self._graph.outputs for each in node.outputs
            )
        if sum(self._uses[each] > 0 for each in node.outputs) > 1:
            yield Feature(name, "", "results")
        if re.search(r"[a-z]_$", name):
            yield Feature(name, "", "written")
        if len({self._types[each].dtype for each in operands} & FLOATS.keys()) > 1:
            yield Feature(name, "", "mixed-types")
        if node.inputs[1:]:
            yield Feature(name, "", "order", text_of(node.inputs))
        for position, operand in enumerate(node.inputs):
            if operand:
                yield from self._of_operand(node, names.operand(position), operand)

    def _of_axes(self, node: Node, part: str, value: Any) -> Iterator[Feature]:
        name, axes = self._names[node].operator, list(value) if isinstance(value, tuple | list) else [value]
        if re.fullmatch(r"ax[ie]s|dims?", part) and axes and all(type(each) is int for each in axes):
            if node.inputs and node.inputs[0] in self._types and (rank := self._types[node.inputs[0]].rank):
                last = [each % rank - rank for each in axes]
                yield Feature(name, part, "from-the-end", text_of(last if axes != [value] else last[0]))
            yield from [Feature(name, part, "negative")] * (min(axes) < 0)

    def _of_operand(self, node: Node, part: str, operand: str) -> Iterator[Feature]:
        name, graph = self._names[node].operator, self._graph
        maker = self._makers.get(operand)
        is_constant = operand in self._stored and operand not in self._defaults
        yield Feature(
            name, part, "source", f"the result of {maker}" if maker else CONSTANT if is_constant else INPUT
        )
        yield from [Feature(name, part, "default")] * (operand in self._defaults)
        others = {self._names[n].operator for n in graph.nodes if n is not node and operand in n.inputs}
        others |= {name} if node.inputs.count(operand) > 1 else set()
        if not is_constant:
            yield Feature(name, part, "partner", " and ".join(sorted(others)) or ALONE)
        if not maker and (self._uses[operand] > 1 or (is_constant and node.inputs.count(operand) > 1)):
            yield Feature(name, part, "shared")
        is_setting = False
        if operand in self._stored:
            values = self._stored[operand]
            is_setting = values.dtype.name == "int64" and values.ndim < 2
            yield Feature(name, part, "value", _summary(values))
            yield from [Feature(name, part, "has-zero")] * bool(values.size > 1 and (values == 0).any())
            yield from [Feature(name, part, "has-negative")] * bool(is_setting and (values < 0).any())
            yield from [Feature(name, part, "uneven")] * (
                not is_setting and len(np.unique(widest(values))) > 1
            )
            if is_setting and re.fullmatch(r"ax[ie]s", part):
                yield from (e for e in self._of_axes(node, part, values.tolist()) if e.property != "negative")
        if operand in self._types:
            yield Feature(name, part, "type", self._types[operand].dtype)
            yield Feature(name, part, "rank", str(self._types[operand].rank))
            yield from () if is_setting else self._of_shape(node, part, operand)

    def _of_shape(self, node: Node, part: str, operand: str) -> Iterator[Feature]:
        name, shape = self._names[node].operator, self._types[operand].shape
        sizes = ["n" if is_symbolic(size) else size for size in shape]
        others = [self._types[each] for each in node.inputs if each != operand and each in self._types]
        yield Feature(name, part, "shape", text_of(sizes))
        yield from [Feature(name, part, "symbolic")] * is_symbolic(*shape)
        yield from [Feature(name, part, "unit-axis")] * (1 in shape and operand not in self._stored)
        if others and len(shape) > max(each.rank for each in others):
            yield from [Feature(name, part, "outranks")] * (operand in self._stored)
        if others and node.output in self._types and _is_elementwise(node, self._types):
            yield from [Feature(name, part, "broadcast")] * (shape != self._types[node.output].shape)
        if others and operand in self._stored:
            yield Feature(
                name, part, "along", text_of([k - len(sizes) for k, n in enumerate(sizes) if n != 1])
            )


def _is_elementwise(node: Node, types: dict[str, Tensor]) -> bool:
    """Whether each operand broadcasts to the result."""
    result = types[node.output].shape
    return all(
        len(shape) <= len(result)
        and all(a == 1 or a == b for a, b in zip(shape[::-1], result[::-1], strict=False))
        for shape in (types[each].shape for each in node.inputs if each in types)
    )


def graph_facts(graph: Graph, tool: Dialect) -> list[Feature]:
    return list(_Reading(graph, tool))
