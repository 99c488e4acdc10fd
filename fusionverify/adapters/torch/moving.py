"""The models of the ATen operators that only move elements. This module does not import PyTorch."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import indexing, layout, windows
from fusionverify.ir.ops.schema import Maybe, operator
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, broadcast

Ints = Sequence[int]


@operator("aten.constant_pad_nd")
def constant_pad(t: Tensors, x: Tensor, value: Tensor, pad: Ints) -> Tensor:
    edges = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return windows.pad(t, x, [(0, 0)] * (x.rank - len(edges)) + edges, "constant", value)


@operator("aten.cat")
def cat(t: Tensors, *parts: Tensor, dim: int = 0) -> Tensor:
    return t.concat([each for each in parts if each.shape != (0,)] or parts, dim)


@operator("aten.stack")
def stack(t: Tensors, *parts: Tensor, dim: int = 0) -> Tensor:
    return t.concat([layout.unsqueeze(t, each, [dim]) for each in parts], dim)


@operator("aten.flip")
def flip(t: Tensors, x: Tensor, dims: Ints) -> Tensor:
    return reduce(lambda y, axis: t.slice(y, axis, slice(None, None, -1)), dims, x)


@operator("aten.tril")
def tril(t: Tensors, x: Tensor, diagonal: int = 0) -> Tensor:
    return indexing.triangle(t, x, diagonal, False)


@operator("aten.triu")
def triu(t: Tensors, x: Tensor, diagonal: int = 0) -> Tensor:
    return indexing.triangle(t, x, diagonal, True)


@operator("aten.embedding")
def embedding(t: Tensors, table: Tensor, indices: Tensor) -> Tensor:
    return layout.take(t, table, indices)


@operator("aten.index_select")
def index_select(t: Tensors, x: Tensor, index: Tensor, dim: int) -> Tensor:
    return layout.take(t, x, t.reshape(index, (index.size,)), dim)


@operator("aten.gather")
def gather(t: Tensors, x: Tensor, index: Tensor, dim: int) -> Tensor:
    return indexing.gathered(t, x, indexing.element_places(t, x, index, dim, signed=False))


@operator("aten.index", "aten._unsafe_index")
def index(t: Tensors, x: Tensor, *indices: Maybe) -> Tensor:
    """As in NumPy, indexed axes that are not neighbours come first in the result."""
    given = {axis: each for axis, each in enumerate(indices) if each}
    if any(each.dtype not in ("int32", "int64") for each in given.values()):
        raise Unsupported("a mask as an index")
    shape, first = broadcast(*(each.shape for each in given.values())), min(given)
    front = t.transpose(x, [*given, *(axis for axis in range(x.rank) if axis not in given)])
    if len(given) == 1:
        return layout.take(t, x, given[first], first, "signed")
    stacked = t.concat(
        [t.reshape(t.expand(t.cast(i, "int64"), shape), (*shape, 1)) for i in given.values()], -1
    )
    y, k = indexing.gathered(t, front, indexing.slice_places(t, front, stacked)), len(shape)
    if max(given) - first >= len(given):
        return y
    return t.transpose(y, [*range(k, k + first), *range(k), *range(k + first, y.rank)])


def _written(t: Tensors, x: Tensor, places: Tensor, values: Tensor, rows: int, accumulate: bool) -> Tensor:
    """`places` holds this many slices. PyTorch leaves it open which of two that replace the same one wins."""
    values = t.expand(t.cast(values, x.dtype), places.shape)
    if not accumulate:
        slices = indexing.distinct(t, t.reshape(places, (rows, places.size // max(rows, 1))), 0)
        places = t.reshape(slices, places.shape)
    return indexing.scattered(t, x, places, values, "add" if accumulate else None)


@operator("aten.index_put", "aten._unsafe_index_put")
def index_put(t: Tensors, x: Tensor, *operands: Maybe, accumulate: bool = False) -> Tensor:
    """With one tensor of positions, on any axis."""
    *indices, values = operands
    given = {axis: each for axis, each in enumerate(indices) if each}
    if (
        len(given) != 1
        or values is None
        or any(each.dtype not in ("int32", "int64") for each in given.values())
    ):
        raise Unsupported("a write by a mask or by several tensors of positions")
    ((axis, at),) = given.items()
    order = [axis, *(k for k in range(x.rank) if k != axis)]
    values = t.reshape(
        t.expand(values, (*x.shape[:axis], *at.shape, *x.shape[axis + 1 :])),
        (*x.shape[:axis], at.size, *x.shape[axis + 1 :]),
    )
    front = t.transpose(x, order)
    places = indexing.slice_places(t, front, t.reshape(t.cast(at, "int64"), (at.size, 1)))
    result = _written(t, front, places, t.transpose(values, order), at.size, accumulate)
    return t.transpose(result, [order.index(k) for k in range(x.rank)])


def _scatter(op: str | None, t: Tensors, x: Tensor, index: Tensor, source: Tensor, dim: int) -> Tensor:
    places, source = indexing.element_places(t, x, index, dim, signed=False), t.cast(source, x.dtype)
    for axis, size in enumerate(index.shape if source.rank else ()):
        source = t.slice(source, axis, slice(size))
    places = indexing.distinct(t, places, dim) if op is None and source.rank else places
    return indexing.scattered(t, x, places, t.expand(source, places.shape), op)


@operator("aten.scatter")
def scatter(t: Tensors, x: Tensor, index: Tensor, source: Tensor, dim: int) -> Tensor:
    return _scatter(None, t, x, index, source, dim)


@operator("aten.scatter_add")
def scatter_add(t: Tensors, x: Tensor, index: Tensor, source: Tensor, dim: int) -> Tensor:
    return _scatter("add", t, x, index, source, dim)


def _replaced(t: Tensors, x: Tensor, source: Tensor, axis: int, positions: Array) -> Tensor:
    order = np.arange(x.shape[axis])
    order[positions] = x.shape[axis] + np.arange(positions.size)
    return t.choose(t.concat([x, source], axis), axis, order)


@operator("aten.slice_scatter")
def slice_scatter(
    t: Tensors,
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    return _replaced(t, x, source, dim, np.arange(x.shape[dim])[start:end:step])


@operator("aten.select_scatter")
def select_scatter(t: Tensors, x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    return _replaced(t, x, layout.unsqueeze(t, source, [axis_of(dim, x.rank)]), dim, np.array([index]))


def _places(shape: Ints, strides: Ints, offset: int) -> Array:
    steps = (grid * stride for grid, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return np.asarray(sum(steps, np.array(offset)))


@operator("aten.read_strided")
def read_strided(t: Tensors, memory: Tensor, shape: Ints, strides: Ints, offset: int) -> Tensor:
    """Any view of a storage. With `write_strided`, it is how a write reaches the other views."""
    return t.choose(memory, 0, _places(shape, strides, offset))


@operator("aten.write_strided")
def write_strided(t: Tensors, memory: Tensor, values: Tensor, strides: Ints, offset: int) -> Tensor:
    places = _places(values.shape, strides, offset).ravel()
    return _replaced(t, memory, t.reshape(values, (values.size,)), 0, places)
