"""Seeing Linear layers in a compiler's graph, where they are a matmul and an add."""

from collections import Counter
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from fusionverify.ir import storage
from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Graph, Node, Origin, digest_of
from fusionverify.ir.shapes import infer
from fusionverify.ir.walk import fresh


class _Origins(msgspec.Struct):
    origins: list[Origin]


def dump_origins(graph: Graph) -> str:
    """Metadata for a compiler's file. Each origin finds its layer again by its digest, whatever the names."""
    return storage.dumps(_Origins([node.origin for node in graph.nodes if node.origin]), indent=None).strip()


def with_origins(graph: Graph, text: str) -> Graph:
    stored: _Origins = storage.loads(text, _Origins, "the rank metadata")
    graph, by_digest = as_layers(graph), {origin.digest: origin for origin in stored.origins}
    constants = {constant.name: constant for constant in graph.constants}
    layers = (
        node for node in graph.nodes if node.op == "linear" and constants.keys() >= set(node.inputs[1:])
    )
    found = {
        node.output: by_digest.get(digest_of(constants[name] for name in node.inputs[1:])) for node in layers
    }
    lost = len(by_digest.keys() - {origin.digest for origin in found.values() if origin})
    notes = (
        f"the weights of {lost} fused layers have changed since they were fused, so their rank bounds are dropped",
    )
    nodes = tuple(replace(node, origin=found.get(node.output)) for node in graph.nodes)
    return replace(graph, nodes=nodes, notes=graph.notes + notes * bool(lost))


def as_layers(graph: Graph) -> Graph:
    """The same function, with each product by a matrix, and the vector added to it, as one `linear` node."""
    if not any(node.op == "matmul" for node in graph.nodes):
        return graph
    types, weights, taken = infer(graph), graph.weights, graph.names()
    uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
    varying = {each.name for each in graph.inputs[:1]}
    flipped: dict[str, Array] = {}
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        if varying.intersection(node.inputs):
            varying.add(node.output)
        if (
            node.op == "matmul"
            and not node.attrs
            and types[node.inputs[1]].rank == 2
            and node.inputs[1] not in varying
        ):
            matrix = node.inputs[1]
            if (values := _transposed_constant(nodes.get(matrix), weights)) is not None:
                matrix = fresh(f"{matrix}_values", taken)
                flipped[matrix] = values
            node = Node("linear", (node.inputs[0], matrix), node.output) if node.output in varying else node
        elif node.op == "add" and len(node.inputs) == 2:
            for product, bias in (node.inputs, node.inputs[::-1]):
                layer = nodes.get(product)
                is_bare = (
                    layer is not None and layer.op == "linear" and len(layer.inputs) == 2 and not layer.origin
                )
                if (
                    layer
                    and is_bare
                    and uses[product] == 1
                    and bias not in varying
                    and types[bias].shape == types[product].shape[-1:]
                ):
                    node = Node("linear", (*layer.inputs, bias), node.output)
        nodes[node.output] = node
    return graph.with_weights(flipped).with_nodes(nodes.values())


def _transposed_constant(node: Node | None, weights: Mapping[str, Array]) -> Array | None:
    if (
        node
        and node.op == "transpose"
        and node.inputs[0] in weights
        and dict(node.attrs).get("axes", (1, 0)) == (1, 0)
    ):
        return weights[node.inputs[0]].T
    return None
