"""The standard's operators that move elements or tell of shapes."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from fusionverify.ir.dtypes import FLOATS
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.graph import Encoded
from fusionverify.ir.ops import indexing, layout, operator
from fusionverify.ir.ops.schema import Axes, Axis, Flag, Maybe
from fusionverify.ir.symbols import may_equal
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape, integers, numbers

_LARGEST_ENDS, _LONGEST_RANGE = (2**31 - 1, 2**63 - 1), 2**24
Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]


@operator("onnx.Reshape")
def reshape(t: Tensors, x: Tensor, shape: Tensor, *, allowzero: Flag = 0) -> Tensor:
    sizes = integers(shape)
    if not allowzero and 0 in sizes[x.rank :]:
        raise bad_shape(f"{sizes} copies a dimension that {x.shape} does not have")
    return t.reshape(x, [x.shape[k] if size == 0 and not allowzero else size for k, size in enumerate(sizes)])


@operator("onnx.Unsqueeze")
def unsqueeze(t: Tensors, x: Tensor, given: Maybe = None, *, axes: Axes = ()) -> Tensor:
    return layout.unsqueeze(t, x, axes if given is None else integers(given))


@operator("onnx.Squeeze")
def squeeze(t: Tensors, x: Tensor, given: Maybe = None, *, axes: Axes = ()) -> Tensor:
    if given is not None and not given.size:
        raise Unsupported("Squeeze with an empty list of axes, on which runtimes disagree,")
    return layout.squeeze(t, x, (axes if given is None else integers(given)) or None)


@operator("onnx.Flatten")
def flatten(t: Tensors, x: Tensor, *, axis: Axis = 1) -> Tensor:
    if not -x.rank <= axis <= x.rank:
        raise bad_shape(f"axis {axis} does not exist in {x.rank} dimensions")
    return t.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("onnx.Split")
def split(
    t: Tensors,
    x: Tensor,
    given: Maybe = None,
    *,
    axis: Axis = 0,
    split: Sequence[int] = (),
    num_outputs: int = 0,
) -> list[Tensor]:
    if num_outputs not in (0, count := t.outputs):
        raise bad_shape(f"num_outputs is {num_outputs}, and there are {count} outputs")
    size = x.shape[axis_of(axis, x.rank)]
    chunk = (size + count - 1) // count
    last = size - chunk * (count - 1) if num_outputs else chunk
    sizes = (split if given is None else integers(given)) or [chunk] * (count - 1) + [last]
    if not may_equal(sum(sizes), size) or len(sizes) != count or min(sizes) < 0:
        raise bad_shape(f"{size} cannot be split into {count} parts of {list(sizes)}")
    return layout.split(t, x, axis, sizes)


@operator("onnx.Slice")
def slice_(
    t: Tensors,
    x: Tensor,
    firsts: Maybe = None,
    lasts: Maybe = None,
    given: Maybe = None,
    steps: Maybe = None,
    *,
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    axes: Axes = (),
) -> Tensor:
    starts, ends, axes = (
        integers(a) if a else b for a, b in ((firsts, starts), (lasts, ends), (given, axes))
    )
    spans = zip(
        axes or range(len(starts)), starts, ends, integers(steps) if steps else [1] * len(starts), strict=True
    )
    if len({axis_of(axis, x.rank) for axis in axes}) < len(axes):
        raise bad_shape(f"Slice names an axis twice in {list(axes)}")
    for axis, start, stop, step in spans:
        if step < 0 and stop in _LARGEST_ENDS:
            raise Unsupported(
                "a backward Slice to the largest integer, where onnxruntime departs from the standard,"
            )
        # Backwards, Python would take nothing from a start before the first element.
        x = t.slice(
            x, axis, slice(max(start, -x.shape[axis_of(axis, x.rank)]) if step < 0 else start, stop, step)
        )
    return x


@operator("onnx.Gather")
def gather(t: Tensors, x: Tensor, indices: Tensor, *, axis: Axis = 0) -> Tensor:
    return layout.take(t, x, indices, axis, "signed")


@operator("onnx.Expand")
def expand(t: Tensors, x: Tensor, shape: Tensor) -> Tensor:
    return t.expand(x, integers(shape))


@operator("onnx.Shape")
def shape_of(t: Tensors, x: Tensor, *, start: Axis = 0, end: Axis | None = None) -> Tensor:
    return t.sizes(x.shape[start:end])


@operator("onnx.Size")
def size_of(t: Tensors, x: Tensor) -> Tensor:
    return t.reshape(t.sizes([x.size]), ())


@operator("onnx.Tile")
def tile(t: Tensors, x: Tensor, repeats: Tensor) -> Tensor:
    counts = list(zip(integers(repeats), x.shape, strict=True))
    spread = t.expand(
        t.reshape(x, [n for size in x.shape for n in (1, size)]), [n for pair in counts for n in pair]
    )
    return t.reshape(spread, [count * size for count, size in counts])


@operator("onnx.DepthToSpace")
def depth_to_space(t: Tensors, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (batch, depth, height, width), block = x.shape, [blocksize] * 2
    parts, order = ([*block, -1], [0, 3, 4, 1, 5, 2]) if mode == "DCR" else ([-1, *block], [0, 1, 4, 2, 5, 3])
    moved = t.transpose(t.reshape(x, (batch, *parts, height, width)), order)
    return t.reshape(moved, (batch, depth // blocksize**2, height * blocksize, width * blocksize))


@operator("onnx.SpaceToDepth")
def space_to_depth(t: Tensors, x: Tensor, *, blocksize: int) -> Tensor:
    batch, depth, height, width = x.shape[0], x.shape[1], x.shape[2] // blocksize, x.shape[3] // blocksize
    moved = t.transpose(t.reshape(x, (batch, depth, height, blocksize, width, blocksize)), [0, 3, 5, 1, 2, 4])
    return t.reshape(moved, (batch, depth * blocksize**2, height, width))


@operator("onnx.Trilu")
def triangle(t: Tensors, x: Tensor, diagonal: Maybe = None, *, upper: Flag = 1) -> Tensor:
    return indexing.triangle(t, x, integers(diagonal)[0] if diagonal else 0, bool(upper))


@operator("onnx.GatherElements")
def gather_elements(t: Tensors, x: Tensor, indices: Tensor, *, axis: Axis = 0) -> Tensor:
    return indexing.gathered(t, x, indexing.element_places(t, x, indices, axis))


@operator("onnx.GatherND")
def gather_slices(t: Tensors, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return indexing.gathered(t, x, indexing.slice_places(t, x, indices, batch_dims))


@operator("onnx.ScatterElements", "onnx.Scatter")
def scatter_elements(
    t: Tensors, x: Tensor, indices: Tensor, updates: Tensor, *, axis: Axis = 0, reduction: Reduction = "none"
) -> Tensor:
    places = indexing.element_places(t, x, indices, axis)
    if reduction != "none":
        return indexing.scattered(t, x, places, updates, reduction)
    return indexing.scattered(t, x, indexing.distinct(t, places, axis), updates, None)


@operator("onnx.ScatterND")
def scatter_slices(
    t: Tensors, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    if indices.shape[-1:] == (0,):
        raise Unsupported("ScatterND with indices of no components")
    places = indexing.slice_places(t, x, indices)
    if reduction != "none":
        return indexing.scattered(t, x, places, updates, reduction)
    slices = t.reshape(places, (math.prod(indices.shape[:-1]), math.prod(x.shape[indices.shape[-1] :])))
    return indexing.scattered(t, x, t.reshape(indexing.distinct(t, slices, 0), places.shape), updates, None)


@operator("onnx.Range")
def range_(t: Tensors, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: Literal[1] = 1) -> Tensor:
    (first,), (last,), (step,) = map(numbers, (start, limit, delta))
    if not all(isinstance(each, int | float) for each in (first, last, step)):
        return t.positions(first, last, step, start.dtype)
    if any(each * 256 % 1 or abs(each) > 2**15 for each in (first, last, step) if start.dtype in FLOATS):
        raise Unsupported("a Range whose length or whose sums depend on rounding")
    if (last - first) / step > _LONGEST_RANGE:
        raise Unsupported("a Range of so many elements")
    return t.literal(np.arange(first, last, step).astype(start.dtype), start.dtype)


@operator("onnx.ConstantOfShape")
def filled(t: Tensors, shape: Tensor, *, value: Encoded | None = None) -> Tensor:
    import onnx

    array = (
        onnx.numpy_helper.to_array(onnx.AttributeProto.FromString(value.data).t) if value else np.float32(0)
    )
    return t.expand(t.literal(np.reshape(array, ()), array.dtype.name), integers(shape))
