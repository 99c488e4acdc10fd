"""Quantisation, in the standard and in onnxruntime. A QLinear operator dequantises, computes, and quantises."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from fusionverify.adapters.onnx.operators.standard import LEAKY_ALPHA, gemm
from fusionverify.adapters.onnx.operators.windows import AutoPad, conv
from fusionverify.ir.dtypes import INTEGERS
from fusionverify.ir.errors import Unsupported
from fusionverify.ir.ops import elementwise, operator, sums
from fusionverify.ir.ops.schema import Axis, Flag, Maybe
from fusionverify.ir.tensors import Tensor, Tensors

_BY_CODE = {0: "uint8", 2: "uint8", 3: "int8", 5: "int16"}


def _spread(t: Tensors, parameter: Tensor, axis: int, x: Tensor) -> Tensor:
    return t.reshape(parameter, ()) if parameter.size == 1 else sums.along(t, parameter, axis, x)


def _centred(t: Tensors, x: Tensor, zero: Maybe, axis: int) -> Tensor:
    if x.dtype not in INTEGERS:
        raise Unsupported(f"quantisation to {x.dtype}")
    wide = t.cast(x, "int32")
    return t.map("sub", wide, _spread(t, t.cast(zero, "int32"), axis, x)) if zero else wide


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
    result = t.map(
        "mul", t.cast(_centred(t, x, zero, axis), "float32"), _spread(t, t.cast(scale, "float32"), axis, x)
    )
    return t.cast(result, scale.dtype)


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
    return sums.matmul(t, _centred(t, a, a_zero, -2), _centred(t, b, b_zero, -1))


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
    product = sums.matmul(
        t, dequantise(t, a, a_scale, a_zero, axis=-2), dequantise(t, b, b_scale, b_zero, axis=-1)
    )
    return quantise(t, product, t.reshape(scale, ()), zero)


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
    t.opset = None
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
    product = t.cast(integer_product(t, a, b, a_zero, b_zero), a_scale.dtype)
    result = t.map("mul", product, t.map("mul", t.reshape(a_scale, ()), _spread(t, b_scale, -1, product)))
    return t.map("add", result, bias) if bias else result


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
