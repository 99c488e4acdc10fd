"""Convolution, pooling, padding and resizing, from which each compiler's operators are made.

The axes are the batch, the channels, and then the spatial ones.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusionverify.ir.dtypes import Array
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops.schema import Maybe
from fusionverify.ir.ops.sums import along
from fusionverify.ir.tensors import Tensor, Tensors, bad_shape, same_shape


class Window(NamedTuple):
    """Along one axis. `before` and `after` are the padding."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def taps(self, length: int, ceil: bool = False) -> Array:
        """For each result, the positions that it reads. With `ceil`, a last window may jut out of the padding."""
        room = length.__index__() + self.before + self.after - self.reach
        count = (-(-room // self.stride) if ceil else room // self.stride) + 1
        count -= ceil and (count - 1) * self.stride >= length + self.before
        if count < 1:
            raise Unsupported(f"a window of {self.reach} on an axis of {length}")
        return np.asarray(
            np.arange(count)[:, None] * self.stride + np.arange(self.size) * self.dilation - self.before
        )

    def sources(self, length: int) -> Array:
        """The same for a transposed convolution, where the padding is cut off. −1 stands for no position."""
        count = (length.__index__() - 1) * self.stride + self.reach - self.before - self.after
        if count < 1:
            raise Unsupported("a transposed convolution without a result")
        at, rest = np.divmod(
            np.arange(count)[:, None] + self.before - np.arange(self.size) * self.dilation, self.stride
        )
        return np.where(rest == 0, at, -1)


def windows(
    sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], pads: Sequence[int]
) -> list[Window]:
    """Each list may be empty, or hold one number for all axes. `pads` may list all starts and then all ends."""
    rank = len(sizes)
    steps, gaps = (list(each or [1]) * (rank if len(each) < 2 else 1) for each in (strides, dilations))
    edges = list(pads or [0]) * (2 * rank // max(len(pads), 1))
    if (len(steps), len(gaps), len(edges)) != (rank, rank, 2 * rank) or min(
        [*sizes, *steps, *gaps], default=0
    ) < 1:
        raise bad_shape(f"the strides, dilations and pads do not fit a window of {tuple(sizes)}")
    return [Window(*each) for each in zip(sizes, steps, gaps, edges[:rank], edges[rank:], strict=True)]


def _or_filler(t: Tensors, x: Tensor, axis: int, positions: Array, filler: Tensor) -> Tensor:
    outside = (positions < 0) | (positions >= x.shape[axis])
    if outside.any():
        positions = np.where(outside, x.shape[axis], positions)
        x = t.concat([x, t.expand(filler, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))], axis)
    return t.choose(x, axis, positions)


def _patches(t: Tensors, x: Tensor, taps: Sequence[Array]) -> Tensor:
    """Each spatial axis becomes two: the results, and the taps of each. Outside lies zero."""
    if x.rank != len(taps) + 2:
        raise bad_shape(f"a window of {len(taps)} dimensions does not fit an input of {x.shape}")
    for k, positions in enumerate(taps):
        x = _or_filler(t, x, 2 + 2 * k, positions, t.const(0, x.dtype))
    return x


def _convolved(t: Tensors, x: Tensor, taps: Sequence[Array], weight: Tensor, bias: Maybe) -> Tensor:
    """`weight` has a matrix for each group, with a row for each channel and tap."""
    (groups, depth, width), spatial, batch = weight.shape, [len(each) for each in taps], x.shape[0]
    patches, results = _patches(t, x, taps), range(3, 3 + 2 * len(taps), 2)
    patches = t.reshape(patches, (batch, groups, x.shape[1] // groups, *patches.shape[2:]))
    rows = t.transpose(patches, [1, 0, *results, 2, *(axis + 1 for axis in results)])
    product = t.matmul(t.reshape(rows, (groups, batch * math.prod(spatial), depth)), weight)
    product = t.transpose(t.reshape(product, (groups, batch, math.prod(spatial), width)), [1, 0, 3, 2])
    result = t.reshape(product, (batch, groups * width, *spatial))
    return t.map("add", result, along(t, bias, 1, result)) if bias else result


def convolution(
    t: Tensors, x: Tensor, weight: Tensor, bias: Maybe, frames: Sequence[Window], groups: int
) -> Tensor:
    """The axes of the weight are the output channels, the input channels of one group, and the taps."""
    if (
        x.rank != weight.rank
        or x.rank < 3
        or groups < 1
        or weight.shape[0] % groups
        or not same_shape(x.shape[1:2], (weight.shape[1] * groups,))
    ):
        raise bad_shape(f"a weight of {weight.shape} in {groups} groups does not fit an input of {x.shape}")
    matrices = t.transpose(
        t.reshape(weight, (groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))), [0, 2, 1]
    )
    return _convolved(t, x, [w.taps(n) for w, n in zip(frames, x.shape[2:], strict=True)], matrices, bias)


def transposed_convolution(
    t: Tensors, x: Tensor, weight: Tensor, bias: Maybe, frames: Sequence[Window], groups: int
) -> Tensor:
    """The axes of the weight are the input channels, the output channels of one group, and the taps."""
    if (
        x.rank != weight.rank
        or x.rank < 3
        or groups < 1
        or weight.shape[0] % groups
        or not same_shape(x.shape[1:2], weight.shape[:1])
    ):
        raise bad_shape(f"a weight of {weight.shape} in {groups} groups does not fit an input of {x.shape}")
    depth, width, taps = weight.shape[0] // groups, weight.shape[1], math.prod(weight.shape[2:])
    matrices = t.transpose(t.reshape(weight, (groups, depth, width, taps)), [0, 1, 3, 2])
    sources = [w.sources(n) for w, n in zip(frames, x.shape[2:], strict=True)]
    return _convolved(t, x, sources, t.reshape(matrices, (groups, depth * taps, width)), bias)


def _pooled(t: Tensors, op: str, x: Tensor, taps: Sequence[Array]) -> Tensor:
    folded = t.reduce(op, _patches(t, x, taps), range(3, 3 + 2 * len(taps), 2))
    return t.reshape(folded, (*x.shape[:2], *map(len, taps)))


def max_pool(t: Tensors, x: Tensor, frames: Sequence[Window], ceil: bool) -> Tensor:
    """The padding never wins, so a tap that falls on it reads another one of its window again."""
    taps = []
    for window, length in zip(frames, x.shape[2:], strict=True):
        inside = ((positions := window.taps(length, ceil)) >= 0) & (positions < length)
        if not inside.any(1).all():
            raise Unsupported("a maximum of nothing but padding")
        taps.append(np.where(inside, positions, np.take_along_axis(positions, inside.argmax(1)[:, None], 1)))
    return _pooled(t, "max", x, taps)


def sum_pool(t: Tensors, x: Tensor, frames: Sequence[Window], ceil: bool) -> Tensor:
    return _pooled(t, "add", x, [w.taps(n, ceil) for w, n in zip(frames, x.shape[2:], strict=True)])


def average_pool(t: Tensors, x: Tensor, frames: Sequence[Window], ceil: bool, with_padding: bool) -> Tensor:
    counts = np.ones((), int)
    for window, length in zip(frames, x.shape[2:], strict=True):
        at = window.taps(length, ceil)
        counts = counts[..., None] * (
            at < length + window.after if with_padding else (at >= 0) & (at < length)
        ).sum(1)
    if not counts.all():
        raise Unsupported("an average of nothing but padding")
    divisor = (
        int(counts.max()) if counts.min() == counts.max() else t.literal(counts.astype(x.dtype), x.dtype)
    )
    return t.map("div", sum_pool(t, x, frames, ceil), divisor)


def pad(t: Tensors, x: Tensor, edges: Sequence[tuple[int, int]], mode: str, filler: Tensor) -> Tensor:
    """`mode` is `constant`, `reflect`, `edge` or `wrap`. A negative width cuts."""
    for axis, (before, after) in enumerate(edges):
        if not (before or after):
            continue
        length = x.shape[axis].__index__()
        if length + before + after < 0 or (mode != "constant" and (min(before, after) < 0 or not length)):
            raise Unsupported(f"padding of {before} and {after} on an axis of {length}")
        positions = np.arange(-before, length + after)
        if mode != "constant":
            positions = np.pad(np.arange(length), (before, after), mode)  # type: ignore[call-overload]
        x = _or_filler(t, x, axis, positions, filler)
    return x


def interpolated(t: Tensors, x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    """Each result along the axis is a weighted sum of the elements at a row of `positions`."""
    factors = t.literal(weights.astype(x.dtype).reshape(*weights.shape, *[1] * (x.rank - axis - 1)), x.dtype)
    terms = t.map("mul", t.choose(x, axis, np.clip(positions, 0, x.shape[axis] - 1)), factors)
    return t.reshape(
        t.reduce("add", terms, [axis + 1]), (*x.shape[:axis], len(positions), *x.shape[axis + 1 :])
    )
