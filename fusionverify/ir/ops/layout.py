"""Operators that move elements and compute nothing."""

import itertools
from collections.abc import Sequence
from typing import Literal

from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.ops.schema import Axis, Order, operator
from fusionverify.ir.symbols import may_equal
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape


@operator("transpose")
def transpose(t: Tensors, x: Tensor, axes: Order | None = None) -> Tensor:
    return t.transpose(x, range(x.rank)[::-1] if axes is None else axes)


@operator("reshape")
def reshape(t: Tensors, x: Tensor, shape: Sequence[int]) -> Tensor:
    return t.reshape(x, shape)


@operator("expand")
def expand(t: Tensors, x: Tensor, shape: Sequence[int]) -> Tensor:
    return t.expand(x, shape)


@operator("concat")
def concat(t: Tensors, *parts: Tensor, axis: Axis = -1) -> Tensor:
    return t.concat(parts, axis)


@operator("slice")
def slice_(t: Tensors, x: Tensor, axis: Axis, start: int, stop: int | None = None, step: int = 1) -> Tensor:
    return t.slice(x, axis, slice(start, stop, step))


def unsqueeze(t: Tensors, x: Tensor, axes: Sequence[int]) -> Tensor:
    shape, places = list(x.shape), sorted({axis_of(axis, x.rank + len(axes)) for axis in axes})
    if len(places) < len(axes):
        raise bad_shape(f"an axis is named twice in {list(axes)}")
    for axis in places:
        shape.insert(axis, 1)
    return t.reshape(x, shape)


def squeeze(t: Tensors, x: Tensor, axes: Sequence[int] | None) -> Tensor:
    """None stands for every axis of size 1."""
    chosen = (
        [k for k, n in enumerate(x.shape) if n == 1]
        if axes is None
        else [axis_of(axis, x.rank) for axis in axes]
    )
    if not all(may_equal(x.shape[axis], 1) for axis in chosen):
        raise bad_shape(f"the axes {chosen} of {x.shape} cannot be squeezed")
    return t.reshape(x, [n for k, n in enumerate(x.shape) if k not in chosen])


def split(t: Tensors, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    return [
        t.slice(x, axis, slice(*span)) for span in itertools.pairwise(itertools.accumulate(sizes, initial=0))
    ]


def wrapped(t: Tensors, indices: Tensor, size: int) -> Tensor:
    """Negative indices count from the end."""
    return t.map("select", t.map("lt", indices, 0), t.map("add", indices, size), indices)


@operator("take")
def take(
    t: Tensors,
    x: Tensor,
    indices: Tensor,
    axis: Axis = 0,
    mode: Literal["fast", "signed", "clip", "wrap"] = "fast",
) -> Tensor:
    """`fast` needs indices in range, `signed` counts negative ones from the end, `clip` and `wrap` take any."""
    axis = axis_of(axis, x.rank)
    size = x.shape[axis]
    if indices.dtype in INTEGERS and size > INTEGERS[indices.dtype][1]:
        indices = t.cast(indices, "int64")
    match mode:
        case "clip":
            indices = t.map("min", t.map("max", indices, 0), size - 1)
        case "wrap":
            indices = t.map("floormod", indices, size)
        case "signed":
            indices = wrapped(t, indices, size)
    rows = t.gather(t.transpose(x, [axis, *range(axis), *range(axis + 1, x.rank)]), indices)
    k = indices.rank
    return t.transpose(rows, [*range(k, k + axis), *range(k), *range(k + axis, rows.rank)])
