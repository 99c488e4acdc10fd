"""The reducer's candidates below the generator's base: fewer layers, narrower ones, plainer weights."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.errors import Malformed
from fusionverify.ir.graph import Constant, Graph, digest_of
from fusionverify.ir.inference import types_of


def smaller_graphs(graph: Graph) -> Iterator[Graph]:
    return (each for each in _candidates(graph) if each != graph and _is_valid(each))


def _is_valid(graph: Graph) -> bool:
    try:
        types_of(graph)
    except Malformed:
        return False
    return len(set(graph.outputs)) == len(graph.outputs) and any(node.op == "linear" for node in graph.nodes)


def _candidates(graph: Graph) -> Iterator[Graph]:
    for node in reversed(graph.nodes):
        yield _bypassed(graph, node.output, node.inputs[0])
    for size in sorted({n for constant in graph.constants for n in constant.shape if n > 1}, reverse=True):
        yield from (
            _narrowed(graph, size, smaller)
            for smaller in sorted({1, 2, size // 2, size - 1})
            if smaller < size
        )
    fused = {name for node in graph.nodes if node.origin for name in node.inputs}
    for node in graph.nodes:
        if node.op == "linear" and not node.origin:
            yield graph.with_nodes(
                replace(each, inputs=each.inputs[:2]) if each is node else each for each in graph.nodes
            )
    for name, values in graph.weights.items():
        if name not in fused and values.any():
            yield graph.with_weights({name: np.zeros_like(values)})
            if values.ndim == 2:
                yield graph.with_weights({name: np.eye(*values.shape).astype(values.dtype)})


def _bypassed(graph: Graph, output: str, source: str) -> Graph:
    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(source if name == output else name for name in names)

    return replace(graph, outputs=renamed(graph.outputs)).with_nodes(
        replace(n, inputs=renamed(n.inputs)) for n in graph.nodes
    )


def _narrowed(graph: Graph, size: int, smaller: int) -> Graph:
    """Every width of `size` cut down. Cutting cannot raise a rank, so fused layers keep their origin."""
    constants = {
        c.name: Constant.of(c.name, c.array[tuple(slice(smaller if n == size else n) for n in c.shape)])
        for c in graph.constants
    }
    inputs = tuple(
        replace(i, shape=(*i.shape[:-1], smaller)) if i.shape[-1:] == (size,) else i for i in graph.inputs
    )
    origins = graph.origins()
    nodes = tuple(
        replace(
            n, origin=replace(origins[n.output], digest=digest_of(constants[name] for name in n.inputs[1:]))
        )
        if n.output in origins
        else n
        for n in graph.nodes
    )
    return Graph(inputs, tuple(constants.values()), nodes, graph.outputs)
