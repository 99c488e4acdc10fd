"""Merging a low-rank branch into the layer beside it: `x @ W + s·(x @ A @ B)` becomes one layer."""

from collections import Counter
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import Declined
from fusionverify.ir.graph import Graph, Node, Origin, digest_of
from fusionverify.linear.compose import Composed, Layer, compose
from fusionverify.linear.fusion import fuse_linear


class _Branch(NamedTuple):
    """The layers from `source` on, each with the number that its result is multiplied by."""

    source: str
    layers: list[tuple[Layer, float]]
    input_scale: float

    @property
    def widths(self) -> list[int]:
        return [len(self.layers[0][0].weight), *(layer.weight.shape[1] for layer, _ in self.layers)]

    @property
    def rank(self) -> int:
        known = (layer.origin.structural_rank_upper_bound for layer, _ in self.layers if layer.origin)
        return min([*self.widths, *known])

    def composed(self) -> Composed:
        """In float64, so that the sum is rounded only once."""
        wide = []
        for k, ((weight, bias, origin), scale) in enumerate(self.layers):
            factor = scale * (1 if k else self.input_scale)
            origin = origin and replace(origin, epsilon=origin.epsilon * abs(factor))
            bias = None if bias is None else scale * bias.astype(np.float64)
            wide.append(Layer(factor * weight.astype(np.float64), bias, origin))
        return compose(wide)


class _BranchMerger:
    def __init__(self, graph: Graph) -> None:
        self.parts, self.nodes = Assembly(graph.names()), {node.output: node for node in graph.nodes}
        self._weights = {c.name: c.array for c in graph.constants if c.dtype in FLOATS}
        self._uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
        self._origins = graph.origins()

    def _scaling(self, node: Node) -> tuple[str, float] | None:
        if node.op == "identity":
            return node.inputs[0], 1.0
        orders = {"mul": (node.inputs, node.inputs[::-1]), "div": (node.inputs,)}.get(node.op, ())
        for value, name in () if node.attrs else orders:
            # A constant with more axes could add some to the result.
            if name in self._weights and self._weights[name].shape in ((), (1,)):
                number = float(self._weights[name].ravel()[0])
                if number and np.isfinite(number):
                    return value, number if node.op == "mul" else 1 / number
        return None

    def _branch(self, value: str) -> _Branch:
        layers, scale = list[tuple[Layer, float]](), 1.0
        while self._uses[value] == 1 and (node := self.nodes.get(value)):
            if node.op == "linear" and all(name in self._weights for name in node.inputs[1:]):
                weight, *bias = (self._weights[name] for name in node.inputs[1:])
                layers.append((Layer(weight, next(iter(bias), None), self._origins.get(value)), scale))
                value, scale = node.inputs[0], 1.0
            elif step := self._scaling(node):
                value, scale = step[0], scale * step[1]
            else:
                break
        return _Branch(value, layers[::-1], scale)

    def merge(self, node: Node, when: str) -> None:
        if node.op not in ("add", "sub") or node.attrs:
            return
        left, right = map(self._branch, node.inputs)
        if left.source != right.source or not (left.layers and right.layers):
            return
        if node.op == "sub":
            right.layers[-1] = (right.layers[-1][0], -right.layers[-1][1])
        main, update = sorted((left, right), key=lambda branch: (-branch.rank, len(branch.layers)))
        shape, layers = (main.widths[0], main.widths[-1]), [each for each, _ in main.layers + update.layers]
        is_low_rank = update.layers[1:] or update.rank < min(shape)
        pays = when == "always" or shape[0] * shape[1] <= sum(layer.weight.size for layer in layers)
        if is_low_rank and pays and update.widths[-1] == shape[1]:
            self._replace(node.output, main, update, layers[0].weight.dtype)

    def _replace(self, output: str, main: _Branch, update: _Branch, dtype: np.dtype[np.generic]) -> None:
        with np.errstate(all="ignore"):
            a, b = main.composed(), update.composed()
            biases = [each.bias for each in (a, b) if each.bias is not None]
            exact: list[Array] = [a.weight + b.weight, *([np.sum(biases, axis=0)] if biases else [])]
            stored = [values.astype(dtype) for values in exact]
            if not all(np.isfinite(values).all() for values in stored):
                raise Declined(f"the sum would overflow {dtype.name}")
            if (
                np.abs(exact[0][stored[0] == 0]) > FLOATS[dtype.name].unit * np.abs(a.weight[stored[0] == 0])
            ).any():
                raise Declined(f"the sum would flush to zero in {dtype.name}")
            size = float(np.abs(a.weight).sum() + np.abs(b.weight).sum())
            rounding = float(np.hypot.reduce(exact[0] - stored[0].astype(np.float64), axis=None))
        names = [self.parts.constant(*each) for each in zip(("W_merged", "b_merged"), stored, strict=False)]
        earlier = main.layers[0][0].origin if len(main.layers) == 1 else None
        self._origins[output] = origin = Origin(
            min(a.rank_bound + b.rank_bound, *a.weight.shape),
            a.source_count + b.source_count,
            digest_of(self.parts.constants[-len(names) :]),
            a.epsilon + b.epsilon + rounding + FLOATS["float64"].unit * size,
            min(b.rank_bound + ((earlier and earlier.update_rank_upper_bound) or 0), *a.weight.shape),
        )
        self._weights |= zip(names, stored, strict=True)
        self._uses[main.source] -= 1
        self.nodes[output] = Node("linear", (main.source, *names), output, origin=origin)


def merge_branches(graph: Graph, when: Literal["always", "pays"] = "always") -> Graph:
    """Raises `Declined` if there were branches to merge and none of their sums can be stored."""
    if not any(node.op in ("add", "sub") for node in graph.nodes):
        return graph
    merger, refusal = _BranchMerger(graph), None
    for node in graph.nodes:
        try:
            merger.merge(node, when)
        except Declined as error:
            refusal = error
    if not merger.parts.constants:
        if refusal:
            raise refusal
        return graph
    merged = replace(graph, constants=(*graph.constants, *merger.parts.constants))
    return merged.with_nodes(merger.nodes.get(n.output, n) if n.output else n for n in graph.nodes)


def fuse_layers(graph: Graph, when: Literal["always", "pays"] = "always", batch: int = 1) -> Graph:
    """Merge the branches, and then compose the runs. Raises `Declined` if that leaves all as it was."""
    try:
        merged = merge_branches(graph, when)
    except Declined:
        if (fused := fuse_linear(graph, when, batch)) is graph:
            raise
        return fused
    if merged is graph:
        return fuse_linear(graph, when, batch)
    with suppress(Declined):
        return fuse_linear(merged, when, batch)
    return merged
