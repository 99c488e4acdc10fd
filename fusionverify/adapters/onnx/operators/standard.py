"""The standard's arithmetic: products, reductions, activations and norms."""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Literal

import numpy as np

from fusionverify.ir.dtypes import FLOATS, INTEGERS, holds, stored
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import elementwise, indexing, layout, operator, sums
from fusionverify.ir.ops.schema import Axes, Axis, Flag, Maybe
from fusionverify.ir.tensors import Tensor, Tensors, axis_of, bad_shape, integers, numbers, same_shape


def as_attribute(value: float) -> float:
    """A float attribute has 32 bits, and so has its default, which shows in a float64 model."""
    return float(np.float32(value))


EPSILON, LEAKY_ALPHA = as_attribute(1e-5), as_attribute(0.01)
MATRIX_GEMM = 13
"""The opset of the Gemm on which onnxruntime's own are built: of two matrices, with an optional bias."""
# ONNX's codes for float32 and float64.
StashType = Literal[1, 11]


def since(t: Tensors, opset: int) -> bool:
    return (t.opset or sys.maxsize) >= opset


def scaled(t: Tensors, x: Tensor, factor: float) -> Tensor:
    if factor != 1 and x.dtype not in FLOATS:
        raise Unsupported("a scale on integers")
    return x if factor == 1 else elementwise.with_attribute(t, "mul", x, factor)


def unwidened(result: Tensor, like: Tensor) -> Tensor:
    if not same_shape(result.shape, like.shape):
        raise bad_shape(f"an operand widens the result from {like.shape} to {result.shape}")
    return result


def _as_linear(transB: int = 0, **others: float) -> str | None:
    is_plain = others.items() <= {("alpha", 1), ("beta", 1), ("transA", 0)}
    return None if not is_plain else "linear_transposed" if transB else "linear"


@operator("onnx.Gemm", same_as=_as_linear)
def gemm(
    t: Tensors,
    a: Tensor,
    b: Tensor,
    c: Maybe = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    """From opset 29 on, `a` may be a vector or a batch of matrices."""
    if b.rank != 2 or (a.rank != 2 and not since(t, 29)) or (c is None and not since(t, 11)):
        raise bad_shape("Gemm needs two matrices, and before opset 11 also a bias")
    if transA and a.rank > 1:
        a = t.transpose(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    product = scaled(t, sums.matmul(t, a, layout.transpose(t, b) if transB else b), alpha)
    return product if c is None else unwidened(t.map("add", product, scaled(t, c, beta)), product)


@operator("onnx.Clip")
def clip(
    t: Tensors,
    x: Tensor,
    low: Maybe = None,
    high: Maybe = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    if not since(t, 11) and x.dtype == "float64" and None in (min, max):
        raise Unsupported("Clip of float64 to its default limits, which are those of float32,")
    limits = [
        t.const(given, x.dtype) if given is not None else tensor and t.reshape(tensor, ())
        for given, tensor in ((min, low), (max, high))
    ]
    return elementwise.clip(t, x, *limits)


def _accumulator(t: Tensors, x: Tensor, op: str, last: str | None) -> Tensor:
    """`x` in the type in which it is folded.

    The standard leaves overflow open. onnxruntime folds integers as doubles and saturates the result, so the
    sum inside a mean does not wrap. For int32, int64 does the same. Sums and products of the other types are
    read as wrapping, and so are those of sizes, which stay far from any limit.
    """
    if x.dtype in FLOATS:
        return sums.widened(t, x) if last else x
    if op in ("min", "max"):
        return x
    is_int32_data = x.dtype == "int32" and not (x.fixed and x.fixed().dtype == object)
    if last or (op == "mean" and not is_int32_data) or (op == "mul" and is_int32_data and not _fits(x)):
        raise Unsupported(f"this reduction of {x.dtype}, which runtimes compute in different types,")
    return t.cast(x, "int64") if is_int32_data and op != "mul" else x


def _fits(factors: Tensor) -> bool:
    """Whether no product of these is past the limits of their type."""
    if not factors.fixed:
        return False
    return math.prod(max(abs(each), 1) for each in numbers(factors)) <= INTEGERS[factors.dtype][1]


def reduction(
    steps: tuple[str | None, str, str | None],
    t: Tensors,
    x: Tensor,
    given: Maybe = None,
    *,
    axes: Axes = (),
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
) -> Tensor:
    """`steps` are what is done to each element, the fold, and what is done to its result."""
    (first, op, last), chosen = steps, axes if given is None else integers(given)
    wide = _accumulator(t, x, op, last)
    saturates = wide.dtype != x.dtype and x.dtype in INTEGERS
    if first == "square":
        result = t.map("mul", wide, wide)
        if saturates:  # One square that large saturates the sum, and a few of them would wrap in 64 bits.
            result = t.map("min", result, INTEGERS[x.dtype][1])
    else:
        result = t.map(first, wide) if first else wide
    if chosen or not noop_with_empty_axes:
        result = sums.reduction(op, t, result, chosen or None, bool(keepdims))
    if saturates and op != "mean":
        result = elementwise.clip(t, result, *(t.const(limit, wide.dtype) for limit in INTEGERS[x.dtype]))
    return t.cast(t.map(last, result) if last else result, x.dtype)


for _name, _steps in {
    "Sum": (None, "add", None),
    "Mean": (None, "mean", None),
    "Prod": (None, "mul", None),
    "Max": (None, "max", None),
    "Min": (None, "min", None),
    "LogSum": (None, "add", "log"),
    "L1": ("abs", "add", None),
    "L2": ("square", "add", "sqrt"),
    "SumSquare": ("square", "add", None),
    "LogSumExp": ("exp", "add", "log"),
}.items():
    operator(f"onnx.Reduce{_name}", family="reduction")(partial(reduction, _steps))


def softmax(function: Callable[..., Tensor], t: Tensors, x: Tensor, *, axis: Axis | None = None) -> Tensor:
    if since(t, 13):
        return function(t, x, -1 if axis is None else axis)
    at = axis_of(1 if axis is None else axis, x.rank)
    return t.reshape(
        function(t, t.reshape(x, (math.prod(x.shape[:at]), math.prod(x.shape[at:]))), -1), x.shape
    )


operator("onnx.Softmax", family="softmax")(partial(softmax, sums.softmax))
operator("onnx.LogSoftmax", family="softmax")(partial(softmax, sums.log_softmax))


@operator("onnx.BatchNormalization")
def batch_norm(
    t: Tensors,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    training_mode: Literal[0] = 0,
    spatial: Literal[1] = 1,
) -> Tensor:
    if t.outputs > 1:
        raise Unsupported("BatchNormalization in training")
    channels = t.reshape(x, (*x.shape, 1)) if x.rank == 1 else x
    return t.reshape(sums.batch_norm(t, channels, (scale, bias, mean, variance), 1, epsilon), x.shape)


def norm(
    centred: bool,
    t: Tensors,
    x: Tensor,
    scale: Tensor,
    bias: Maybe = None,
    *,
    axis: Axis = -1,
    epsilon: float = EPSILON,
    stash_type: StashType = 1,
) -> list[Maybe]:
    normal, mean, spread = sums.normalised(t, x, range(axis_of(axis, x.rank), x.rank), epsilon, centred)
    result = t.map("mul", t.cast(normal, scale.dtype), scale)
    statistics = [mean, t.map("div", 1, spread)][not centred :] if t.outputs > 1 else []
    stash = "float32" if stash_type == 1 else "float64"
    return [
        unwidened(result if bias is None else t.map("add", result, bias), x),
        *(t.cast(each, stash) for each in statistics),
    ]


operator("onnx.LayerNormalization", family="norm")(partial(norm, True))
operator("onnx.RMSNormalization", "onnx.SimplifiedLayerNormalization", family="norm")(partial(norm, False))


@operator("onnx.LpNormalization")
def lp_norm(t: Tensors, x: Tensor, *, axis: Axis = -1, p: Literal[1, 2] = 2) -> Tensor:
    size = reduction(("abs", "add", None) if p == 1 else ("square", "add", "sqrt"), t, x, axes=[axis])
    return t.map("select", t.map("eq", size, 0), 0, t.map("div", x, size))


@operator("onnx.Pow", family="arithmetic")
def power(t: Tensors, x: Tensor, y: Tensor) -> Tensor:
    """The exponent has a type of its own, and is not rounded to that of the base."""
    if y.fixed and y.dtype != x.dtype:
        exact = all(stored(each, x.dtype) == each for each in numbers(y))
    else:
        exact = (x.dtype in FLOATS) == (y.dtype in FLOATS) and holds(x.dtype, y.dtype)
    if not exact:
        raise Unsupported(f"Pow with an exponent that {x.dtype} may not hold")
    return t.map("pow", x, t.cast(y, x.dtype))


@operator("onnx.Dropout")
def dropout(
    t: Tensors, x: Tensor, rate: Maybe = None, training: Maybe = None, *, seed: int = 0, ratio: float = 0.5
) -> Tensor:
    if not since(t, 7) or (training and any(numbers(training))):
        raise Unsupported("Dropout in training")
    return x


@operator("onnx.Sum", family="arithmetic", same_as=lambda: "add")
def total(t: Tensors, x: Tensor, *others: Tensor) -> Tensor:
    return reduce(partial(t.map, "add"), others, x)


@operator("onnx.Reciprocal", family="function")
def reciprocal(t: Tensors, x: Tensor) -> Tensor:
    return t.map("div", 1, x)


@operator("onnx.Gelu", family="activation")
def gelu(t: Tensors, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return elementwise.gelu(t, x, approximate)


@operator("onnx.Mod")
def remainder(t: Tensors, a: Tensor, b: Tensor, *, fmod: Flag = 0) -> Tensor:
    return t.map("mod" if fmod else "floormod", a, b)


@operator("onnx.BitShift")
def shift(t: Tensors, a: Tensor, b: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    if since(t, 28):
        raise Unsupported("BitShift from opset 28 on, which defines a shift past the width,")
    return t.map("shl" if direction == "LEFT" else "shr", a, b)


@operator("onnx.Einsum")
def einsum(t: Tensors, *operands: Tensor, equation: str) -> Tensor:
    return sums.einsum(t, *operands, subscripts=equation)


@operator("onnx.Mean")
def mean(t: Tensors, x: Tensor, *others: Tensor) -> Tensor:
    return t.map("div", total(t, x, *others), 1 + len(others))


@operator("onnx.CumSum")
def running_sum(t: Tensors, x: Tensor, axis: Tensor, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
    return indexing.running(t, "add", x, integers(axis)[0], bool(exclusive), bool(reverse))


def extreme_position(
    test: str, t: Tensors, x: Tensor, *, axis: Axis = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Tensor:
    position = indexing.best_position(t, test + "te"[select_last_index], x, axis)
    return position if keepdims else layout.squeeze(t, position, [axis])


operator("onnx.ArgMax", family="position")(partial(extreme_position, "g"))
operator("onnx.ArgMin", family="position")(partial(extreme_position, "l"))


@operator("onnx.CastLike")
def cast_like(t: Tensors, x: Tensor, like: Tensor, *, saturate: Flag = 1) -> Tensor:
    return t.cast(x, like.dtype)


@operator("onnx.InstanceNormalization")
def instance_norm(t: Tensors, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = EPSILON) -> Tensor:
    return sums.group_norm(t, x, x.shape[1], scale, bias, epsilon)


@operator("onnx.PRelu")
def leaky_by_tensor(t: Tensors, x: Tensor, slope: Tensor) -> Tensor:
    """Without a comparison, under which no folded constant could be rounded."""
    return unwidened(t.map("add", t.map("max", x, 0), t.map("mul", t.map("min", x, 0), slope)), x)


@operator("onnx.Xor", family="logic")
def either(t: Tensors, a: Tensor, b: Tensor) -> Tensor:
    return t.map("ne", a, b)


@operator("onnx.IsNaN")
def is_nan(t: Tensors, x: Tensor) -> Tensor:
    return t.map("ne", x, x)


operator("onnx.Sign", family="function")(elementwise.sign)
