"""The Relax operators that have no plain counterpart, with Relax's own attributes. None of this imports TVM.

One that is not here gets its meaning from TVM's LegalizeOps.
"""

from collections.abc import Sequence

from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import layout, operator
from fusionverify.ir.ops.schema import Axes, Axis
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape, same_shape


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
