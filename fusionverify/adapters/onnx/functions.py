"""Inlining a model's local functions. onnx's own inliner drops the defaults of their attributes."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.limits import MAX_NODES

_DEEPEST_CALL = 50


def domain_of(entry: Any) -> str:
    return "" if entry.domain == "ai.onnx" else str(entry.domain)


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from (attribute.g,) if attribute.HasField("g") else attribute.graphs


class Inliner:
    def __init__(self, model: Any) -> None:
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self.opsets = {domain_of(each): int(each.version) for each in model.opset_import}
        self._calls = itertools.count()

    def nodes(self, nodes: Iterable[Any], depth: int = 0) -> Iterator[Any]:
        for node in nodes:
            function = self._functions.get((domain_of(node), node.op_type, node.overload))
            if function is not None:
                yield from self.nodes(self.body(node, function, depth), depth + 1)
            elif self._functions and any(subgraphs(node)):
                yield self._with_inlined_subgraphs(node, depth)
            else:
                yield node

    def _with_inlined_subgraphs(self, node: Any, depth: int) -> Any:
        copy = copied(node)
        for graph in subgraphs(copy):
            inlined = [copied(each) for each in self.nodes(graph.node, depth)]
            graph.ClearField("node")
            graph.node.extend(inlined)
        return copy

    def body(self, call: Any, function: Any, depth: int = 0) -> Iterator[Any]:
        """The function's nodes in the names and with the attributes of this call."""
        if depth > _DEEPEST_CALL or (number := next(self._calls)) > MAX_NODES:
            raise Unsupported(f"the local function {function.name}, whose calls have no end,")
        if (
            onnx.defs.has(call.op_type, domain_of(call))
            and (domain_of(call), call.op_type, call.overload) in self._functions
        ):
            raise Unsupported(f"the local function {function.name}, which has the name of an operator,")
        for entry in function.opset_import:
            if self.opsets.setdefault(domain_of(entry), entry.version) != entry.version:
                raise Unsupported(
                    f"the local function {function.name}, which has another opset than its model,"
                )
        attributes = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
        names = {
            "": "",
            **dict(itertools.zip_longest(function.input, call.input[: len(function.input)], fillvalue="")),
        }
        results = [
            (inner, outer) for inner, outer in zip(function.output, call.output, strict=False) if outer
        ]
        names = dict(reversed(results)) | names
        for node in function.node:
            copy = copied(node)
            _bind(copy, names, attributes, f"{function.name}/{number}/")
            copy.name = call.name or copy.name
            yield copy
        for inner, outer in results:
            if names[inner] != outer:
                yield onnx.helper.make_node("Identity", [names[inner]], [outer])


def copied(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _bind(node: Any, names: Mapping[str, str], attributes: Mapping[str, Any], prefix: str) -> None:
    for field in (node.input, node.output):
        field[:] = [names.get(name, prefix + name) for name in field]
    for graph in subgraphs(node):
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = names.get(value.name, prefix + value.name)
        for inner in graph.node:
            _bind(inner, names, attributes, prefix)
    for attribute in [each for each in node.attribute if each.ref_attr_name]:
        if (given := attributes.get(attribute.ref_attr_name)) is None:
            node.attribute.remove(attribute)
        else:
            name = attribute.name
            attribute.CopyFrom(given)
            attribute.name = name
