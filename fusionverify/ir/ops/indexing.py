"""Gathers, scatters and running sums, from which each compiler's operators are made."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops.layout import take
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape

_MOST_UPDATES = 256


def _offsets(t: Tensors, indices: Tensor, shape: Sequence[int], axis: int, signed: bool) -> Tensor:
    """How far these positions on an axis lie into the flat tensor. One that is out of range traps."""
    steps = t.literal(np.arange(shape[axis]) * math.prod(shape[axis + 1 :]), "int64")
    return take(t, steps, indices, 0, "signed" if signed else "fast")


def element_places(t: Tensors, x: Tensor, indices: Tensor, axis: int, signed: bool = True) -> Tensor:
    """Each index stands for the element of `x` at its own position, but on `axis`."""
    axis = axis_of(axis, x.rank)
    if indices.rank != x.rank or any(n > x.shape[k] for k, n in enumerate(indices.shape) if k != axis):
        raise bad_shape(f"indices of {indices.shape} do not fit a tensor of {x.shape}")
    grids = np.indices(indices.shape, sparse=True)
    rest = sum(
        (grid * math.prod(x.shape[k + 1 :]) * (k != axis) for k, grid in enumerate(grids)), np.zeros((), int)
    )
    return t.map("add", _offsets(t, indices, x.shape, axis, signed), t.literal(rest, "int64"))


def slice_places(t: Tensors, x: Tensor, indices: Tensor, batch: int = 0, signed: bool = True) -> Tensor:
    """The last axis of `indices` holds a position on the axes of `x` that follow the `batch` ones."""
    *front, depth = indices.shape
    if not 0 < depth <= x.rank - batch or tuple(front[:batch]) != x.shape[:batch]:
        raise bad_shape(f"indices of {indices.shape} do not fit a tensor of {x.shape}")
    inner = x.shape[batch + depth :]
    parts = (
        _offsets(t, t.choose(indices, -1, np.array(k)), x.shape, batch + k, signed) for k in range(depth)
    )
    starts = t.reshape(reduce(partial(t.map, "add"), parts), (*front, *[1] * len(inner)))
    items = np.arange(math.prod(x.shape[:batch])).reshape((*x.shape[:batch], *[1] * (starts.rank - batch)))
    return t.map(
        "add",
        starts,
        t.literal(items * math.prod(x.shape[batch:]) + np.arange(math.prod(inner)).reshape(inner), "int64"),
    )


def gathered(t: Tensors, x: Tensor, places: Tensor) -> Tensor:
    return t.gather(t.reshape(x, (x.size,)), places)


def distinct(t: Tensors, places: Tensor, axis: int) -> Tensor:
    """The same places, for a scatter that forbids two equal ones along this axis. Such a pair traps.

    The trap is a lookup in a table of one zero, at the position 1 if two places are equal. Every number domain
    knows an index out of range to be undefined, and the places depend on the lookup, so the scatter is too.
    """
    axis = axis_of(axis, places.rank)
    if places.fixed:
        if (np.diff(np.sort(places.fixed(), axis), axis=axis) == 0).any():
            raise Unsupported("a scatter that replaces one element twice, whose result is left open,")
        return places
    if places.shape[axis] < 2 or not places.size or places.size > _MOST_UPDATES:
        return places  # Nothing can clash, or `scattered` refuses them anyway.
    pairs = (t.choose(places, axis, each) for each in np.triu_indices(places.shape[axis], 1))
    clash = t.reduce("max", t.cast(t.map("eq", *pairs), "int64"), range(places.rank))
    return t.map("add", places, t.gather(t.literal(np.zeros(1, np.int64), "int64"), clash))


def scattered(t: Tensors, x: Tensor, places: Tensor, updates: Tensor, op: str | None) -> Tensor:
    """The updates take effect in order. Without `op`, they replace."""
    if places.shape != updates.shape:
        raise bad_shape(f"updates of {updates.shape} do not fit their indices")
    result, places, updates = (t.reshape(each, (each.size,)) for each in (x, places, updates))
    if places.fixed:
        waiting = np.arange(places.size)
        while waiting.size:
            cells, first = np.unique(places.fixed()[waiting], return_index=True)
            new = t.choose(updates, 0, waiting[first])
            new, order = t.map(op, t.choose(result, 0, cells), new) if op else new, np.arange(x.size)
            order[cells] = x.size + np.arange(cells.size)
            result, waiting = t.choose(t.concat([result, new], 0), 0, order), np.delete(waiting, first)
    elif places.size > _MOST_UPDATES:
        raise Unsupported(
            f"a scatter of more than {_MOST_UPDATES} elements to places that depend on the input"
        )
    else:
        for k in np.arange(places.size):
            is_hit = t.map("eq", t.literal(np.arange(x.size), "int64"), t.choose(places, 0, np.array(k)))
            new = t.choose(updates, 0, np.array(k))
            result = t.map("select", is_hit, t.map(op, result, new) if op else new, result)
    return t.reshape(result, x.shape)


def running(
    t: Tensors, op: str, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running sums or products, by doubling (Hillis and Steele)."""
    axis = axis_of(axis, x.rank)
    length, step = x.shape[axis].__index__(), 1
    x = t.slice(x, axis, slice(None, None, -1)) if reverse else x
    if exclusive:
        start = t.expand(t.const(int(op == "mul"), x.dtype), (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        x = t.slice(t.concat([start, x], axis), axis, slice(0, length))
    while step < length:
        later = t.map(op, t.slice(x, axis, slice(0, length - step)), t.slice(x, axis, slice(step, None)))
        x, step = t.concat([t.slice(x, axis, slice(0, step)), later], axis), 2 * step
    return t.slice(x, axis, slice(None, None, -1)) if reverse else x


def triangle_mask(t: Tensors, rows: int, columns: int, diagonal: int, upper: bool) -> Tensor:
    if isinstance(rows, int) and isinstance(columns, int):
        return t.literal(np.tri(rows, columns, diagonal - upper, dtype=bool) != upper, "bool")
    edge = t.reshape(t.positions(diagonal, rows + diagonal, 1, "int64"), (rows, 1))
    return t.map("ge" if upper else "le", t.positions(0, columns, 1, "int64"), edge)


def triangle(t: Tensors, x: Tensor, diagonal: int, upper: bool) -> Tensor:
    return t.map("select", triangle_mask(t, x.shape[-2], x.shape[-1], diagonal, upper), x, 0)


def best_position(t: Tensors, test: str, x: Tensor, axis: int) -> Tensor:
    """Where along the axis the last element stands that passed `test` against the best before it. The axis is kept."""
    best, *others = (t.slice(x, axis, slice(k, k + 1)) for k in range(x.shape[axis_of(axis, x.rank)]))
    position = t.expand(t.const(0, "int64"), best.shape)
    for k, each in enumerate(others, 1):
        wins = t.map(test, each, best)
        best, position = (
            t.map("select", wins, each, best),
            t.map("select", wins, t.const(k, "int64"), position),
        )
    return position
