"""The standard's operators that move elements or tell of shapes."""

import math
from collections.abc import Sequence

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import layout, operator
from fusionverify.ir.ops.schema import Axes, Axis, Flag, Maybe
from fusionverify.ir.symbols import may_equal
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape, integers

_LARGEST_ENDS = (2**31 - 1, 2**63 - 1)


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
