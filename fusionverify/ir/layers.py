"""Seeing Linear layers in a compiler's graph, where they are a matmul and an add."""

from collections import Counter

import msgspec
from msgspec.structs import replace

from fusionverify.ir import storage
from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import Array
from fusionverify.ir.graph import Graph, Node, Origin, digest_of
from fusionverify.ir.ops import lookup
from fusionverify.ir.walk import fresh


class _Origins(msgspec.Struct):
    origins: list[Origin]


def dump_origins(graph: Graph) -> str:
    """Metadata for a compiler's file. Each origin finds its layer again by its digest, whatever the names."""
    return storage.dumps(_Origins([node.origin for node in graph.nodes if node.origin]), indent=None).strip()


def with_origins(graph: Graph, text: str) -> Graph:
    stored: _Origins = storage.loads(text, _Origins, "the rank metadata")
    return with_known_origins(graph, stored.origins)


def with_known_origins(graph: Graph, origins: list[Origin]) -> Graph:
    graph, by_digest = as_layers(graph), {origin.digest: origin for origin in origins}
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


def _as_ours(node: Node) -> str | None:
    known = lookup(node.op)
    return known.same_as(**dict(node.attrs)) if known and known.same_as else None if node.attrs else node.op


def _is_product(node: Node) -> bool:
    return node.op != "linear" and _as_ours(node) in (
        "matmul",
        "linear",
        "linear_transposed",
        "linear_bias_first",
    )


def as_layers(graph: Graph) -> Graph:
    """The same function, with each product by a matrix, and the vector added to it, as one `linear` node."""
    graph = _with_plain_bodies(graph)
    if not any(_is_product(node) for node in graph.nodes):
        return graph
    finder = _LayerFinder(graph)
    for node in graph.nodes:
        finder.visit(node)
    return graph.with_weights(finder.transposed).with_nodes(finder.nodes.values())


def _with_plain_bodies(graph: Graph) -> Graph:
    """Each node whose body holds only operators of ours becomes that body."""
    parts, nodes = Assembly(graph.names()), list[Node]()
    for node in graph.nodes:
        if node.body is None or any(each.program or "." in each.op for each in node.body.nodes):
            nodes.append(node)
            continue
        names = {each.name: parts.constant(each.name, each.array) for each in node.body.constants}
        names |= {each.output: parts.name(each.output) for each in node.body.nodes}
        names |= zip(
            [*(each.name for each in node.body.inputs), *node.body.outputs],
            node.inputs + node.outputs,
            strict=True,
        )
        nodes += (
            replace(each, inputs=tuple(names[n] for n in each.inputs), output=names[each.output])
            for each in node.body.nodes
        )
    return (
        graph
        if nodes == list(graph.nodes)
        else replace(graph, nodes=tuple(nodes), constants=(*graph.constants, *parts.constants))
    )


class _LayerFinder:
    """Needs the shapes of the weights alone, so it also works among operators that are not modelled."""

    def __init__(self, graph: Graph) -> None:
        self._weights, self._taken = graph.weights, graph.names()
        self._uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
        self._shapes = {each.name: each.shape for each in graph.inputs[1:]} | {
            c.name: c.shape for c in graph.constants
        }
        self.transposed: dict[str, Array] = {}
        self.nodes: dict[str, Node] = {}

    def _transpose(self, name: str, output: str) -> str:
        """The name of a matrix's transpose, which is a new constant if it can be."""
        if name not in self._weights:
            return output
        flipped = fresh(f"{name}_transposed", self._taken)
        self.transposed[flipped], self._shapes[flipped] = self._weights[name].T, self._shapes[name][::-1]
        return flipped

    def _is_matrix(self, name: str) -> bool:
        return len(self._shapes.get(name, ())) == 2

    def _fits(self, matrix: str, bias: str) -> bool:
        return self._shapes.get(bias) == self._shapes[matrix][1:]

    def visit(self, node: Node) -> None:
        attrs = dict(node.attrs)
        if node.op == "transpose" and self._is_matrix(node.inputs[0]) and attrs.get("axes", (1, 0)) == (1, 0):
            self._shapes[node.output] = self._shapes[node.inputs[0]][::-1]
        self.nodes[node.output] = self._product(node) or self._with_bias(node) or node

    def _product(self, node: Node) -> Node | None:
        flipped = _as_ours(node) == "linear_transposed"
        if not _is_product(node) or len(node.inputs) < 2:
            return None
        is_rotated = _as_ours(node) == "linear_bias_first"
        x, matrix, *bias = (*node.inputs[1:], node.inputs[0]) if is_rotated else node.inputs
        if x in self._shapes or not self._is_matrix(matrix) or (flipped and matrix not in self._weights):
            return None
        if flipped or matrix in self.nodes:
            matrix = self._transpose(matrix if flipped else self.nodes[matrix].inputs[0], matrix)
        return (
            Node("linear", (x, matrix, *bias), node.output)
            if all(self._fits(matrix, b) for b in bias)
            else None
        )

    def _with_bias(self, node: Node) -> Node | None:
        for product, bias in (
            (node.inputs, node.inputs[::-1]) if _as_ours(node) == "add" and len(node.inputs) == 2 else ()
        ):
            layer = self.nodes.get(product)
            is_bare = (
                layer is not None and layer.op == "linear" and len(layer.inputs) == 2 and not layer.origin
            )
            if (
                layer
                and is_bare
                and self._uses[product] == 1
                and layer.inputs[1] in self._shapes
                and self._fits(layer.inputs[1], bias)
            ):
                return Node("linear", (*layer.inputs, bias), node.output)
        return None
