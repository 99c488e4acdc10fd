"""Linear chains as graph compilers see them: products whose operands are vectors, batches, sums and gathers."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from hypothesis import strategies as st

from fusionverify.ir.assembly import Assembly
from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.graph import Graph
from fusionverify.ir.inference import types_of
from fusionverify.strategies.space import Trait, check_names, generator, in_category
from fusionverify.strategies.weights import Weights

_POSITIONS = ("weight", "input", "last")
_ORDERS = ("swap", "identity", *(order for order in itertools.permutations(range(3)) if order != (0, 1, 2)))

TRAITS = [
    *in_category(
        "weights",
        Trait("weight-sum", ("plain", "transposed")),
        Trait("broadcast-addend", ("vector", "column", "scalar", "higher-rank")),
        Trait("gathered-weight", ("columns", "rows", "matrices", "clip", "wrap")),
        Trait("permuted-weight", _ORDERS),
        Trait("joined-weight", ("plain", "transposed", "three")),
        Trait("constant-weights", ("exact", "realistic")),
    ),
    *in_category(
        "layers",
        Trait("second-product", ("after", "inside", "transposed")),
        Trait("vector-operand", _POSITIONS),
        Trait("batched-operand", _POSITIONS),
        # With square sizes, contracting the wrong axis still gives the right shape.
        Trait("vector-under-batch", ("weight", "last")),
        Trait("bias", ("vector", "matrix")),
        Trait("broadcast-bias", ("unit", "scalar", "column")),
        Trait("higher-rank-bias"),
        Trait("activation", ("relu", "gelu", "silu", "softmax", "sum")),
    ),
    *in_category(
        "branches",
        Trait("parallel", (2, 3)),
        Trait("unlike-branches", ("bias", "activation", "type")),
        Trait("intermediate-returned"),
    ),
    *in_category(
        "types",
        Trait("out-dtype", ("int8", "float16")),
        Trait("element-type", ("int32", "int8", "float16", "float64")),
    ),
    Trait("extents", ((4, 3, 2, 1), (3, 3, 3, 3), (1, 3, 2, 1), (2, 17, 3, 1)), "sizes"),
]

# The traits without which each pass has nothing to do.
BASES: dict[str, dict[str, Any]] = {
    "AdjustMatmulOrder": {"second-product": "after"},
    "CombineParallelMatmul": {"parallel": 2},
    "ExpandMatmulOfSum": {"weight-sum": "plain"},
    "FuseTransposeMatmul": {"permuted-weight": "swap"},
    "ReorderTakeAfterMatmul": {"gathered-weight": "columns"},
    "ReorderPermuteDimsAfterConcat": {"joined-weight": "transposed"},
    "FoldConstant": {"constant-weights": "exact", "weight-sum": "plain"},
    "FuseOps": {"bias": "vector", "activation": "relu"},
}


def matrix_products(
    base: Mapping[str, Any] | None = None,
    *,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    always: Mapping[str, Any] | None = None,
    extra: Iterable[Trait] = (),
) -> st.SearchStrategy[Graph]:
    """`x @ W` with the traits of `base`, which a drawn variant of the same trait replaces."""

    def build(traits: Mapping[str, Any]) -> Graph:
        return _Product({**(base or {}), **traits}).build()

    check_names(base or (), TRAITS)
    return generator(build, (*TRAITS, *extra), only=only, without=without, always=always)


for_pass = SimpleNamespace(**{name: partial(matrix_products, base) for name, base in BASES.items()})


class _Product:
    def __init__(self, traits: Mapping[str, Any]) -> None:
        if position := traits.get("vector-under-batch"):
            traits = {"vector-operand": position, "batched-operand": "input", "extents": (3,) * 4, **traits}
        if "higher-rank-bias" in traits:
            traits = {**traits, "broadcast-bias": "higher-rank"}
        self._traits, self._parts = traits, Assembly()
        self._dtype = traits.get("out-dtype") or traits.get("element-type", "float32")
        self._wide = {"int8": "int32", "float16": "float32"}.get(traits.get("out-dtype", ""))
        self._m, self._k, self._n, self._p = traits.get("extents", (3, 3, 3, 1))
        self._seeds = itertools.count()

    def _shape(self, value: str) -> tuple[int, ...]:
        return types_of(self._parts.graph(value))[value].shape

    def _type(self, value: str) -> str:
        return types_of(self._parts.graph(value))[value].dtype

    def _leaf(self, name: str, shape: Sequence[int], dtype: str | None = None) -> str:
        kind, dtype = self._traits.get("constant-weights"), dtype or self._dtype
        if kind is None:
            return self._parts.input(name, shape, dtype)
        return self._parts.constant(name, Weights(next(self._seeds), dtype, kind == "realistic")(*shape))

    def _operand_shape(self, position: str, rows: int, columns: int) -> tuple[int, ...]:
        if self._traits.get("vector-operand") == position:
            return (columns if position == "input" else rows,)
        return (3,) * (self._traits.get("batched-operand") == position) + (rows, columns)

    def _matmul(self, a: str, b: str, wide: str | None) -> str:
        return self._parts.node("matmul", a, b, out_dtype=wide)

    def _permuted(self, order: Any, shape: Sequence[int], make: Callable[[Sequence[int]], str]) -> str:
        """A value of this shape that is a permutation of one that `make` gives."""
        axes = list(range(len(shape)))
        if order == "swap":
            axes[-2:] = axes[-2:][::-1]
        elif order == "reverse":
            return self._parts.node("transpose", make(shape[::-1]))
        elif order != "identity":
            axes = list(order)
        return self._parts.node(
            "transpose", make([shape[axes.index(k)] for k in range(len(shape))]), axes=axes
        )

    def _sum(self, shape: Sequence[int]) -> str:
        other = {"vector": shape[-1:], "column": (*shape[:-1], 1), "scalar": (), "higher-rank": (1, *shape)}
        addend = other.get(self._traits.get("broadcast-addend", ""), shape)
        rearranged = self._traits.get("weight-sum") == "transposed" or self._traits.keys() & {
            "permuted-weight",
            "joined-weight",
        }
        if (rearranged or len(shape) < 2) and len(addend) > len(shape):
            addend = shape[-1:]
        return self._parts.node("add", self._leaf("W", shape), self._leaf("dW", addend))

    def _gathered(self, shape: Sequence[int], make: Callable[[Sequence[int]], str]) -> str:
        kind = self._traits["gathered-weight"]
        axis = {"rows": max(len(shape) - 2, 0), "matrices": 0}.get(kind, len(shape) - 1)
        table = make([size + (k == axis and len(shape) > 1) for k, size in enumerate(shape)])
        axis += len(self._shape(table)) - len(shape)
        indices = self._parts.input("indices", (shape[axis - len(self._shape(table))],), "int64")
        return self._parts.node(
            "take", table, indices, axis=axis, mode=kind if kind in ("clip", "wrap") else "fast"
        )

    def _joined(self, shape: Sequence[int], make: Callable[[Sequence[int]], str]) -> str:
        kind = self._traits["joined-weight"]
        axis = -1 if shape[-1] > 1 else 0
        sizes = [1] * (1 + (kind == "three" and shape[axis] > 2))
        pieces = []
        for size in filter(None, (*sizes, shape[axis] - len(sizes))):
            piece = list(shape)
            piece[axis] = size
            pieces.append(
                make(piece)
                if kind == "plain" or "permuted-weight" in self._traits
                else self._permuted("swap", piece, make)
            )
        return self._parts.node("concat", *pieces, axis=axis - len(shape) * (axis == 0))

    def _weight(self, columns: int) -> str:
        traits, shape = self._traits, self._operand_shape("weight", self._k, columns)
        order = traits.get("permuted-weight")
        if len(shape) < 3 and (isinstance(order, tuple) or traits.get("gathered-weight") == "matrices"):
            shape = (3, self._k, columns)
        make: Callable[[Sequence[int]], str] = partial(self._leaf, "W")
        if "weight-sum" in traits or "broadcast-addend" in traits:
            make = self._sum
        if traits.get("weight-sum") == "transposed":
            make = partial(self._permuted, "reverse", make=make)
        if order:
            make = partial(self._permuted, order, make=make)
        if "joined-weight" in traits:
            make = partial(self._joined, make=make)
        return self._gathered(shape, make) if "gathered-weight" in traits else make(shape)

    def _last(self, value: str, dtype: str) -> str:
        return self._leaf("V", self._operand_shape("last", self._shape(value)[-1], self._p), dtype)

    def _product(self, x: str, number: int, wide: str | None) -> tuple[str, str]:
        """The first product, and the last."""
        weight, second = self._weight(self._n + number), self._traits.get("second-product")
        if second in ("inside", "transposed") and len(self._shape(weight)) > 1:
            inner = self._matmul(weight, self._leaf("V", (self._shape(weight)[-1], self._k + 3)), None)
            if second == "transposed":
                inner = self._permuted(
                    "swap",
                    self._shape(inner),
                    lambda shape: self._matmul(
                        self._leaf("U", (*shape[:-1], 1)), self._leaf("V", (1, shape[-1])), None
                    ),
                )
            return inner, self._matmul(x, inner, wide)
        first = self._matmul(x, weight, wide)
        if second and self._shape(first):
            return first, self._matmul(first, self._last(first, self._type(first)), wide)
        return first, first

    def _finish(self, value: str, unlike: str | None) -> str:
        traits, shape, dtype = self._traits, self._shape(value), self._type(value)
        if ("bias" in traits or "broadcast-bias" in traits) != (unlike == "bias"):
            odd = {
                "unit": (1,),
                "scalar": (),
                "column": (*shape[-2:-1], 1),
                "higher-rank": (2, *(1,) * len(shape[1:]), *shape[-1:]),
            }
            bias = odd.get(
                traits.get("broadcast-bias", ""), shape[-2:] if traits.get("bias") == "matrix" else shape[-1:]
            )
            value = self._parts.node("add", value, self._leaf("b", bias, dtype))
        kind = (
            traits.get("activation")
            if unlike != "activation"
            else "tanh"
            if "activation" in traits
            else "relu"
        )
        if kind == "sum" or (kind == "softmax" and not shape):
            return self._parts.node("reduce_add", value, axes=[-1] if shape else None)
        return self._parts.node(kind if dtype in FLOATS else "relu", value) if kind else value

    def build(self) -> Graph:
        traits = self._traits
        shape = self._operand_shape("input", self._m, self._k)
        if traits.get("gathered-weight") == "matrices":
            shape = (3, self._m, self._k)
        x, outputs = self._parts.input("x", shape, self._dtype), []
        for number in range(traits.get("parallel", 1 + ("unlike-branches" in traits))):
            unlike = traits.get("unlike-branches") if number else None
            wider = "float64" if self._dtype in FLOATS else "int64"
            first, last = self._product(x, number, wider if unlike == "type" else self._wide)
            outputs += [self._finish(last, unlike), *([first] if "intermediate-returned" in traits else [])]
        graph = self._parts.graph(*dict.fromkeys(outputs))
        return graph.with_nodes(graph.nodes)
