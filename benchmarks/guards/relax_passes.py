"""Passes over Relax dataflow blocks."""

import math

import numpy as np
from tvm import relax
from tvm.relax import op

from benchmarks.guards.registry import (
    FLOATS,
    INTEGERS,
    along,
    representable,
    require,
    rounded,
    weights,
    wide,
    widens,
)
from benchmarks.guards.relax_block import (
    Expr,
    RelaxBlock,
    RelaxExample,
    const,
    constant,
    dtype,
    number,
    op_name,
    rank,
    relax_pass,
    shape,
    with_constant,
)

IMAGE = (1, 4, 6, 6)
KERNEL = weights(4, 4, 3, 3)


def _permutation(permute: Expr) -> list[int]:
    count, axes = rank(permute.args[0]), permute.attrs.axes
    return list(reversed(range(count))) if axes is None else [int(axis) % count for axis in axes]


def _reduced_axes(call: Expr) -> list[int]:
    count, axes = rank(call.args[0]), call.attrs.axis
    require(count and (axes is None or len(axes)))
    return list(range(count)) if axes is None else sorted(int(axis) % count for axis in axes)


def _concat_axis(concat: Expr) -> int:
    require(isinstance(concat.args[0], relax.Tuple) and concat.attrs.axis is not None)
    return int(concat.attrs.axis) % rank(concat)


def _conv2d(like: Expr, x: Expr, kernel: Expr, **changes: object) -> Expr:
    names = (
        "strides",
        "padding",
        "dilation",
        "groups",
        "data_layout",
        "kernel_layout",
        "out_layout",
        "out_dtype",
    )
    return op.nn.conv2d(x, kernel, **({name: getattr(like.attrs, name) for name in names} | changes))


@relax_pass(
    "multiply",
    "per_channel filters_first single_consumer",
    RelaxExample(
        [IMAGE], lambda x: op.multiply(op.nn.conv2d(x, const(KERNEL)), const(weights(4, 1, 1, start=0.5)))
    ),
)
def conv_scale(b: RelaxBlock, multiply: Expr) -> Expr:
    result, other = b.either(multiply, "nn.conv2d")
    conv = b.producer(result, "nn.conv2d")
    x, kernel = conv.args
    require(dtype(x) == dtype(kernel) == dtype(conv) and dtype(x) in FLOATS and rank(x) == rank(kernel) == 4)
    scale, values = wide(constant(other)), wide(constant(kernel))
    require(conv.attrs.out_layout == "NCHW" and scale.size in (1, len(values)))
    leading = conv.attrs.kernel_layout.startswith("O")
    b.guard(per_channel=along(scale, 1, 4), filters_first=leading, single_consumer=b.private(result))
    folded = rounded(values * scale.reshape(-1, 1, 1, 1), dtype(x))
    return b.rebind(result, _conv2d(conv, x, const(folded, dtype(x))))


@relax_pass(
    "nn.conv2d",
    "constant_mode zero_fill unpadded_conv",
    RelaxExample([IMAGE], lambda x: op.nn.conv2d(op.nn.pad(x, [0, 0, 0, 0, 1, 1, 1, 1]), const(KERNEL))),
)
def pad_conv(b: RelaxBlock, conv: Expr) -> Expr:
    pad = b.producer(conv.args[0], "nn.pad")
    widths = [int(each) for each in pad.attrs.pad_width]
    require(
        conv.attrs.data_layout == "NCHW" and len(widths) == 8 and min(widths) >= 0 and not any(widths[:4])
    )
    require(all(isinstance(size, int) for size in shape(pad.args[0])[1:]))
    b.guard(
        constant_mode=pad.attrs.pad_mode == "constant",
        zero_fill=pad.attrs.pad_value == 0,
        unpadded_conv=not any(conv.attrs.padding),
    )
    top, bottom, left, right = widths[4:]
    return _conv2d(conv, pad.args[0], conv.args[1], padding=(top, left, bottom, right))


@relax_pass(
    "matmul",
    "swaps_last_axes default_result_type",
    RelaxExample(
        [(3, 3, 3), (3, 3, 3)],
        lambda x, w: op.matmul(op.permute_dims(x, [0, 2, 1]), op.permute_dims(w, [0, 2, 1])),
    ),
)
def transposed_matmul(b: RelaxBlock, matmul: Expr) -> Expr:
    left, right = (b.producer(each, "permute_dims") for each in matmul.args)
    count = rank(left)
    require(count == rank(right) >= 2 and dtype(left) == dtype(right))
    swap = [*range(count - 2), count - 1, count - 2]
    b.guard(
        swaps_last_axes=_permutation(left) == _permutation(right) == swap,
        default_result_type=dtype(matmul) == dtype(left),
    )
    return op.permute_dims(op.matmul(right.args[0], left.args[0]), swap)


@relax_pass(
    "concat",
    "same_input last_axis matrix_weights",
    RelaxExample(
        [(3, 4)],
        lambda x: op.concat(
            [op.matmul(x, const(weights(4, 2))), op.matmul(x, const(weights(4, 2, start=-0.5)))], axis=1
        ),
    ),
)
def parallel_matmuls(b: RelaxBlock, concat: Expr) -> Expr:
    axis = _concat_axis(concat)
    products = [b.producer(each, "matmul") for each in concat.args[0].fields]
    x, matrices = products[0].args[0], [constant(each.args[1]) for each in products]
    require(all(dtype(value) == dtype(x) for each in products for value in (each, *each.args)))
    b.guard(
        same_input=all(each.args[0].same_as(x) for each in products),
        last_axis=axis == rank(concat) - 1,
        matrix_weights=all(each.ndim == 2 for each in matrices),
    )
    return op.matmul(x, const(np.hstack(matrices), dtype(x)))


@relax_pass(
    "add subtract multiply divide",
    "one_element operand_order",
    RelaxExample([(4, 4)], lambda x: op.subtract(op.permute_dims(x, [1, 0]), const(1.5))),
)
def sink_permute(b: RelaxBlock, call: Expr) -> Expr:
    permuted, other = b.either(call, "permute_dims")
    permute, values = b.producer(permuted, "permute_dims"), constant(other)
    require(values.ndim <= rank(permute) > 0)
    b.guard(
        one_element=values.size == 1,
        operand_order=op_name(call) in ("add", "multiply") or permuted.same_as(call.args[0]),
    )
    return op.permute_dims(relax.Call(call.op, [permute.args[0], other]), _permutation(permute))


@relax_pass(
    "astype",
    "lossless round_trip",
    RelaxExample([(3, 4)], lambda x: op.nn.relu(op.astype(op.astype(x, "float64"), "float32"))),
)
def cancel_casts(b: RelaxBlock, outer: Expr) -> Expr:
    inner = b.producer(outer.args[0], "astype")
    x = inner.args[0]
    require(all(dtype(each) in (*FLOATS, *INTEGERS, "bool") for each in (x, inner)))
    b.guard(
        lossless=widens(dtype(x), dtype(inner)),
        round_trip=dtype(outer) == dtype(x),
    )
    return x


@relax_pass(
    "clip",
    "minimum_not_positive maximum_not_negative",
    RelaxExample([(3, 4)], lambda x: op.clip(op.nn.relu(x), -2.0, 6.0)),
)
def relu_clip(b: RelaxBlock, clip: Expr) -> Expr:
    relu = b.producer(clip.args[0], "nn.relu")
    low, high = number(clip.args[1]), number(clip.args[2])
    require(dtype(relu) in FLOATS and low <= high)
    b.guard(minimum_not_positive=low <= 0, maximum_not_negative=high >= 0)
    return op.clip(relu.args[0], 0.0, clip.args[2])


@relax_pass(
    "divide",
    "floating operand_order",
    RelaxExample([(3, 4)], lambda x: op.divide(op.multiply(x, const(3)), const(4))),
)
def fold_scales(b: RelaxBlock, divide: Expr) -> Expr:
    product, other = b.either(divide, "multiply")
    x, factor = with_constant(b.producer(product, "multiply"))
    kind = dtype(x)
    require(kind in (*FLOATS, *INTEGERS) and kind == dtype(factor) == dtype(other))
    require(constant(other).all() and (constant(factor).size == 1 or constant(other).size == 1))
    ratio = wide(constant(factor)) / wide(constant(other))
    require(kind not in FLOATS or representable(ratio, kind))
    b.guard(floating=kind in FLOATS, operand_order=product.same_as(divide.args[0]))
    return op.multiply(x, const(np.asarray(ratio).astype(kind), kind))


@relax_pass(
    "sum max min",
    "same_operator drops_axes outer_axes_come_first",
    RelaxExample([(2, 3, 4)], lambda x: op.sum(op.sum(x, axis=[1]), axis=[0])),
)
def merge_reductions(b: RelaxBlock, outer: Expr) -> Expr:
    inner = b.producer(outer.args[0], "sum", "max", "min", "mean", "prod")
    first, second = _reduced_axes(inner), _reduced_axes(outer)
    require(dtype(inner) in (*FLOATS, *INTEGERS))
    b.guard(
        same_operator=op_name(inner) == op_name(outer),
        drops_axes=not inner.attrs.keepdims and not outer.attrs.keepdims,
        # Dropping an axis renumbers those behind it.
        outer_axes_come_first=max(second) < min(first),
    )
    return getattr(op, op_name(outer))(inner.args[0], axis=sorted({*first, *second}))


@relax_pass(
    "divide",
    "divides_by_count low_rank_divisor operand_order",
    RelaxExample([(3, 4)], lambda x: op.divide(op.sum(x, axis=[1]), const(4))),
)
def mean(b: RelaxBlock, divide: Expr) -> Expr:
    summed, other = b.either(divide, "sum")
    total, divisor = b.producer(summed, "sum"), constant(other)
    x, axes = total.args[0], _reduced_axes(total)
    sizes = [size for axis in axes if isinstance(size := shape(x)[axis], int)]
    require(dtype(x) in FLOATS and divisor.size == 1 and len(sizes) == len(axes))
    b.guard(
        divides_by_count=divisor.item() == math.prod(sizes),
        low_rank_divisor=divisor.ndim <= rank(total),
        operand_order=summed.same_as(divide.args[0]),
    )
    return op.mean(x, axis=axes, keepdims=total.attrs.keepdims)


@relax_pass(
    "multiply", "same_input single_consumer", RelaxExample([(3, 4)], lambda x: op.multiply(x, op.sigmoid(x)))
)
def silu(b: RelaxBlock, multiply: Expr) -> Expr:
    gate, other = b.either(multiply, "sigmoid")
    x = b.producer(gate, "sigmoid").args[0]
    require(dtype(x) in FLOATS)
    b.guard(same_input=other.same_as(x), single_consumer=b.private(gate))
    return b.rebind(gate, op.nn.silu(x))


@relax_pass(
    "strided_slice",
    "same_axis unit_stride from_the_start to_the_seam",
    RelaxExample(
        [(3, 4), (3, 4)],
        lambda x, z: op.nn.relu(op.strided_slice(op.concat([x, z], axis=0), [0], [0], [3], [1])),
    ),
)
def slice_of_concat(b: RelaxBlock, call: Expr) -> Expr:
    concat = b.producer(call.args[0], "concat")
    axis = _concat_axis(concat)
    require(all(isinstance(each, relax.Tuple) and len(each.fields) == 1 for each in call.args[1:]))
    sliced, begin, end, *strides = (number(each.fields[0]) for each in call.args[1:])
    first = concat.args[0].fields[0]
    b.guard(
        same_axis=sliced % rank(concat) == axis,
        unit_stride=strides in ([], [1]),
        from_the_start=begin == 0,
        to_the_seam=end == shape(first)[axis],
    )
    return first
