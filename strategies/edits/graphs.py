"""The changes to a graph that the edits are made of. Each repairs what depends on it, or raises `InapplicableEdit`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.graph import Constant, Graph, Node
from fusionverify.ir.inference import typing_of
from fusionverify.ir.ops import OPERATORS
from fusionverify.ir.tensors import Shape, Tensor
from fusionverify.ir.walk import fresh
from fusionverify.strategies.edits.repair import (
    InapplicableEdit,
    converted,
    first_fault,
    fixed_shape,
    repaired,
    resized,
    tensor_leaves,
    with_node,
    with_shapes,
)

Build = Callable[[Assembly, str, Tensor], str]


def labels(graph: Graph) -> dict[str, str]:
    """By its first output, what each node is called in a cause: its operator, numbered from the second on."""
    seen, found = Counter[str](), {}
    for node in graph.nodes:
        name = re.sub(r"\W", "", node.op.partition("@")[0].rpartition(".")[2])
        seen[name] += 1
        found[node.output] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return found


def find(graph: Graph, site: str) -> tuple[int, Node]:
    for at, node in enumerate(graph.nodes):
        if node.output == site:
            return at, node
    raise InapplicableEdit


def type_of(graph: Graph, name: str) -> Tensor:
    if (found := first_fault(graph).types.get(name) or typing_of(graph).types.get(name)) is None:
        raise InapplicableEdit
    return found


def varied(shape: Shape, dtype: str) -> Array:
    return converted(resized(np.array([1.5, 2, 0.5, 3, 0.25]), shape), dtype)


def _joined(graph: Graph, parts: Assembly, at: int, outputs: Sequence[str] = ()) -> Graph:
    return replace(
        graph,
        inputs=(*graph.inputs, *parts.inputs),
        constants=(*graph.constants, *parts.constants),
        nodes=(*graph.nodes[:at], *parts.nodes, *graph.nodes[at:]),
        outputs=(*graph.outputs, *outputs),
    )


def renamed(node: Node, names: Mapping[str, str]) -> Node:
    return replace(node, inputs=tuple(names.get(name, name) for name in node.inputs))


def _rewired(graph: Graph, old: str, new: str) -> Graph:
    nodes = tuple(renamed(node, {old: new}) for node in graph.nodes)
    return replace(graph, nodes=nodes, outputs=tuple(new if name == old else name for name in graph.outputs))


def _relaid(graph: Graph, at: int, old: object, new: object) -> Iterator[Graph]:
    """Where a node does not fit its new layout, the graphs in which it does once an operand's axes have moved too."""
    if (
        isinstance(old, str)
        and isinstance(new, str)
        and sorted(old) == sorted(new)
        and first_fault(graph).at == at
    ):
        for name, shape in tensor_leaves(graph).items():
            if name in graph.nodes[at].inputs and len(shape) == len(set(old)) == len(old):
                moved = with_shapes(graph, {name: [shape[old.index(letter)] for letter in new]})
                if first_fault(moved).at > at:
                    yield moved


def with_attributes(sites: Sequence[str], changes: Mapping[str, Any], graph: Graph) -> Graph:
    for site in sites:
        at, node = find(graph, site)
        graph = with_node(graph, at, node.with_attrs(**changes))
        for name, value in changes.items():
            graph = next(_relaid(graph, at, dict(node.attrs).get(name), value), graph)
    return repaired(graph, sites)


def with_operands(site: str, change: Callable[[list[str]], object], graph: Graph) -> Graph:
    at, node = find(graph, site)
    change(inputs := list(node.inputs))
    while inputs and not inputs[-1]:
        inputs.pop()
    return repaired(with_node(graph, at, replace(node, inputs=tuple(inputs))))


def assign(position: int, name: str, inputs: list[str]) -> None:
    inputs += [""] * (position + 1 - len(inputs))
    inputs[position] = name


def swap(a: int, b: int, inputs: list[str]) -> None:
    inputs[a], inputs[b] = inputs[b], inputs[a]


def new_operand(site: str, position: int, values: Array, graph: Graph) -> Graph:
    constant = Constant.of(fresh("added", graph.names()), values)
    with_it = replace(graph, constants=(*graph.constants, constant))
    return with_operands(site, partial(assign, position, constant.name), with_it)


def sibling(site: str, op: str, graph: Graph) -> Graph:
    at, node = find(graph, site)
    kept = tuple(item for item in node.attrs if item[0] in OPERATORS[op].schema.attributes)
    return repaired(with_node(graph, at, replace(node, op=op, attrs=kept, body=None, types=())))


def _through(dtype: str) -> Build:
    return lambda parts, x, kind: parts.node("cast", parts.node("cast", x, dtype=dtype), dtype=kind.dtype)


def _with_number(op: str, value: float) -> Build:
    return lambda parts, x, kind: parts.node(op, x, parts.constant("number", value, kind.dtype))


def _swapped(parts: Assembly, x: str, kind: Tensor) -> str:
    if kind.rank < 2:
        raise InapplicableEdit
    return parts.node("transpose", x, axes=[*range(kind.rank - 2), kind.rank - 1, kind.rank - 2])


def unary(op: str) -> Build:
    return lambda parts, x, kind: parts.node(op, x)


VIEWS: dict[str, Build] = {
    "a full slice": lambda parts, x, kind: parts.node(
        "slice", x, axis=0, start=0, stop=(*fixed_shape({x: kind}, x), 1)[0]
    ),
    "a reshape": lambda parts, x, kind: parts.node("reshape", x, shape=fixed_shape({x: kind}, x)),
    "an identity": unary("identity"),
}
INSERTED: dict[str, Build] = {
    "a negation": unary("negative"),
    "a transpose": _swapped,
    "a Relu": unary("relu"),
    **VIEWS,
    "a cast to float16 and back": _through("float16"),
    "a cast to int32 and back": _through("int32"),
    "a factor of 2": _with_number("mul", 2),
    "an addend of 1": _with_number("add", 1),
}


def inserted(name: str, build: Build, graph: Graph) -> Graph:
    """Whatever used the value now uses what `build` makes of it."""
    parts = Assembly(graph.names())
    result = build(parts, name, type_of(graph, name))
    at = next((k + 1 for k, node in enumerate(graph.nodes) if name in node.outputs), 0)
    return repaired(_joined(_rewired(graph, name, result), parts, at))


def viewed(site: str, position: int, build: Build, graph: Graph) -> Graph:
    """Only this use of a value goes through a view, which may share its memory."""
    (at, node), parts = find(graph, site), Assembly(graph.names())
    view = build(parts, node.inputs[position], type_of(graph, node.inputs[position]))
    return with_operands(site, partial(assign, position, view), _joined(graph, parts, at))


def _copy(parts: Assembly, node: Node, names: Mapping[str, str]) -> Node:
    first, *more = (name and parts.name(name) for name in node.outputs)
    parts.nodes.append(replace(renamed(node, names), output=first, more=tuple(more), label=""))
    return parts.nodes[-1]


def stacked(site: str, graph: Graph) -> Graph:
    node = find(graph, site)[1]
    data = next((name for name in node.inputs if name not in graph.weights), "")
    return inserted(site, lambda parts, x, kind: _copy(parts, node, {data: x}).output, graph)


def bypassed(site: str, graph: Graph) -> Graph:
    at, node = find(graph, site)
    if node.more or not node.inputs:
        raise InapplicableEdit
    return repaired(_rewired(with_node(graph, at), site, node.inputs[0]))


def returned(name: str, graph: Graph) -> Graph:
    if name in graph.outputs or name not in graph.names():
        raise InapplicableEdit
    return replace(graph, outputs=(*graph.outputs, name))


def used_by(name: str, build: Build, early: bool, graph: Graph) -> Graph:
    parts = Assembly(graph.names())
    if name not in graph.names():
        raise InapplicableEdit
    result = build(parts, name, Tensor((), ""))
    at = next((k + 1 for k, node in enumerate(graph.nodes) if name in node.outputs), 0)
    return _joined(graph, parts, at if early else len(graph.nodes), [result])


def added_to_result(name: str, graph: Graph) -> Graph:
    parts = Assembly(graph.names())
    total = parts.node("add", graph.outputs[0], name)
    joined = replace(_joined(graph, parts, len(graph.nodes)), outputs=(total, *graph.outputs[1:]))
    return repaired(joined, graph.names())


def second_output(site: str, graph: Graph) -> Graph:
    at, node = find(graph, site)
    name = fresh("more", graph.names())
    return returned(name, with_node(graph, at, replace(node, more=(*node.more, name), types=())))


def repeated(site: str | None, new_inputs: bool, new_weights: bool, graph: Graph) -> Graph:
    """A second copy of one node, or of all, whose results are returned too."""
    nodes, parts, names = graph.nodes if site is None else [find(graph, site)[1]], Assembly(graph.names()), {}
    made = {name for node in nodes for name in node.outputs}
    constants = {each.name: each for each in graph.constants}
    for name in dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in made):
        if name not in constants and new_inputs:
            kind = type_of(graph, name)
            names[name] = parts.input(name, fixed_shape({name: kind}, name), kind.dtype)
        elif name in constants and new_weights and constants[name].dtype in FLOATS:
            names[name] = parts.constant(name, np.flip(constants[name].array) * 2, constants[name].dtype)
    for node in nodes:
        names.update(zip(node.outputs, _copy(parts, node, names).outputs, strict=True))
    results = graph.outputs if site is None else [site]
    return _joined(graph, parts, len(graph.nodes), [names[name] for name in results if name in made])


def after(first: Callable[[Graph], Graph], then: Callable[[Graph], Graph], graph: Graph) -> Graph:
    return then(first(graph))
