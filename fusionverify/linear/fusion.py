"""Fusing runs of Linear layers in a graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal

from msgspec.structs import replace

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import Declined, UsageError
from fusionverify.ir.graph import Constant, Graph, Node, Origin, digest_of
from fusionverify.ir.walk import fresh
from fusionverify.linear.compose import Composed, Layer, compose
from fusionverify.linear.cost import best_grouping, cheapest_split


def linear_runs(graph: Graph) -> list[list[Node]]:
    """Maximal chains of layers with constant weights, in which each feeds only the next."""
    floats = {constant.name for constant in graph.constants if constant.dtype in FLOATS}
    uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
    ending_in: dict[str, list[Node]] = {}
    for node in graph.nodes:
        if node.op == "linear" and floats.issuperset(node.inputs[1:]):
            run = ending_in.pop(node.inputs[0], []) if uses[node.inputs[0]] == 1 else []
            run.append(node)
            ending_in[node.output] = run
    return list(ending_in.values())


def fuse_linear(graph: Graph, when: Literal["always", "pays"] = "always", batch: int = 1) -> Graph:
    """Raises `Declined` if there were layers to fuse and none of their products can be stored."""
    if when not in ("always", "pays"):
        raise UsageError(f"when must be 'always' or 'pays', and is {when!r}")
    weights, origins, taken = graph.weights, graph.origins(), graph.names()
    fused: dict[str, Node] = {}
    constants, refusals = list(graph.constants), list[Declined]()
    for run in linear_runs(graph):
        layers = [
            Layer(weights[n.inputs[1]], weights[n.inputs[2]] if n.inputs[2:] else None, origins.get(n.output))
            for n in run
        ]
        for (start, stop), result in _groups(layers, when, batch, refusals).items():
            node, made = _fused_node(run[start].inputs[0], run[stop - 1].output, result, taken)
            fused[node.output] = node
            constants += made
    if not fused and refusals:
        raise refusals[0]
    if not fused:
        return graph
    return replace(graph, constants=tuple(constants)).with_nodes(
        fused.get(node.output, node) for node in graph.nodes
    )


def _groups(
    layers: Sequence[Layer], when: str, batch: int, refusals: list[Declined]
) -> Mapping[tuple[int, int], Composed]:
    @cache
    def composed(start: int, stop: int) -> Composed | None:
        try:
            return compose(layers[start:stop])
        except Declined as refusal:
            refusals.append(refusal)
            return None

    widths = [layers[0].weight.shape[0], *(layer.weight.shape[1] for layer in layers)]
    biases, itemsize = [layer.bias is not None for layer in layers], layers[0].weight.itemsize

    def split(allowed: bool) -> list[tuple[int, int]]:
        def storable(start: int, stop: int) -> bool:
            return allowed or composed(start, stop) is not None

        if when == "pays":
            return best_grouping(widths, biases, batch, itemsize, storable)
        return cheapest_split(len(layers), lambda start, stop: 1, storable)

    groups = [group for group in split(allowed=True) if group[1] - group[0] > 1]
    if not all(composed(*group) for group in groups):
        groups = [group for group in split(allowed=False) if group[1] - group[0] > 1]
    return {group: result for group in groups if (result := composed(*group))}


def _fused_node(source: str, output: str, result: Composed, taken: set[str]) -> tuple[Node, list[Constant]]:
    made = []
    for name, values in (("W_fused", result.weight), ("b_fused", result.bias)):
        if values is not None:
            made.append(Constant.of(fresh(name, taken), values))
            taken.add(made[-1].name)
    origin = Origin(result.rank_bound, result.source_count, digest_of(made), result.epsilon)
    return Node("linear", (source, *(constant.name for constant in made)), output, origin=origin), made
