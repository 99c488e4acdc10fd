"""Bugs planted in Linear fusion: a condition switched off, or a fault in the arithmetic."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.dtypes import Array, numpy_type
from fusionverify.ir.errors import Declined
from fusionverify.ir.graph import Graph, Node
from fusionverify.ir.walk import fresh
from fusionverify.linear.fusion import fuse_linear, linear_runs


class Layers(NamedTuple):
    """Two layers in float64. A missing bias is zero."""

    w1: Array
    b1: Array
    w2: Array
    b2: Array


Formula: TypeAlias = Callable[[Layers], Array]


def _weight(p: Layers) -> Array:
    return p.w1 @ p.w2


def _bias(p: Layers) -> Array:
    return p.b1 @ p.w2 + p.b2


def _parameters(graph: Graph, node: Node) -> tuple[Array, Array]:
    weight, *bias = (graph.weights[name].astype(np.float64) for name in node.inputs[1:])
    return weight, bias[0] if bias else np.zeros(weight.shape[1])


def _overflows(exact: Array, stored: Array) -> bool:
    return not np.isfinite(stored).all()


def _flushes(exact: Array, stored: Array) -> bool:
    return bool(exact.any() and not stored.any())


def _fuse_first_pair(
    graph: Graph,
    weight: Formula = _weight,
    bias: Formula = _bias,
    refusals: Collection[Callable[[Array, Array], bool]] = (_overflows, _flushes),
) -> Graph:
    """Fuses the first two layers of the first run by these formulas."""
    run = next((run for run in linear_runs(graph) if len(run) > 1), None)
    if run is None:
        return graph
    first, second = run[:2]
    layers = Layers(*_parameters(graph, first), *_parameters(graph, second))
    dtype = graph.weights[first.inputs[1]].dtype
    with np.errstate(all="ignore"):
        if any(
            refuse(exact, exact.astype(dtype))
            for refuse in refusals
            for exact in (_weight(layers), _bias(layers))
        ):
            raise Declined("the product cannot be stored")
        made = {fresh(n, graph.names()): f(layers).astype(dtype) for n, f in (("W", weight), ("b", bias))}
    fused = Node("linear", (first.inputs[0], *made), second.output)
    return graph.with_weights(made).with_nodes(fused if node is second else node for node in graph.nodes)


def _across(graph: Graph, ops: Collection[str]) -> Graph:
    """Takes these operators for the identity where they stand between two layers."""
    layers = {node.output for node in graph.nodes if node.op == "linear"}
    source = {n.output: n.inputs[0] for n in graph.nodes if n.op in ops and n.inputs[0] in layers}
    nodes = (
        replace(n, inputs=(source.get(n.inputs[0], n.inputs[0]), *n.inputs[1:])) if n.op == "linear" else n
        for n in graph.nodes
    )
    return fuse_linear(graph.with_nodes(nodes))


def _needed_intermediate_removed(graph: Graph) -> Graph:
    """Deletes a layer that feeds another, whoever else needs its result."""
    layers = {node.output: node for node in graph.nodes if node.op == "linear"}
    second = next((node for node in layers.values() if node.inputs[0] in layers), None)
    if second is None:
        return graph
    first = layers[second.inputs[0]]
    fused = fuse_linear(replace(graph, nodes=(first, second), outputs=(second.output,)))
    nodes = (fused.nodes[0] if node is second else node for node in graph.nodes if node is not first)
    return graph.with_weights(fused.weights).with_nodes(nodes)


def _returned_intermediate_forgotten(graph: Graph) -> Graph:
    return fuse_linear(replace(graph, outputs=graph.outputs[:1]))


def _reversed_product(p: Layers) -> Array:
    return p.w2 @ p.w1 if p.w1.shape == p.w2.shape else _weight(p)


def _transposed_product(p: Layers) -> Array:
    return _weight(p).T if len(p.w1) == len(p.b2) else _weight(p)


def _summed_biases(p: Layers) -> Array:
    return p.b1 + p.b2 if p.b1.shape == p.b2.shape else _bias(p)


def _one_weight_perturbed(p: Layers) -> Array:
    product = _weight(p)
    product.flat[np.abs(product).argmax()] *= 1 + 2.0**-16
    return product


def _stored_through(dtype: str) -> Formula:
    return lambda p: _weight(p).astype(numpy_type(dtype)).astype(np.float64)


_WEIGHTS: dict[str, Formula] = {
    "w2-times-w1": _reversed_product,
    "weight-transposed": _transposed_product,
    "one-weight-off-by-2^-16": _one_weight_perturbed,
    "last-hidden-unit-skipped": lambda p: p.w1[:, :-1] @ p.w2[:-1],
    "hidden-units-past-16-skipped": lambda p: p.w1[:, :16] @ p.w2[:16],
    "product-through-float16": _stored_through("float16"),
    "product-through-bfloat16": _stored_through("bfloat16"),
}
_BIASES: dict[str, Formula] = {
    "b1-plus-b2": _summed_biases,
    "first-bias-dropped": lambda p: p.b2,
    "second-bias-dropped": lambda p: p.b1 @ p.w2,
    "second-bias-doubled": lambda p: _bias(p) + p.b2,
    "bias-off-by-1e-7": lambda p: _bias(p) + 1e-7,
}

BUGS: dict[str, Callable[[Graph], Graph]] = {
    "across-an-activation": partial(_across, ops=("relu", "gelu")),
    "across-dropout": partial(_across, ops=("dropout",)),
    "needed-intermediate-removed": _needed_intermediate_removed,
    "returned-intermediate-forgotten": _returned_intermediate_forgotten,
    "without-overflow-check": partial(_fuse_first_pair, refusals=(_flushes,)),
    "without-flush-check": partial(_fuse_first_pair, refusals=(_overflows,)),
    **{name: partial(_fuse_first_pair, weight=formula) for name, formula in _WEIGHTS.items()},
    **{name: partial(_fuse_first_pair, bias=formula) for name, formula in _BIASES.items()},
}
