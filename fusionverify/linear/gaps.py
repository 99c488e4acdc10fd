"""Chains in which a function that is not known stands between some of the layers."""

from collections.abc import Sequence

from msgspec.structs import replace

from fusionverify.ir.assembly import chain_of
from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Graph, Input, Node, Type
from fusionverify.ir.inference import types_of
from fusionverify.ir.tensors import Tensor
from fusionverify.ir.walk import fresh

UNKNOWN = "unknown"
"""The operator of a gap, and its name among the activations. It has no model, so nothing is proved across it."""


def has_gaps(program: object) -> bool:
    return isinstance(program, Graph) and any(node.op == UNKNOWN for node in program.nodes)


def types_across_gaps(graph: Graph) -> dict[str, Tensor]:
    """`types_of`, where the function in a gap keeps the shape."""
    if not has_gaps(graph):
        return types_of(graph)
    nodes = (Node("identity", n.inputs, n.output) if n.op == UNKNOWN else n for n in graph.nodes)
    return types_of(replace(graph, nodes=tuple(nodes)))


def chain_with_gaps(layers: Sequence[tuple[Array, Array | None]], activations: Sequence[str]) -> Graph:
    """`chain_of`, where an activation may also be `unknown`."""
    graph = chain_of(layers, ["none" if name == UNKNOWN else name for name in activations])
    if UNKNOWN not in activations:
        return graph
    names = [*activations] * (len(layers) - 1) if len(activations) == 1 else activations
    before = {f"h{number}": f"gap{number}" for number, name in enumerate(names, 1) if name == UNKNOWN}
    types, nodes = types_of(graph), []
    for node in graph.nodes:
        if (source := node.inputs[0]) in before:
            nodes.append(Node(UNKNOWN, (source,), before[source], types=(Type(*types[source][:2]),)))
        nodes.append(replace(node, inputs=(before.get(source, source), *node.inputs[1:])))
    return replace(graph, nodes=tuple(nodes))


def pieces(graph: Graph) -> list[Graph]:
    """The parts between the gaps, in order. Each takes what the gap before it gives."""
    if not has_gaps(graph):
        return [graph]
    gaps, types = [node for node in graph.nodes if node.op == UNKNOWN], types_across_gaps(graph)
    starts = [graph.inputs[0], *(Input(gap.output, *types[gap.output][:2]) for gap in gaps)]
    ends = [*(gap.inputs for gap in gaps), graph.outputs]
    found = []
    for start, end in zip(starts, ends, strict=True):
        piece = replace(graph, outputs=end).with_nodes(n for n in graph.nodes if n.op != UNKNOWN)
        used = {name for node in piece.nodes for name in node.inputs}
        found.append(replace(piece, inputs=(start, *(i for i in graph.inputs[1:] if i.name in used))))
    return found


def with_pieces(graph: Graph, new: Sequence[Graph]) -> Graph:
    """A copy with these pieces between its gaps. Constants that they have added are named apart."""
    constants, nodes = list(graph.constants), list[Node]()
    taken, gaps = graph.names(), [node for node in graph.nodes if node.op == UNKNOWN]
    for k, piece in enumerate(new):
        names = {}
        for constant in piece.constants:
            if constant not in graph.constants:
                names[constant.name] = fresh(constant.name, taken)
                taken.add(names[constant.name])
                constants.append(replace(constant, name=names[constant.name]))
        nodes += [replace(n, inputs=tuple(names.get(name, name) for name in n.inputs)) for n in piece.nodes]
        nodes += gaps[k : k + 1]
    return replace(graph, constants=tuple(constants)).with_nodes(nodes)
