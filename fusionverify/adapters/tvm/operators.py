"""The Relax operators that have no plain counterpart, with Relax's own attributes. None of this imports TVM.

One that is not here, or not with these attributes, gets its meaning from TVM's LegalizeOps.
"""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Literal, TypeAlias

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import indexing, layout, operator, sums, windows
from fusionverify.ir.ops.schema import Axes, Axis
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape, same_shape

Reduction: TypeAlias = Literal["update", "add", "mul", "min", "max"]


@operator("relax.flatten")
def flatten(t: Tensors, x: Tensor) -> Tensor:
    return t.reshape(x, (x.size,))


@operator("relax.squeeze")
def squeeze(t: Tensors, x: Tensor, *, axis: Axes | None = None) -> Tensor:
    """An axis that is longer than 1 stays."""
    return layout.squeeze(t, x, None if axis is None else [each for each in axis if x.shape[each] == 1])


@operator("relax.expand_dims")
def expand_dims(t: Tensors, x: Tensor, *, axis: Axes) -> Tensor:
    return layout.unsqueeze(t, x, axis)


@operator("relax.broadcast_to")
def broadcast_to(t: Tensors, x: Tensor, *, shape: Sequence[int], call: str = "") -> Tensor:
    if not same_shape((result := t.expand(x, shape)).shape, tuple(shape)):
        raise bad_shape(f"{x.shape} cannot be broadcast to {tuple(shape)}")
    return result


@operator("relax.strided_slice")
def strided_slice(
    t: Tensors,
    x: Tensor,
    *,
    axes: Axes,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    assume_inbound: bool = False,
    call: str = "",
) -> Tensor:
    for axis, start, stop, step in zip(axes, begin, end, strides or [1] * len(axes), strict=True):
        size = x.shape[axis_of(axis, x.rank)]
        if assume_inbound and not (-size <= start <= size and -size <= stop <= size):
            raise Unsupported("a slice that is assumed to be in bounds, and is not,")
        x = t.slice(x, axis, slice(start, stop, step))
    return x


@operator("relax.stack")
def stack(t: Tensors, *parts: Tensor, axis: Axis = 0, call: str = "") -> Tensor:
    return t.concat([layout.unsqueeze(t, part, [axis]) for part in parts], axis)


def _axes(layout: str) -> list[str]:
    """`NCHW4c` has five axes: `C` counts blocks of four channels, and `4c` the channels of a block."""
    axes = re.findall(r"[A-Z]|[1-9][0-9]*[a-z]", layout)
    letters = [axis[-1] for axis in axes]
    is_plain = "".join(axes) == layout and len(set(letters)) == len(letters)
    if not is_plain or not all(letter.upper() in letters for letter in letters):
        raise Unsupported(f"the layout {layout}")
    return axes


def _grouped(layout: str, plain: str) -> list[list[str]]:
    """For each axis of `plain`, those of the layout into which it is split, the outer one first."""
    axes = _axes(layout)
    if sorted(axis for axis in axes if axis.isupper()) != sorted(plain):
        raise Unsupported(f"the layout {layout}")
    return [[letter, *(axis for axis in axes if axis[-1] == letter.lower())] for letter in plain]


def _from_layout(t: Tensors, x: Tensor, layout: str, plain: str) -> Tensor:
    axes, groups = _axes(layout), _grouped(layout, plain)
    sizes = dict(zip(axes, x.shape, strict=True))
    if any(sizes[axis] != int(axis[:-1]) for axis in axes if not axis.isupper()):
        raise Unsupported(f"a tensor of {x.shape} in the layout {layout}")
    moved = t.transpose(x, [axes.index(axis) for group in groups for axis in group])
    if len(axes) == len(plain):
        return moved
    return t.reshape(moved, [math.prod(sizes[axis] for axis in group) for group in groups])


def _to_layout(t: Tensors, x: Tensor, plain: str, layout: str) -> Tensor:
    sizes: dict[str, int] = {}
    for (outer, *inner), size in zip(_grouped(layout, plain), x.shape, strict=True):
        sizes[outer] = size
        for axis in inner:
            if size % (block := int(axis[:-1])):
                raise Unsupported(f"the layout {layout} with a block that is not full")
            sizes[outer], sizes[axis] = size // block, block
    split = x if len(sizes) == x.rank else t.reshape(x, list(sizes.values()))
    return t.transpose(split, [list(sizes).index(axis) for axis in _axes(layout)])


def _spatial(layout: str) -> str:
    return "DHW"[5 - sum(map(str.isupper, layout)) :]


def conv(
    is_transposed: bool,
    t: Tensors,
    x: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    data_layout: str,
    kernel_layout: str,
    out_layout: str,
    out_dtype: str = "",
    output_padding: Sequence[int] = (),
) -> Tensor:
    if out_dtype not in ("", "void"):
        x, weight = t.cast(x, out_dtype), t.cast(weight, out_dtype)
    x = _from_layout(t, x, data_layout, plain := f"NC{_spatial(data_layout)}")
    weight = _from_layout(t, weight, kernel_layout, ("IO" if is_transposed else "OI") + _spatial(data_layout))
    frames = windows.windows(weight.shape[2:], strides, dilation, padding)
    if is_transposed:
        frames = [w._replace(after=w.after - extra) for w, extra in zip(frames, output_padding, strict=True)]
    result = (windows.transposed_convolution if is_transposed else windows.convolution)(
        t, x, weight, None, frames, groups
    )
    return _to_layout(t, result, plain, out_layout)


def pool(
    is_average: bool,
    t: Tensors,
    x: Tensor,
    *,
    pool_size: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    layout: str,
    out_layout: str,
) -> Tensor:
    x, frames = (
        _from_layout(t, x, layout, plain := f"NC{_spatial(layout)}"),
        windows.windows(pool_size, strides, dilation, padding),
    )
    if is_average and (x.dtype not in FLOATS or max(dilation) > 1):
        raise Unsupported("an average of integers, or a dilated one,")
    result = (
        windows.average_pool(t, x, frames, ceil_mode, count_include_pad)
        if is_average
        else windows.max_pool(t, x, frames, ceil_mode)
    )
    return _to_layout(t, result, plain, out_layout)


for _rank in "123":
    operator(f"relax.nn.conv{_rank}d")(partial(conv, False))
    operator(f"relax.nn.conv{_rank}d_transpose")(partial(conv, True))
    operator(f"relax.nn.max_pool{_rank}d", family=f"pool{_rank}d")(partial(pool, False))
    operator(f"relax.nn.avg_pool{_rank}d", family=f"pool{_rank}d")(partial(pool, True))


@operator("relax.nn.batch_norm")
def batch_norm(
    t: Tensors,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    axis: Axis,
    epsilon: float,
    center: bool,
    scale: bool,
    momentum: float,
    training: bool,
) -> list[Tensor]:
    if training or x.dtype not in ("float32", "float64"):
        raise Unsupported("batch_norm in training, or in a narrow type,")
    statistics = (gamma if scale else None, beta if center else None, mean, variance)
    return [sums.batch_norm(t, x, statistics, axis, epsilon), mean, variance]


@operator("relax.nn.pad")
def pad(
    t: Tensors,
    x: Tensor,
    *,
    pad_width: Sequence[int],
    pad_value: float,
    pad_mode: Literal["constant", "reflect", "replicate", "circular"],
) -> Tensor:
    mode = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
    return windows.pad(
        t, x, list(zip(pad_width[::2], pad_width[1::2], strict=True)), mode, t.const(pad_value, x.dtype)
    )


def running(
    op: str, t: Tensors, x: Tensor, *, axis: Axis | None = None, dtype: str = "", exclusive: bool = False
) -> Tensor:
    x = x if dtype in ("", "void") else t.cast(x, dtype)
    return indexing.running(t, op, flatten(t, x) if axis is None else x, axis or 0, exclusive)


operator("relax.cumsum", family="running")(partial(running, "add"))
operator("relax.cumprod", family="running")(partial(running, "mul"))


@operator("relax.scatter_elements")
def scatter_elements(
    t: Tensors, x: Tensor, indices: Tensor, updates: Tensor, *, axis: Axis, reduction: Reduction
) -> Tensor:
    places = indexing.element_places(t, x, indices, axis)
    return indexing.scattered(t, x, places, updates, None if reduction == "update" else reduction)


@operator("relax.scatter_nd")
def scatter_slices(
    t: Tensors, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction
) -> Tensor:
    places = indexing.slice_places(t, x, indices, signed=False)
    return indexing.scattered(t, x, places, updates, None if reduction == "update" else reduction)
