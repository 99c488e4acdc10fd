"""Finding chains of matrices in any graph, by following each product's elements through the primitives.

So reshapes, transposes, casts and scales need no pattern, and a fused attention operator is read like a spelt-out one.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fusionverify.ir.dtypes import FLOATS, Array, Number, widest
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import ANY_RANK, Graph, Node
from fusionverify.ir.index_maps import IndexMap
from fusionverify.ir.inference import graph_sizes, specialise_graph, tensor_of, walk
from fusionverify.ir.loops import Loops
from fusionverify.ir.tensors import Fixed, Tensor, Tensors
from fusionverify.linear.facts import Chain

_LARGEST_FOLLOWED = 2**25


class _Trace(NamedTuple):
    """Each element is `scales` times the product's element with that number, plus a constant; −1 is none.

    Unless it `is_exact`, something else has been mixed in elementwise, as by a rotary embedding.
    """

    numbers: Array
    scales: Array
    is_exact: bool = True


@dataclass(eq=False)
class _Multiplication:
    """Of a layer, with its `matrix`; or of attention weights and `values`, which has a part for each head."""

    start: int
    shape: tuple[int, ...]
    matrix: Fixed | None = None
    is_flipped: bool = False
    parent: "_Part | None" = None
    values: "Sequence[_Part]" = ()
    input: str = ""
    name: str = ""
    uses: int = 0

    def weight(self) -> Array:
        assert self.matrix is not None
        matrix = self.matrix().reshape(self.matrix().shape[-2:])
        return matrix.T if self.is_flipped else matrix


class _Part(NamedTuple):
    """Some output features of a layer, each with a factor."""

    layer: _Multiplication
    columns: Array
    scales: Array

    def matrix(self) -> Array:
        weight = self.layer.weight()
        chosen = (
            weight if np.array_equal(self.columns, np.arange(weight.shape[1])) else weight[:, self.columns]
        )
        return chosen if (self.scales == 1).all() else widest(chosen) * self.scales

    @property
    def key(self) -> object:
        return id(self.layer), self.columns.tobytes()


@dataclass(eq=False)
class _Scores:
    """Queries times keys, and whatever is computed from that."""

    pairs: list[tuple[_Part, _Part]]
    scale: float | None = 1.0
    final_scale: float = 1.0


def _swapped(x: Any) -> Any:
    return (
        _Trace(x.numbers.swapaxes(-1, -2), x.scales.swapaxes(-1, -2), x.is_exact)
        if isinstance(x, _Trace)
        else x
    )


class _ChainTracer:
    """An engine whose data is a `_Trace`, `_Scores`, or None for anything else."""

    def __init__(self) -> None:
        self.products: list[_Multiplication] = []
        self.forms: list[tuple[_Multiplication, _Scores]] = []
        self.heads: list[tuple[_Multiplication, _Part, Array]] = []
        self._next = 0

    def _owner(self, number: int) -> _Multiplication:
        return self.products[bisect_right(self.products, number, key=lambda product: product.start) - 1]

    def use(self, *data: Any) -> None:
        for each in data:
            if isinstance(each, _Trace) and each.numbers.size:
                ends = {
                    int(each.numbers.min(initial=self._next, where=each.numbers >= 0)),
                    int(each.numbers.max()),
                }
                for owner in {self._owner(number) for number in ends if 0 <= number < self._next}:
                    owner.uses += 1

    def _others(self, args: Sequence[Tensor]) -> _Scores | None:
        self.use(*(arg.data for arg in args))
        scores = next((arg.data for arg in args if isinstance(arg.data, _Scores)), None)
        return scores and _Scores(scores.pairs, None, scores.scale or scores.final_scale)

    def _made(self, shape: tuple[int, ...], **fields: Any) -> _Trace | None:
        self.products.append(_Multiplication(self._next, shape, **fields))
        self._next += (size := math.prod(shape)) + 1
        if size > _LARGEST_FOLLOWED:
            return None
        numbers = np.arange(self.products[-1].start, self._next - 1).reshape(shape)
        return _Trace(numbers, np.broadcast_to(1.0, shape))

    def _part(self, numbers: Array, scales: Array) -> _Part | None:
        """The features along the last axis, if each row holds the same ones of one row of one layer."""
        rows, factors = (each.reshape(-1, each.shape[-1]) for each in (numbers, scales))
        known = (rows >= 0).all(1)  # The other rows may come from a cache.
        if not rows.size or not known.any():
            return None
        layer, rows, factors = self._owner(int(rows[known][0, 0])), rows[known], factors[known]
        origins, columns = np.divmod(rows - layer.start, layer.shape[-1])
        is_inside = rows.min() >= layer.start and rows.max() < layer.start + math.prod(layer.shape)
        is_alike = (
            (origins == origins[:, :1]).all()
            and (columns == columns[0]).all()
            and (factors == factors[0]).all()
        )
        return _Part(layer, columns[0], factors[0]) if layer.matrix and is_inside and is_alike else None

    def _parts(self, x: _Trace, batch: tuple[int, ...]) -> list[_Part]:
        """One for each matrix of the batch. Empty unless all are known."""
        numbers, scales = (np.broadcast_to(each, (*batch, *x.numbers.shape[-2:])) for each in x[:2])
        found = [self._part(numbers[at], scales[at]) for at in np.ndindex(batch)]
        return [each for each in found if each] if all(found) else []

    def _layer(self, x: Any, shape: tuple[int, ...], matrix: Fixed, is_flipped: bool) -> _Trace | None:
        is_known = isinstance(x, _Trace) and x.is_exact and x.numbers.size and x.numbers.min() >= 0
        parent = self._part(x.numbers, x.scales) if is_known else None
        result = self._made(shape, matrix=matrix, is_flipped=is_flipped, parent=parent)
        if is_known and not parent:
            self._merge_heads(*(each.reshape(-1, each.shape[-1])[0] for each in x[:2]))
        return result

    def _merge_heads(self, numbers: Array, scales: Array) -> None:
        """The newest layer takes these numbers as one row. Those from one row of one mixing are a head."""
        owners = [self._owner(number) for number in numbers.tolist()]
        rows = [
            (owner, (number - owner.start) // owner.shape[-1])
            for owner, number in zip(owners, numbers.tolist(), strict=True)
        ]
        places: dict[tuple[_Multiplication, int], list[int]] = {}
        for place, origin in enumerate(rows):
            places.setdefault(origin, []).append(place)
        for (mixing, row), at in places.items():
            if mixing.values:
                value, own = (
                    mixing.values[row // mixing.shape[-2]],
                    (numbers[at] - mixing.start) % mixing.shape[-1],
                )
                part = _Part(value.layer, value.columns[own], value.scales[own] * scales[at])
                self.heads.append((self.products[-1], part, np.array(at)))

    def matmul(self, a: Tensor, b: Tensor) -> Any:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        if a.dtype not in FLOATS or (a.fixed and b.fixed):
            return self._others((a, b))
        self.use(a.data, b.data)
        if b.fixed and math.prod(b.shape[:-2]) == 1:
            return self._layer(a.data, (*batch, a.shape[-2], b.shape[-1]), b.fixed, False)
        if a.fixed and math.prod(a.shape[:-2]) == 1:
            return _swapped(self._layer(_swapped(b.data), (*batch, b.shape[-1], a.shape[-2]), a.fixed, True))
        if isinstance(a.data, _Trace) and isinstance(b.data, _Trace):
            pairs = zip(self._parts(a.data, batch), self._parts(_swapped(b.data), batch), strict=False)
            return _Scores(list({(query.key, key.key): (query, key) for query, key in pairs}.values()))
        if not isinstance(a.data, _Scores):
            return None
        values = self._parts(b.data, batch) if isinstance(b.data, _Trace) and b.data.is_exact else []
        result = self._made((*batch, a.shape[-2], b.shape[-1]), values=values)
        self.forms.append((self.products[-1], a.data))
        return result

    def map(self, op: str, dtype: str, args: Sequence[Tensor]) -> Any:
        varying = [arg for arg in args if not arg.fixed]
        if len(varying) != 1 or dtype not in FLOATS or op not in ("cast", "add", "sub", "mul", "div"):
            return self._inexact(op, args)
        (x,), factor = varying, np.ones(())
        if not x.data or (op == "div" and x is args[1]):
            return self._others(args)
        if op in ("mul", "div"):
            factor = widest(next(arg.fixed() for arg in args if arg.fixed)) ** (1.0 if op == "mul" else -1.0)
        factor = -factor if op == "sub" and x is args[1] else factor
        if isinstance(x.data, _Scores):
            if x.data.scale is None or factor.size != 1:
                return self._others(args)
            return _Scores(x.data.pairs, x.data.scale * factor.item())
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        if factor.size != max(factor.shape, default=1) or (factor.ndim > 1 and shape[-1] not in factor.shape):
            return self._inexact(op, args)
        scales = x.data.scales if (factor == 1).all() else x.data.scales * factor
        return _Trace(np.broadcast_to(x.data.numbers, shape), np.broadcast_to(scales, shape), x.data.is_exact)

    def _inexact(self, op: str, args: Sequence[Tensor]) -> Any:
        scores = self._others(args)
        traced = next((arg.data for arg in args if isinstance(arg.data, _Trace)), None)
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        if (
            scores
            or op not in ("add", "sub", "mul", "div")
            or traced is None
            or traced.numbers.shape != shape
        ):
            return scores
        is_residual = op in ("add", "sub") and not all(isinstance(arg.data, _Trace) for arg in args)
        return None if is_residual else traced._replace(is_exact=False)

    def rearrange(self, move: IndexMap, args: Sequence[Tensor]) -> Any:
        traces = [arg.data for arg in args if isinstance(arg.data, _Trace)]
        if not traces:
            return args[0].data if len(args) == 1 else self._others(args)
        if max(arg.size for arg in args) > _LARGEST_FOLLOWED:
            return self._others(args)
        numbers, scales = (
            move(
                *(
                    np.asarray(arg.data[k])
                    if isinstance(arg.data, _Trace)
                    else np.broadcast_to(blank, arg.shape)
                    for arg in args
                )
            )
            for k, blank in enumerate((-1, 1.0))
        )
        return _Trace(np.asarray(numbers), np.asarray(scales), all(each.is_exact for each in traces))

    def literal(self, values: Array, dtype: str) -> None:
        """A tensor knows by itself that it is fixed."""

    def const(self, value: Number, dtype: str) -> None:
        """Likewise."""

    def reduce(self, op: str, x: Tensor) -> Any:
        return self._others([x])

    def gather(self, table: Tensor, indices: Tensor) -> Any:
        return self._others([table, indices])

    def call(self, program: Loops, args: Sequence[Tensor], results: Sequence[int]) -> Sequence[Any]:
        return [self._others(args)] * len(results)


def _followed(graph: Graph) -> _ChainTracer:
    follower, values, named = _ChainTracer(), dict[str, Tensor](), 0
    makers = {name: node for node in graph.nodes for name in node.outputs}

    def unknown(node: Node, gap: Unsupported) -> list[Tensor | None]:
        follower.use(*(values[name].data for name in node.inputs if name in values))
        return [None if each.shape == ANY_RANK else tensor_of(each) for each in node.types]

    given = {each.name: tensor_of(each) for each in graph.inputs if each.shape != ANY_RANK}
    with suppress(Unsupported), np.errstate(all="ignore"):
        for name, value in walk(graph, Tensors(follower), given, unknown):
            values[name] = value
            for k, product in enumerate(follower.products[named:] if name in makers else ()):
                operands = (each for each in makers[name].inputs if each in values and not values[each].fixed)
                product.name, product.input = name + f" ({k + 1})" * bool(k), next(operands, "")
                named += 1
    follower.use(*(values[name].data for name in graph.outputs if name in values))
    return follower


def _of_layers(products: Sequence[_Multiplication]) -> Iterator[Chain]:
    """An intermediate that is used elsewhere ends a chain."""
    linked = {each: each.parent for each in products if each.parent and each.parent.layer.uses == 1}
    inner = {part.layer for part in linked.values()}
    for last in (each for each in linked if each not in inner):
        layers, matrices = [last], [last.weight()]
        while part := linked.get(layers[0]):
            layers, matrices = [part.layer, *layers], [part.matrix(), *matrices]
        yield Chain("layers", layers[0].input, last.name, matrices, tuple(each.name for each in layers))


def _of_heads(follower: _ChainTracer) -> Iterator[Chain]:
    for mixing, scores in follower.forms:
        for head, (query, key) in enumerate(scores.pairs):
            scale = scores.scale or scores.final_scale
            matrices = [query._replace(scales=query.scales * scale).matrix(), key.matrix().T]
            steps = (query.layer.name, key.layer.name)
            yield Chain(
                "query-key", query.layer.input, f"{mixing.name}, scores of head {head}", matrices, steps
            )
    counts: dict[_Multiplication, int] = {}
    for layer, value, rows in follower.heads:
        counts[layer] = counts.get(layer, -1) + 1
        matrices, steps = [value.matrix(), layer.weight()[rows]], (value.layer.name, layer.name)
        yield Chain("value-output", value.layer.input, f"{layer.name}, head {counts[layer]}", matrices, steps)


def find_chains(graph: Graph) -> list[Chain]:
    """Those of two matrices or more, in the order of the graph. Raises `Malformed` if it fails with open sizes of 2."""
    follower = _followed(specialise_graph(graph, dict.fromkeys(graph_sizes(graph), 2)))
    order = {each.name: at for at, each in enumerate(follower.products)}
    return sorted(
        (*_of_layers(follower.products), *_of_heads(follower)), key=lambda chain: order[chain.steps[-1]]
    )
