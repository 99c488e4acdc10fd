"""The standard's convolutions, pools, padding and resizing."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from fusionverify.adapters.onnx.operators.standard import since
from fusionverify.ir.dtypes import FLOATS, Array
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import operator, sums, windows
from fusionverify.ir.ops.schema import Axes, Flag, Maybe
from fusionverify.ir.ops.windows import Window
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape, integers, numbers

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def _shared(window: Window, total: int, upper: bool) -> Window:
    before = total // 2 if upper else total - total // 2
    return window._replace(before=before, after=total - before)


def _frames(
    x: Tensor,
    sizes: Sequence[int],
    auto_pad: str,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
) -> list[Window]:
    if any(len(each) not in (0, x.rank - 2) for each in (sizes, strides, dilations)) or len(pads) not in (
        0,
        2 * x.rank - 4,
    ):
        raise bad_shape(f"the attributes of a window do not fit an input of {x.shape}")
    if (pads and auto_pad != "NOTSET") or min(pads, default=0) < 0:
        raise Unsupported("pads that are negative or stand beside auto_pad, which the standard forbids,")
    frames = windows.windows(sizes, strides, dilations, pads)
    if not auto_pad.startswith("SAME"):
        return frames
    if any(w.dilation > 1 or w.stride > w.size for w in frames):
        raise Unsupported("auto_pad with a dilation or a stride past the window, on which runtimes disagree,")
    needed = (
        (-(-n // w.stride) - 1) * w.stride + w.reach - n for w, n in zip(frames, x.shape[2:], strict=True)
    )
    return [_shared(w, total, auto_pad == "SAME_UPPER") for w, total in zip(frames, needed, strict=True)]


def _kernel(weight: Tensor, stated: Sequence[int]) -> Sequence[int]:
    if stated and tuple(stated) != weight.shape[2:]:
        raise bad_shape(f"kernel_shape is {tuple(stated)}, and the weight is {weight.shape}")
    return weight.shape[2:]


@operator("onnx.Conv", family="convolution")
def conv(
    t: Tensors,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    frames = _frames(x, _kernel(weight, kernel_shape), auto_pad, strides, dilations, pads)
    return windows.convolution(t, x, weight, bias, frames, group)


@operator("onnx.ConvTranspose", family="convolution")
def conv_transpose(
    t: Tensors,
    x: Tensor,
    weight: Tensor,
    bias: Maybe = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    frames = _frames(
        x,
        _kernel(weight, kernel_shape),
        "VALID" if auto_pad != "NOTSET" else auto_pad,
        strides,
        dilations,
        pads,
    )
    for k, extra in enumerate(output_padding or [0] * len(frames)):
        window, length = frames[k], x.shape[2 + k]
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[k - len(frames)] if output_shape else length * window.stride
            if (total := (length - 1) * window.stride + extra + window.reach - wanted) < 0 or not since(
                t, 11
            ):
                raise Unsupported("ConvTranspose to this output shape, on which runtimes disagree,")
            window = _shared(window, total, auto_pad == "SAME_UPPER")
        frames[k] = window._replace(after=window.after - extra)
    return windows.transposed_convolution(t, x, weight, bias, frames, group)


def _pool_frames(
    x: Tensor, ceil: int, sizes: Sequence[int], auto_pad: str, *lists: Sequence[int]
) -> list[Window]:
    if ceil and auto_pad != "NOTSET":
        raise Unsupported("ceil_mode beside auto_pad, on which runtimes disagree,")
    return _frames(x, sizes, auto_pad, *lists)


@operator("onnx.MaxPool", family="pool")
def max_pool(
    t: Tensors,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: Flag = 0,
    strides: Sequence[int] = (),
) -> Tensor:
    return windows.max_pool(
        t, x, _pool_frames(x, ceil_mode, kernel_shape, auto_pad, strides, dilations, pads), bool(ceil_mode)
    )


@operator("onnx.AveragePool", family="pool")
def average_pool(
    t: Tensors,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
    count_include_pad: Flag = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if ceil_mode and count_include_pad and not since(t, 19):
        raise Unsupported("ceil_mode with count_include_pad before opset 19, on which runtimes disagree,")
    frames = _pool_frames(x, ceil_mode, kernel_shape, auto_pad, strides, dilations, pads)
    return windows.average_pool(t, x, frames, bool(ceil_mode), bool(count_include_pad))


@operator("onnx.LpPool", family="pool")
def lp_pool(
    t: Tensors,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Literal[0] = 0,
    dilations: Sequence[int] = (),
    p: Literal[1, 2] = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    frames = _frames(x, kernel_shape, auto_pad, strides, dilations, pads)
    total = windows.sum_pool(t, t.map("abs", x) if p == 1 else t.map("mul", x, x), frames, False)
    return total if p == 1 else t.map("sqrt", total)


def global_pool(op: str, t: Tensors, x: Tensor) -> Tensor:
    return sums.reduction(op, t, x, range(2, x.rank), True)


operator("onnx.GlobalAveragePool", family="global pool")(partial(global_pool, "mean"))
operator("onnx.GlobalMaxPool", family="global pool")(partial(global_pool, "max"))


@operator("onnx.Pad")
def pad(
    t: Tensors,
    x: Tensor,
    widths: Maybe = None,
    filler: Maybe = None,
    axes: Maybe = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Sequence[int] = (),
    value: float = 0.0,
) -> Tensor:
    given = integers(widths) if widths else pads
    chosen = [axis_of(axis, x.rank) for axis in integers(axes)] if axes else list(range(x.rank))
    if len(given) != 2 * len(set(chosen)):
        raise bad_shape(f"the pads {list(given)} do not fit the axes {chosen}")
    edges = {axis: (given[k], given[k + len(chosen)]) for k, axis in enumerate(chosen)}
    filler = t.reshape(filler, ()) if filler else t.const(value, x.dtype)
    return windows.pad(t, x, [edges.get(axis, (0, 0)) for axis in range(x.rank)], mode, filler)


_NEAREST: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _coordinates(how: str, old: int, new: int, scale: float, kind: type[np.floating[Any]]) -> Array:
    at = np.arange(new, dtype=kind)
    if how == "asymmetric":
        return np.asarray(at / kind(scale))
    if new == 1 and how != "half_pixel":
        return at
    return np.asarray(
        at * kind(old - 1) / kind(new - 1)
        if how == "align_corners"
        else (at + kind(0.5)) / kind(scale) - kind(0.5)
    )


def _cubic(distance: Array, a: float) -> Array:
    """Keys's kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4)))


@operator("onnx.Resize")
def resize(
    t: Tensors,
    x: Tensor,
    roi: Maybe = None,
    scales: Maybe = None,
    sizes: Maybe = None,
    *,
    antialias: Literal[0] = 0,
    axes: Axes = (),
    coordinate_transformation_mode: Literal[
        "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
) -> Tensor:
    if not since(t, 11) or (mode != "nearest" and x.dtype not in FLOATS):
        raise Unsupported(
            "Resize before opset 11, or interpolation of integers, whose rounding is left open,"
        )
    if exclude_outside and mode == "nearest":
        raise Unsupported("Resize to the nearest element with exclude_outside, which may leave no element,")
    by_size, how = bool(sizes and sizes.size), coordinate_transformation_mode
    given = sizes if by_size else scales
    assert given is not None
    for axis, wanted in zip(
        [axis_of(each, x.rank) for each in axes] or range(x.rank), numbers(given), strict=True
    ):
        if wanted == (x.shape[axis] if by_size else 1):
            continue
        old = x.shape[axis].__index__()
        new, scale = (wanted, wanted / old) if by_size else (math.floor(old * wanted), wanted)
        exact, rounded = (_coordinates(how, old, new, scale, kind) for kind in (np.float64, np.float32))
        is_open = not by_size and (
            new != int(np.float32(old) * np.float32(wanted))
            or (how == "align_corners" and new != old * wanted)
        )
        if (
            is_open
            or new in (0, old)
            or (mode == "nearest" and not np.array_equal(*map(_NEAREST[nearest_mode], (exact, rounded))))
        ):
            raise Unsupported("Resize by a scale whose rounding decides the result")
        if mode == "nearest":
            x = t.choose(x, axis, np.clip(_NEAREST[nearest_mode](exact), 0, old - 1).astype(int))
            continue
        positions = np.floor(exact).astype(int)[:, None] + ([0, 1] if mode == "linear" else [-1, 0, 1, 2])
        distance = np.abs(positions - exact[:, None])
        weights = 1 - distance if mode == "linear" else _cubic(distance, cubic_coeff_a)
        weights = weights * ((positions >= 0) & (positions < old)) if exclude_outside else weights
        x = windows.interpolated(t, x, axis, positions, weights / weights.sum(1, keepdims=True))
    return x
