"""Quantisation, in the standard and in onnxruntime. A QLinear operator dequantises, computes, and quantises."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

from fusionverify.adapters.onnx.operators.standard import LEAKY_ALPHA, MATRIX_GEMM, gemm
from fusionverify.adapters.onnx.operators.windows import AutoPad, conv
from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import elementwise, operator, sums
from fusionverify.ir.ops.schema import Axis, Flag, Maybe
from fusionverify.ir.tensors import Tensor, Tensors, broadcast, same_shape

Spread: TypeAlias = Callable[[Tensors, Tensor, int, Tensor], Tensor]
"""Shapes a scale or a zero point to broadcast against the tensor that it belongs to."""
_BY_CODE = {0: "uint8", 2: "uint8", 3: "int8", 5: "int16"}


def _spread(t: Tensors, parameter: Tensor, axis: int, x: Tensor) -> Tensor:
    return t.reshape(parameter, ()) if parameter.size == 1 else sums.along(t, parameter, axis, x)


def _per_line(t: Tensors, parameter: Tensor, axis: int, x: Tensor) -> Tensor:
    """A scale or zero point of a factor of a product, for each row (`axis` is -2) or each column (-1).

    It is a vector, or it has the factor's own shape with a 1 on the axis that is summed over.
    """
    if parameter.size == 1 and parameter.rank <= max(x.rank, 1):
        return t.reshape(parameter, ())
    if x.rank > 1 and parameter.rank == 1:
        return sums.along(t, parameter, axis, x)
    summed = -1 if axis == -2 else -2
    if x.rank > 1 and parameter.rank == x.rank and parameter.shape[summed] == 1 and _covers(x, parameter):
        return parameter
    raise Unsupported(f"a scale or zero point of {parameter.shape} for a factor of {x.shape}")


def _covers(x: Tensor, parameter: Tensor) -> bool:
    return same_shape(broadcast(x.shape, parameter.shape), x.shape)


def _per_tensor(t: Tensors, parameter: Tensor) -> Tensor:
    if parameter.size != 1:
        raise Unsupported(f"a scale or zero point of {parameter.shape} where runtimes take only one number")
    return t.reshape(parameter, ())


def _centred(t: Tensors, x: Tensor, zero: Maybe, axis: int, spread: Spread = _spread) -> Tensor:
    if x.dtype not in INTEGERS:
        raise Unsupported(f"quantisation to {x.dtype}")
    wide = t.cast(x, "int32")
    return t.map("sub", wide, spread(t, t.cast(zero, "int32"), axis, x)) if zero else wide


def _real(t: Tensors, x: Tensor, scale: Tensor, zero: Maybe, axis: int, spread: Spread) -> Tensor:
    steps = t.cast(_centred(t, x, zero, axis, spread), "float32")
    return t.cast(t.map("mul", steps, spread(t, t.cast(scale, "float32"), axis, x)), scale.dtype)


@operator("onnx.DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantise(
    t: Tensors,
    x: Tensor,
    scale: Tensor,
    zero: Maybe = None,
    *,
    axis: Axis = 1,
    block_size: Literal[0] = 0,
    output_dtype: Literal[0] = 0,
) -> Tensor:
    return _real(t, x, scale, zero, axis, _spread)


def _saturated(t: Tensors, steps: Tensor, zero: Tensor) -> Tensor:
    """The zero point is added last, so that a signed and an unsigned form of one range share all that comes before."""
    if zero.dtype not in ("uint8", "int8", "int16", "uint16"):
        raise Unsupported(f"quantisation to {zero.dtype}")
    low, high = (
        t.cast(t.map("sub", limit, t.cast(zero, "int32")), "float32") for limit in INTEGERS[zero.dtype]
    )
    whole = t.cast(elementwise.clip(t, t.cast(t.map("round", steps), "float32"), low, high), "int32")
    return t.cast(t.map("add", whole, t.cast(zero, "int32")), zero.dtype)


@operator("onnx.QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantise(
    t: Tensors,
    x: Tensor,
    scale: Tensor,
    zero: Maybe = None,
    *,
    axis: Axis = 1,
    block_size: Literal[0] = 0,
    output_dtype: Literal[0, 2, 3, 5] = 0,
    precision: Literal[0] = 0,
    saturate: Flag = 1,
) -> Tensor:
    if x.dtype != "float32":
        raise Unsupported(f"quantisation of {x.dtype}, whose division runtimes round differently,")
    zero = _spread(t, zero, axis, x) if zero else t.const(0, _BY_CODE[output_dtype])
    return _saturated(t, t.map("div", x, _spread(t, scale, axis, x)), zero)


@operator("onnx.MatMulInteger")
def integer_product(t: Tensors, a: Tensor, b: Tensor, a_zero: Maybe = None, b_zero: Maybe = None) -> Tensor:
    return sums.matmul(t, _centred(t, a, a_zero, -2, _per_line), _centred(t, b, b_zero, -1, _per_line))


@operator("onnx.ConvInteger")
def integer_conv(
    t: Tensors, x: Tensor, weight: Tensor, x_zero: Maybe = None, weight_zero: Maybe = None, **attrs: Any
) -> Tensor:
    return conv(t, _centred(t, x, x_zero, 1), _centred(t, weight, weight_zero, 0), **attrs)


@operator("onnx.QLinearMatMul")
def quantised_product(
    t: Tensors,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factors = _real(t, a, a_scale, a_zero, -2, _per_line), _real(t, b, b_scale, b_zero, -1, _per_line)
    return quantise(t, sums.matmul(t, *factors), _per_tensor(t, scale), _per_tensor(t, zero))


@operator("onnx.QLinearConv")
def quantised_conv(
    t: Tensors,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Maybe = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    operands = dequantise(t, x, x_scale, x_zero), dequantise(t, weight, weight_scale, weight_zero, axis=0)
    bias = bias and dequantise(t, bias, t.map("mul", x_scale, weight_scale), axis=0)
    result = conv(
        t,
        *operands,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return quantise(t, result, scale, zero)


@operator("com.microsoft.QGemm")
def quantised_gemm(
    t: Tensors,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Maybe = None,
    scale: Maybe = None,
    zero: Maybe = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Tensor:
    t.opset = MATRIX_GEMM
    a_scale, a_zero = _per_tensor(t, a_scale), _per_tensor(t, a_zero)
    operands = dequantise(t, a, a_scale, a_zero), dequantise(t, b, b_scale, b_zero, axis=1 - transB)
    bias = c and t.map("mul", t.cast(c, "float32"), t.map("mul", a_scale, b_scale))
    result = gemm(t, *operands, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantise(t, result, scale, zero) if scale and zero else result


@operator("com.microsoft.MatMulIntegerToFloat")
def product_to_float(
    t: Tensors,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Maybe = None,
    b_zero: Maybe = None,
    bias: Maybe = None,
) -> Tensor:
    """Both scales broadcast against the product, so a vector runs along its columns, even as `a_scale`."""
    product = t.cast(integer_product(t, a, b, a_zero and _per_tensor(t, a_zero), b_zero), a_scale.dtype)
    if a_scale.size == 1 and a_scale.rank <= 1:
        a_scale = t.reshape(a_scale, ())
    if b_scale.size == 1 and b_scale.rank <= 1:
        b_scale = t.reshape(b_scale, ())
    if not (_covers(product, a_scale) and _covers(product, b_scale)):
        raise Unsupported("MatMulIntegerToFloat with a scale that widens the product")
    if (a.rank == 1 or b.rank == 1) and b_scale.rank > 1:
        raise Unsupported("MatMulIntegerToFloat of a vector, with a scale of several axes,")
    result = t.map("mul", product, t.map("mul", a_scale, b_scale))
    if bias is None:
        return result
    if a_scale.rank or not _is_for_columns(b_scale, b):
        raise Unsupported("MatMulIntegerToFloat with a scale that its kernel applies after the bias")
    return t.map("add", result, sums.along(t, t.reshape(bias, (bias.size,)), -1, result))


def _is_for_columns(scale: Tensor, b: Tensor) -> bool:
    """Whether onnxruntime's kernel takes this for a scale of `b`, which it applies as it multiplies."""
    if scale.rank < 2:
        return not scale.rank or b.rank == 2
    return scale.shape == (*b.shape[:-2], 1, b.shape[-1])


def quantised_pair(
    op: str,
    t: Tensors,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Maybe,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Maybe,
    scale: Tensor,
    zero: Maybe = None,
) -> Tensor:
    """The kernels add the zero point before they round, which breaks ties the other way if it is odd."""
    result = t.map(op, dequantise(t, a, a_scale, a_zero), dequantise(t, b, b_scale, b_zero))
    steps, zero = (
        t.map("div", result, t.reshape(scale, ())),
        t.reshape(zero, ()) if zero else t.const(0, a.dtype),
    )
    if not zero.fixed or zero.fixed() % 2:
        return _saturated(t, t.map("add", steps, t.cast(zero, "float32")), t.const(0, a.dtype))
    return _saturated(t, steps, zero)


operator("com.microsoft.QLinearAdd")(partial(quantised_pair, "add"))
operator("com.microsoft.QLinearMul")(partial(quantised_pair, "mul"))


@operator("com.microsoft.QLinearSigmoid")
def quantised_sigmoid(
    t: Tensors, x: Tensor, x_scale: Tensor, x_zero: Maybe, scale: Tensor, zero: Maybe = None
) -> Tensor:
    return quantise(
        t, t.map("sigmoid", dequantise(t, x, x_scale, x_zero)), scale, zero or t.const(0, x.dtype)
    )


@operator("com.microsoft.QLinearLeakyRelu")
def quantised_leaky_relu(
    t: Tensors,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Maybe,
    scale: Tensor,
    zero: Maybe = None,
    *,
    alpha: float = LEAKY_ALPHA,
) -> Tensor:
    return quantise(
        t,
        elementwise.leaky_relu(t, dequantise(t, x, x_scale, x_zero), alpha),
        scale,
        zero or t.const(0, x.dtype),
    )


@operator("com.microsoft.QLinearConcat")
def quantised_concat(t: Tensors, scale: Tensor, zero: Tensor, *triples: Tensor, axis: Axis) -> Tensor:
    parts = [dequantise(t, *triples[k : k + 3]) for k in range(0, len(triples), 3)]
    return quantise(t, t.concat(parts, axis), scale, zero)
